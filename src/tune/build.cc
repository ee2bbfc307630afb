#include "tilewright/tune/build.h"

#include "tilewright/arith/accesses.h"
#include "tilewright/codegen/cpu.h"
#include "tilewright/codegen/cuda.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/verify.h"
#include "tilewright/ir/visit.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/script/print.h"
#include "tilewright/tune/rules/hints.h"
#include "tilewright/tune/rules/nest.h"

namespace tilewright {
namespace {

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

/// Whether a read of all of `buffer` after the body, and every read in it, finds what it wrote.
bool is_overwritten(const PrimFunc& func, const Buffer& buffer) {
  std::vector<Expr> indices;
  for (const Expr& extent : buffer->shape) indices.push_back(Var("i", extent.dtype()));
  Stmt reader = Evaluate{load(buffer, indices)};
  for (size_t axis = indices.size(); axis-- > 0;)
    reader = loop(Var::from(indices[axis]), buffer->shape[axis], reader);
  bool may_stop = false;
  for_each<Jump>(func->body, [&](const Jump&) { may_stop = true; });
  arith::Analyzer analyzer(func);
  const Stmt whole = seq({func->body, reader});
  return !may_stop && arith::reads_are_covered(
                          analyzer, arith::collect_accesses(analyzer, whole, {&buffer, 1}), {});
}

}  // namespace

LowerOptions lowering_for(const Target& target, std::vector<std::string> constants) {
  return {.vector_bits = target.vector_bits,
          .constants = std::move(constants),
          .gpu = target.gpu,
          .dot_products = target.dot_products()};
}

std::string entry_in(const Module& module, const std::string& entry) {
  if (entry.empty()) return entry_of(module);
  if (!module.functions.contains(entry))
    fail(ErrorKind::kArgument, "the module has no function `{}`", entry);
  return entry;
}

Module with_hints(Module module, const std::string& entry, const CompileOptions& options) {
  PrimFunc& func = module.functions.at(entry_in(module, entry));
  if (options.algebraic) func = rules::with_algebra(func);
  return module;
}

Builder::Builder(const Module& module, const CompileOptions& options)
    : options_(options), entry_(entry_in(module, options.entry)) {
  const auto found = module.functions.find(entry_);
  if (rules::allows_algebra(found->second)) reference_ = module;
  for (const auto& [name, func] : module.functions) {
    verify(func);
    check_program(func);
  }
  for (const auto& [name, array] : options.constants) constant_names_.push_back(name);
  const runtime::Signature signature = signature_of(found->second, constant_names_);
  runtime::ordered_constants(signature, options.constants);
  flops_ = rules::count_flops(found->second);
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    is_overwritten_.push_back(signature.parameters[i].is_written &&
                              is_overwritten(found->second, found->second->params[i].buffer));
  }
}

runtime::Image Builder::image(const Module& scheduled) const {
  return make_image(scheduled, entry_, options_.target,
                    lowering_for(options_.target, constant_names_));
}

Kernel Builder::kernel(const Schedule& schedule, runtime::Image image,
                       std::optional<TuningSummary> summary) const {
  return kernel(schedule.mod(), schedule.trace().simplified().python(), std::move(image),
                std::move(summary));
}

Kernel Builder::kernel(const Module& scheduled, std::string trace, runtime::Image image,
                       std::optional<TuningSummary> summary) const {
  for (size_t i = 0; i < is_overwritten_.size(); ++i)
    image.signature.parameters[i].is_overwritten = is_overwritten_[i];
  image.flops = flops_;
  const auto narrow = [module = scheduled, entry = entry_, target = options_.target,
                       constants = constant_names_] {
    LowerOptions lowering = lowering_for(target, constants);
    lowering.aligned = false;
    return make_image(module, entry, target, lowering);
  };
  const std::optional<std::string> obstacle = options_.target.why_not_here();
  runtime::Executable executable =
      obstacle ? runtime::Executable::foreign(std::move(image), options_.constants,
                                              *obstacle + ". It can be exported or saved")
               : runtime::Executable(std::move(image), options_.constants, narrow);
  return {scheduled,          entry_,    std::move(trace), std::move(executable), options_.target,
          std::move(summary), reference_};
}

std::string lowered_script(const Kernel& kernel) { return to_script(as_module(kernel.lowered())); }

}  // namespace tilewright
