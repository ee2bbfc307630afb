#include "tilewright/codegen/target.h"

#include <charconv>
#include <map>
#include <sstream>

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/JSON.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>
#include <unistd.h>

#include "tilewright/codegen/known_gpus.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/support/error.h"

namespace tilewright {
namespace {

using Options = std::map<std::string, std::string>;
using Features = std::map<std::string, bool>;

const Features& host_features() {
  static const Features features = [] {
    Features found;
    for (const auto& entry : llvm::sys::getHostCPUFeatures())
      found[entry.first().str()] = entry.second;
    return found;
  }();
  return features;
}

void set_features(Target& target, const Features& features) {
  target.features.clear();
  for (const auto& [name, is_on] : features) target.features += (is_on ? "+" : "-") + name + ",";
  if (!target.features.empty()) target.features.pop_back();
  const bool has_512 = target.has_feature("avx512f");
  target.vector_bits = has_512 ? 512 : target.has_feature("avx") ? 256 : 128;
  target.vector_registers = has_512 ? 32 : 16;
}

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

Features features_of(const std::string& cpu) {
  if (llvm::X86::parseArchX86(cpu, true) == llvm::X86::CK_None) {
    fail(ErrorKind::kArgument,
         "the target's mcpu, `{}`, is not an x86-64 processor that LLVM knows", cpu);
  }
  llvm::SmallVector<llvm::StringRef> names;
  llvm::X86::getFeaturesForCPU(cpu, names);
  Features features;
  for (const llvm::StringRef name : names) features[name.str()] = true;
  return features;
}

void apply_attributes(const std::string& attributes, Features& features) {
  for (const llvm::StringRef attribute : llvm::split(attributes, ',')) {
    const std::string name = attribute.drop_front().str();
    const bool is_on = attribute.starts_with("+");
    if ((!is_on && !attribute.starts_with("-")) || !host_features().contains(name)) {
      fail(ErrorKind::kArgument,
           "the target's mattr has `{}`; expected a feature such as +avx2 or -avx512f",
           attribute.str());
    }
    llvm::StringMap<bool> implied{{name, is_on}};
    llvm::X86::updateImpliedFeatures(name, is_on, implied);
    for (const auto& entry : implied) features[entry.first().str()] = entry.second;
  }
}

}  // namespace

Target Target::host() {
  static const Target machine = [] {
    Target target{.triple = llvm::sys::getProcessTriple(),
                  .cpu = llvm::sys::getHostCPUName().str()};
    set_features(target, host_features());
    if (const int64_t size = sysconf(_SC_LEVEL1_DCACHE_SIZE); size > 0) target.l1_bytes = size;
    if (const int64_t size = sysconf(_SC_LEVEL2_CACHE_SIZE); size > 0) target.l2_bytes = size;
    return target;
  }();
  Target target = machine;
  target.threads = runtime::thread_count();
  return target;
}

Target Target::parse(std::string_view text) {
  Options options =
      llvm::StringRef(text).ltrim().starts_with("{") ? read_json(text) : read_flags(text);
  std::string kind = options[options["tag"].empty() ? "kind" : "tag"];
  if (kind == "aws/cpu/c5.9xlarge") {
    kind = "llvm";
    options.merge(read_flags("llvm -mcpu=skylake-avx512 -num-cores=18"));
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
  Target target = host();
  if (const std::string& triple = options["mtriple"];
      !triple.empty() && !triple.starts_with("x86_64")) {
    fail(ErrorKind::kArgument, "cannot compile for `{}`: only x86-64 is supported", triple);
  }
  Features features = host_features();
  if (const std::string& cpu = options["mcpu"]; !cpu.empty() && cpu != "native") {
    target.cpu = cpu == "generic" ? "x86-64" : cpu;
    features = features_of(target.cpu);
  }
  if (!options["mattr"].empty()) apply_attributes(options["mattr"], features);
  set_features(target, features);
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

std::vector<DotProduct> Target::dot_products() const {
  std::vector<DotProduct> kinds;
  if (has_feature("avx512vnni") || (has_feature("avxvnni") && vector_bits == 256))
    kinds.push_back({kUInt8, kInt8, kInt32});
  if (has_feature("avx512bf16")) kinds.push_back({kBFloat16, kBFloat16, kFloat32});
  return kinds;
}

bool Target::has_dot_product(DType a, DType b) const {
  return llvm::any_of(dot_products(), [&](const DotProduct& kind) {
    return (kind.a == a && kind.b == b) || (kind.a == b && kind.b == a);
  });
}

void Target::check_runs_here() const {
  // LLVM emits only these families on its own account. The rest are for the operating system.
  constexpr std::string_view kUsed[] = {"sse", "ssse", "avx", "fma", "f16c",
                                        "bmi", "gfni", "xop", "tbm"};
  for (const auto& [name, is_on] : host_features()) {
    const auto is_family = [&](std::string_view family) { return name.starts_with(family); };
    if (!is_on && has_feature(name) && llvm::any_of(kUsed, is_family)) {
      fail(ErrorKind::kArgument, "the target {} has {}, and this processor does not", cpu, name);
    }
  }
}

std::string Target::description() const {
  if (gpu) return fmt::format("{}, {} multiprocessors", gpu->arch, gpu->multiprocessors);
  return fmt::format("{}, {}-bit vectors, {} thread{}", cpu, vector_bits, threads,
                     threads == 1 ? "" : "s");
}

}  // namespace tilewright
