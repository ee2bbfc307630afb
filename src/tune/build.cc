#include "tilewright/tune/build.h"

#include "tilewright/codegen/cpu.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/verify.h"
#include "tilewright/script/print.h"

namespace tilewright {

Builder::Builder(const Module& module, const CompileOptions& options)
    : options_(options), entry_(options.entry.empty() ? entry_of(module) : options.entry) {
  const auto found = module.functions.find(entry_);
  if (found == module.functions.end())
    fail(ErrorKind::kArgument, "the module has no function `{}`", entry_);
  options.target.check_runs_here();
  for (const auto& [name, func] : module.functions) {
    verify(func);
    check_program(func);
  }
  for (const auto& [name, array] : options.constants) constant_names_.push_back(name);
  runtime::ordered_constants(signature_of(found->second, constant_names_), options.constants);
}

runtime::Image Builder::image(const Module& scheduled) const {
  const Lowered lowered = lower(scheduled, entry_, {options_.target.vector_bits, constant_names_});
  CpuCode code = generate_cpu(lowered, options_.target);
  runtime::Image image{signature_of(scheduled.functions.at(entry_), constant_names_),
                       std::move(code.bytes), std::move(code.messages)};
  for (const Buffer& buffer : lowered.prepared)
    image.prepared_bytes.push_back(*constant_size(buffer) * buffer->dtype.bytes());
  return image;
}

Kernel Builder::kernel(const Schedule& schedule, runtime::Image image,
                       std::optional<TuningSummary> summary) const {
  return {schedule.mod(),
          entry_,
          schedule.trace().simplified().python(),
          runtime::Executable(std::move(image), options_.constants),
          options_.target,
          std::move(summary)};
}

std::string lowered_script(const Kernel& kernel, const Target& target) {
  LowerOptions options{target.vector_bits};
  for (const runtime::Parameter& parameter : kernel.signature().parameters) {
    if (parameter.is_constant) options.constants.push_back(parameter.name);
  }
  return to_script(lower(kernel.module(), kernel.entry(), options).module);
}

}  // namespace tilewright
