#include "tilewright/tune/kernel.h"

#include <utility>

#include "tilewright/codegen/cpu.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/plain_loops.h"
#include "tilewright/script/print.h"
#include "tilewright/tune/build.h"
#include "tilewright/tune/measure.h"

namespace tilewright {

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.3g} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.4g} ms", seconds * 1e3);
  return fmt::format("{:.4g} us", seconds * 1e6);
}

std::string error_text(double error) {
  return fmt::format("the error against float64 is {:.1e} of the largest output", error);
}

std::string TuningSummary::text() const {
  std::string text = duration_text(best_time);
  if (flops > 0) text += fmt::format(" ({:.1f} GFLOP/s)", flops / best_time * 1e-9);
  text += fmt::format(" after {} trial{} in {:.1f} s, from {} untuned", trials,
                      trials == 1 ? "" : "s", seconds, duration_text(initial_time));
  if (ending == "ceiling") text += "; it is at the machine's ceiling";
  if (error) text += "; " + error_text(*error);
  for (const char* separator = "; rejected: "; const auto& [reason, count] : rejected) {
    text += fmt::format("{}{} {}", std::exchange(separator, ", "), count, reason);
  }
  return text;
}

std::string Variant::text() const {
  std::string text = condition.empty() ? "otherwise" : "if " + condition;
  for (const char* separator = ": scheduled for "; const auto& [name, size] : sizes)
    text += fmt::format("{}{} = {}", std::exchange(separator, ", "), name, size);
  return text;
}

Kernel::Kernel(Module module, std::string entry, std::string trace, runtime::Executable executable,
               Target target, std::optional<TuningSummary> summary, std::optional<Module> reference)
    : module_(std::move(module)),
      entry_(std::move(entry)),
      trace_(std::move(trace)),
      executable_(std::move(executable)),
      target_(std::move(target)),
      summary_(std::move(summary)),
      reference_(std::move(reference)) {}

std::optional<double> Kernel::error(const runtime::NamedArrays& inputs) const {
  if (!reference_) return std::nullopt;
  if (summary_ && inputs.empty()) return summary_->error;
  target_.check_runs_here();
  Workload workload{.module = reference_for(*reference_, entry_),
                    .entry = entry_,
                    .constants = executable_.constants(),
                    .inputs = inputs,
                    .is_for_device = target_.gpu.has_value()};
  for (auto& [name, array] : workload.constants) array = array.on(runtime::kHost);
  Measurer measurer(workload);
  constexpr double kPatience = 600;
  const std::optional<Failure> failure = measurer.check(executable_.image(), kPatience);
  if (failure && failure->reason != Failure::Reason::kWrongValue) {
    fail(ErrorKind::kRuntime, "cannot measure the error of {}: {}: {}", signature().name,
         spelling(failure->reason), failure->detail);
  }
  return measurer.error();
}

runtime::Timing Kernel::time(std::span<const runtime::Argument> arguments, double seconds) const {
  if (!(seconds >= 0 && seconds <= 3600)) {
    fail(ErrorKind::kArgument, "`seconds` must be from 0 to 3600, not {}", seconds);
  }
  return runtime::time_in_turn({&executable_, 1}, arguments, seconds).front();
}

const runtime::DeviceCode& Kernel::device_code() const {
  if (!executable_.image().is_for_device())
    fail(ErrorKind::kArgument, "{} was compiled for the CPU, not for CUDA", signature().name);
  return executable_.image().device;
}

std::string Kernel::source() const {
  if (executable_.image().is_for_device()) return device_code().source;
  return generate_cpu(lowered(), target_, CpuFormat::kAssembly).bytes;
}

Lowered Kernel::lowered() const {
  LowerOptions options = lowering_for(target_, {});
  for (const auto& [name, array] : executable_.constants()) options.constants.push_back(name);
  return lower(module_, entry_, options);
}

std::vector<std::string> Kernel::notes() const {
  std::vector<std::string> notes;
  for_each<For>(module_.functions.at(entry_)->body, [&](const For& loop) {
    const auto found = loop.annotations.find(schedule::kCarriesDependence);
    const Expr* name =
        found == loop.annotations.end() ? nullptr : std::get_if<Expr>(&found->second.value);
    if (!name || !name->as<StringImm>()) return;
    notes.push_back(fmt::format(
        "the loop over `{}` stays as written: its iterations may depend on each other through `{}`",
        loop.var.name(), name->as<StringImm>()->value));
  });
  return notes;
}

Kernel Kernel::with_device_binary(const std::string& binary) const {
  runtime::Image image = executable_.image();
  image.device = device_code();
  image.device.binary = binary;
  image.device.ptx =
      binary.find('\0') >= binary.size() - 1 ? binary.substr(0, binary.find('\0')) : "";
  image.device.log = "";
  Kernel kernel = *this;
  kernel.executable_ = runtime::Executable(std::move(image), executable_.constants(),
                                           [old = executable_] { return old.narrow().image(); });
  return kernel;
}

Kernel Kernel::with_variants(std::vector<Variant> variants) const {
  Kernel kernel = *this;
  kernel.variants_ = std::move(variants);
  return kernel;
}

std::string Kernel::ptx() const {
  runtime::DeviceCode code = device_code();
  if (code.ptx.empty()) runtime::cuda::compile(code, runtime::cuda::Stage::kPtx);
  return code.ptx;
}

std::vector<runtime::cuda::Resources> Kernel::resources() const {
  return runtime::cuda::resources_of(device_code());
}

std::string Kernel::script() const {
  if (module_.functions.size() > 1) return to_script(module_);
  // A module that was read back from its script knows the function only by its key.
  FunctionFields fields = *module_.functions.at(entry_);
  fields.name = signature().name;
  return to_script(PrimFunc(std::move(fields)));
}

}  // namespace tilewright
