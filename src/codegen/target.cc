#include "tilewright/codegen/target.h"

#include <bit>
#include <map>
#include <sstream>

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

#include "tilewright/codegen/known_gpus.h"
#include "tilewright/codegen/processors.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/features.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/support/error.h"

namespace tilewright {
namespace {

using Options = std::map<std::string, std::string>;

/// TVM's tags for processors.
constexpr std::pair<std::string_view, std::string_view> kTags[] = {
    {"arm/rasp4b64", "llvm -mtriple=aarch64 -mcpu=cortex-a72"},
    {"arm/rk3399", "llvm -mtriple=aarch64 -mcpu=generic"},
    {"arm/thunderx", "llvm -mtriple=aarch64 -mcpu=thunderxt88"},
    {"arm/ultra96", "llvm -mtriple=aarch64 -mcpu=generic"},
    {"aws/cpu/c5.large", "llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=1"},
    {"aws/cpu/c5.xlarge", "llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=2"},
    {"aws/cpu/c5.2xlarge", "llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=4"},
    {"aws/cpu/c5.4xlarge", "llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=8"},
    {"aws/cpu/c5.9xlarge", "llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=18"},
    {"aws/cpu/c5.12xlarge", "llvm -mtriple=x86_64 -mcpu=cascadelake -num-cores=24"},
    {"aws/cpu/c5.18xlarge", "llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=36"},
    {"aws/cpu/c5.24xlarge", "llvm -mtriple=x86_64 -mcpu=cascadelake -num-cores=48"},
    {"raspberry-pi/4b-aarch64", "llvm -mtriple=aarch64 -mcpu=cortex-a72 -num-cores=4"},
};

Options read_json(std::string_view text) {
  llvm::Expected<llvm::json::Value> parsed = llvm::json::parse(text);
  if (!parsed)
    fail(ErrorKind::kArgument, "the target is not valid JSON: {}", toString(parsed.takeError()));
  Options options;
  for (const auto& [key, value] : *parsed->getAsObject()) {
    const llvm::json::Array* list = value.getAsArray();
    for (const llvm::json::Value& item : list ? *list : llvm::json::Array{value}) {
      std::string& option = options[key.str()];
      if (!option.empty()) option += ",";
      option += item.getAsInteger() ? std::to_string(*item.getAsInteger())
                                    : item.getAsString().value_or("").str();
    }
  }
  return options;
}

/// Reads "kind -key=value --key value".
Options read_flags(std::string_view text) {
  std::istringstream words{std::string(text)};
  Options options;
  words >> options["kind"];
  std::string key;
  for (std::string word; words >> word;) {
    if (!word.starts_with('-')) {
      options[key] = word;
      continue;
    }
    const auto [name, value] = llvm::StringRef(word).ltrim('-').split('=');
    key = name.str();
    options[key] = value.str();
  }
  return options;
}

}  // namespace

Target Target::host() {
  static const Target machine = processor_for("", "", "");
  Target target = machine;
  target.threads = runtime::thread_count();
  return target;
}

Target Target::parse(std::string_view text) {
  Options options =
      llvm::StringRef(text).ltrim().starts_with("{") ? read_json(text) : read_flags(text);
  std::string kind = options[options["tag"].empty() ? "kind" : "tag"];
  for (const auto& [tag, flags] : kTags) {
    if (kind != tag) continue;
    kind = "llvm";
    options.merge(read_flags(flags));
  }
  if (kind == "cuda" || kind.starts_with("nvidia/")) {
    // The code that launches kernels does little, so it is made for any processor.
    Target target = parse("llvm -mcpu=generic -num-cores=1");
    target.gpu = gpu_for(kind, options);
    target.states_thread_limit = kind != "cuda" || options.contains("max_threads_per_block");
    target.cuda_compiler = options["compiler"];
    runtime::cuda::compiler_named(target.cuda_compiler);
    return target;
  }
  if (kind != "cpu" && kind != "llvm" && kind != "c") {
    fail(ErrorKind::kArgument,
         R"(cannot compile for the target `{}`; expected "cpu", "llvm" or "cuda")", kind);
  }
  Target target = processor_for(options["mtriple"], options["mcpu"], options["mattr"]);
  target.threads = runtime::thread_count();
  if (const std::string& cores = options["num-cores"];
      !cores.empty() && (!llvm::to_integer(cores, target.threads) || target.threads < 1)) {
    fail(ErrorKind::kArgument, "the target's num-cores is `{}`; expected a positive integer",
         cores);
  }
  return target;
}

Target Target::of(DLDevice device) {
  if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged) return host();
  Target target = parse("cuda");
  target.gpu = runtime::cuda::device(device.device_id).gpu;
  return target;
}

bool Target::has_feature(std::string_view name) const {
  return (features + ",").find(fmt::format("+{},", name)) != std::string::npos;
}

uint64_t Target::feature_bits() const {
  const auto bits_of = [&](const auto& list) {
    uint64_t bits = 0;
    for (size_t i = 0; i < std::size(list); ++i) bits |= uint64_t{has_feature(list[i].name)} << i;
    return bits;
  };
  return is_arm() ? bits_of(runtime::kArmFeatures) : bits_of(runtime::kX86Features);
}

int Target::vector_pipes() const { return is_arm() ? arm_core(cpu).pipes : 2; }

std::vector<DotProduct> Target::dot_products() const {
  std::vector<DotProduct> kinds;
  if (has_feature("dotprod")) kinds = {{kInt8, kInt8, kInt32}, {kUInt8, kUInt8, kInt32}};
  if (has_feature("i8mm") || has_feature("avx512vnni") ||
      (has_feature("avxvnni") && vector_bits == 256))
    kinds.push_back({kUInt8, kInt8, kInt32});
  if (has_feature("bf16") || has_feature("avx512bf16"))
    kinds.push_back({kBFloat16, kBFloat16, kFloat32});
  return kinds;
}

bool Target::has_dot_product(DType a, DType b) const {
  return llvm::any_of(dot_products(), [&](const DotProduct& kind) {
    return (kind.a == a && kind.b == b) || (kind.a == b && kind.b == a);
  });
}

std::optional<std::string> Target::why_not_here() const {
  if (is_arm() != runtime::kHostIsArm) {
    return fmt::format("the target is {}, and this processor is {}", architecture_name(is_arm()),
                       architecture_name(runtime::kHostIsArm));
  }
  static const uint64_t here = runtime::host_features();
  const uint64_t lacking = feature_bits() & ~here;
  if (lacking == 0) return std::nullopt;
  const int first = std::countr_zero(lacking);
  return fmt::format(
      "the target {} has {}, and this processor does not", cpu,
      is_arm() ? runtime::kArmFeatures[first].name : runtime::kX86Features[first].name);
}

void Target::check_runs_here() const {
  if (const std::optional<std::string> obstacle = why_not_here())
    fail(ErrorKind::kArgument, "{}", *obstacle);
}

std::string Target::description() const {
  if (gpu) return fmt::format("{}, {} multiprocessors", gpu->arch, gpu->multiprocessors);
  return fmt::format("{}{}, {}-bit vectors, {} thread{}", is_arm() ? "AArch64 " : "", cpu,
                     vector_bits, threads, threads == 1 ? "" : "s");
}

}  // namespace tilewright
