#include "tilewright/codegen/processors.h"

#include <map>

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>
#include <unistd.h>

#include "tilewright/codegen/cpu/backend.h"
#include "tilewright/runtime/features.h"
#include "tilewright/support/error.h"

namespace tilewright {
namespace {

using Features = std::map<std::string, bool>;
using Subtarget = std::unique_ptr<llvm::MCSubtargetInfo>;

/// The first that matches counts.
constexpr ArmCore kArmCores[] = {
    {"apple-", 128 << 10, 2 << 20, 4},      {"neoverse-v", 64 << 10, 1 << 20, 4},
    {"grace", 64 << 10, 1 << 20, 4},        {"cortex-x", 64 << 10, 1 << 20, 4},
    {"neoverse-n", 64 << 10, 1 << 20, 2},   {"ampere", 64 << 10, 2 << 20, 2},
    {"cortex-a76", 64 << 10, 256 << 10, 2}, {"cortex-a77", 64 << 10, 256 << 10, 2},
    {"cortex-a78", 64 << 10, 256 << 10, 2}, {"", 32 << 10, 256 << 10, 2},
};

bool is_arm_triple(const std::string& text) {
  if (text.empty()) return runtime::kHostIsArm;
  const llvm::Triple triple(llvm::Triple::normalize(text));
  if (triple.getArch() == llvm::Triple::x86_64) return false;
  if (triple.getArch() != llvm::Triple::aarch64 || triple.isAndroid() ||
      !(triple.isOSLinux() || triple.isOSUnknown())) {
    fail(ErrorKind::kArgument,
         "cannot compile for `{}`: only x86_64-linux-gnu and aarch64-linux-gnu are supported",
         text);
  }
  return true;
}

Subtarget subtarget_for(const Target& target, const std::string& cpu) {
  return Subtarget(
      cpu::backend_for(target).createMCSubtargetInfo(llvm::Triple(target.triple), cpu, ""));
}

[[noreturn]] void reject_cpu(const Target& target) {
  fail(ErrorKind::kArgument,
       "the target's mcpu, `{}`, is not an {} processor that LLVM knows. An {} one needs "
       "-mtriple={}-linux-gnu",
       target.cpu, architecture_name(target.is_arm()), architecture_name(!target.is_arm()),
       target.is_arm() ? "x86_64" : "aarch64");
}

/// Such as "+avx2", each of which LLVM knows.
std::vector<std::string> read_attributes(const Target& target, const std::string& attributes) {
  std::vector<std::string> flags;
  if (attributes.empty()) return flags;
  const Subtarget plain = subtarget_for(target, "generic");
  for (const llvm::StringRef flag : llvm::split(attributes, ',')) {
    const auto is_it = [&](const llvm::SubtargetFeatureKV& it) { return flag.substr(1) == it.Key; };
    if (flag.find_first_of("+-") != 0 || llvm::none_of(plain->getAllProcessorFeatures(), is_it)) {
      fail(ErrorKind::kArgument, "the target's mattr has `{}`; expected a feature such as {}",
           flag.str(), target.is_arm() ? "+dotprod or -i8mm" : "+avx2 or -avx512f");
    }
    flags.push_back(flag.str());
  }
  return flags;
}

Features x86_features(const Target& target, bool is_host, const std::vector<std::string>& flags) {
  Features features;
  const auto take = [&](const llvm::StringMap<bool>& more) {
    for (const auto& entry : more) features[entry.first().str()] = entry.second;
  };
  if (is_host) {
    static const llvm::StringMap<bool> here = llvm::sys::getHostCPUFeatures();
    take(here);
  } else {
    if (llvm::X86::parseArchX86(target.cpu, true) == llvm::X86::CK_None) reject_cpu(target);
    llvm::SmallVector<llvm::StringRef> names;
    llvm::X86::getFeaturesForCPU(target.cpu, names);
    for (const llvm::StringRef name : names) features[name.str()] = true;
  }
  for (const std::string& flag : flags) {
    llvm::StringMap<bool> implied{{flag.substr(1), flag[0] == '+'}};
    llvm::X86::updateImpliedFeatures(flag.substr(1), flag[0] == '+', implied);
    take(implied);
  }
  return features;
}

/// Only those that the runtime can check for are kept, so SVE is never used.
Features arm_features(const Target& target, bool is_host, const std::vector<std::string>& flags) {
  Subtarget subtarget = subtarget_for(target, "generic");
  if (is_host) {
    for (uint64_t bits = runtime::host_features(); const auto& feature : runtime::kArmFeatures) {
      if ((bits & 1) != 0) subtarget->ApplyFeatureFlag(std::string("+") + feature.name);
      bits >>= 1;
    }
  } else {
    if (!subtarget->isCPUStringValid(target.cpu)) reject_cpu(target);
    subtarget = subtarget_for(target, target.cpu);
  }
  for (const std::string& flag : flags) subtarget->ApplyFeatureFlag(flag);
  Features features;
  for (const auto& feature : runtime::kArmFeatures)
    features[feature.name] = subtarget->checkFeatures(std::string("+") + feature.name);
  if (!features["neon"]) fail(ErrorKind::kArgument, "an AArch64 target must have NEON");
  return features;
}

}  // namespace

Target processor_for(const std::string& triple, std::string cpu, const std::string& attributes) {
  const bool is_arm = is_arm_triple(triple);
  const bool is_foreign = is_arm != runtime::kHostIsArm;
  const bool is_host = !is_foreign && (cpu.empty() || cpu == "native");
  if (is_host) {
    static const std::string here = llvm::sys::getHostCPUName().str();
    cpu = here;
  } else if (cpu.empty() || cpu == "generic") {
    cpu = is_arm ? "generic" : "x86-64";
  }
  Target target{.triple = is_arm ? "aarch64-unknown-linux-gnu" : "x86_64-pc-linux-gnu", .cpu = cpu};
  const std::vector<std::string> flags = read_attributes(target, attributes);
  for (const auto& [name, is_on] : (is_arm ? arm_features : x86_features)(target, is_host, flags))
    target.features +=
        fmt::format("{}{}{}", target.features.empty() ? "" : ",", is_on ? '+' : '-', name);

  const bool has_512 = target.has_feature("avx512f");
  target.vector_bits = has_512 ? 512 : target.has_feature("avx") ? 256 : 128;
  target.vector_registers = has_512 || is_arm ? 32 : 16;
  if (is_arm) {
    target.l1_bytes = arm_core(cpu).l1_bytes;
    target.l2_bytes = arm_core(cpu).l2_bytes;
  }
  if (!is_foreign) {
    static const int64_t l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    static const int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (l1 > 0) target.l1_bytes = l1;
    if (l2 > 0) target.l2_bytes = l2;
  }
  return target;
}

const ArmCore& arm_core(std::string_view cpu) {
  return *llvm::find_if(kArmCores,
                        [&](const ArmCore& core) { return cpu.starts_with(core.prefix); });
}

}  // namespace tilewright
