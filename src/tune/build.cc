#include "tilewright/tune/build.h"

#include "tilewright/codegen/cpu.h"
#include "tilewright/codegen/cuda.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/verify.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

LowerOptions lowering_for(const Target& target, std::vector<std::string> constants) {
  return {target.vector_bits, std::move(constants), target.gpu};
}

runtime::Image make_image(const Module& module, const std::string& entry, const Target& target,
                          const LowerOptions& options) {
  const Lowered lowered = lower(module, entry, options);
  CpuCode code = generate_cpu(lowered, target);
  runtime::Image image{signature_of(module.functions.at(entry), options.constants),
                       std::move(code.bytes), std::move(code.messages)};
  for (const Buffer& buffer : lowered.prepared)
    image.prepared_bytes.push_back(*constant_size(buffer) * buffer->dtype.bytes());
  if (target.gpu) {
    image.device = generate_cuda(lowered, *target.gpu);
    image.device.compiler = target.cuda_compiler;
    runtime::cuda::precompile(image.device);
  }
  return image;
}

}  // namespace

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
  return make_image(scheduled, entry_, options_.target,
                    lowering_for(options_.target, constant_names_));
}

Kernel Builder::kernel(const Schedule& schedule, runtime::Image image,
                       std::optional<TuningSummary> summary) const {
  const auto narrow = [module = schedule.mod(), entry = entry_, target = options_.target,
                       constants = constant_names_] {
    LowerOptions lowering = lowering_for(target, constants);
    lowering.aligned = false;
    return make_image(module, entry, target, lowering);
  };
  return {schedule.mod(),
          entry_,
          schedule.trace().simplified().python(),
          runtime::Executable(std::move(image), options_.constants, narrow),
          options_.target,
          std::move(summary)};
}

std::string lowered_script(const Kernel& kernel, const Target& target) {
  LowerOptions options = lowering_for(target, {});
  for (const runtime::Parameter& parameter : kernel.signature().parameters) {
    if (parameter.is_constant) options.constants.push_back(parameter.name);
  }
  return to_script(as_module(lower(kernel.module(), kernel.entry(), options)));
}

}  // namespace tilewright
