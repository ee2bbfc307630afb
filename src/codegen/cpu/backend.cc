// Runs LLVM. Lowering has vectorised, unrolled and chosen registers, so few passes are left to run.
#include "tilewright/codegen/cpu/backend.h"

#include <map>
#include <mutex>

#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "tilewright/codegen/cpu/addresses.h"
#include "tilewright/codegen/cpu/emitter.h"
#include "tilewright/codegen/cpu/masks.h"
#include "tilewright/runtime/abi.h"

namespace tilewright {
namespace {

/// Lowering plans a tile to fill the registers exactly, so whatever reorders it makes it spill.
/// This copy of LLVM is ours alone, and so are its options.
constexpr std::pair<const char*, const char*> kLlvmOptions[] = {
    {"disable-lsr", "true"},  // It gives each row of a tile a pointer of its own.
    {"pre-RA-sched", "source"},
    {"enable-misched", "false"},  // It moves all the loads to the
                                  // top.
    {"disable-machine-sink", "true"},
    {"disable-post-ra", "true"},
    {"enable-post-misched", "false"},
};

/// A machine takes milliseconds to set up, and serves one thread at a time.
llvm::TargetMachine& machine_for(const Target& target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[target.cpu + target.features];
  if (!machine) {
    // An Arm core's name would bring in instruction sets that `features` leaves out.
    machine.reset(cpu::backend_for(target).createTargetMachine(
        llvm::Triple(target.triple), target.is_arm() ? "generic" : target.cpu, target.features, {},
        llvm::Reloc::PIC_, llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
  }
  return *machine;
}

}  // namespace

const llvm::Target& cpu::backend_for(const Target& target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    // By default LLVM ends the process when it cannot select an instruction.
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) {
      fail(ErrorKind::kProgram, "LLVM cannot compile this for the target: {}",
           llvm::StringRef(reason).split('\n').first.str());
    });
    for (const auto& [name, value] : kLlvmOptions) {
      llvm::cl::getRegisteredOptions()[name]->addOccurrence(0, name, value);
    }
  });
  std::string error;
  const llvm::Target* backend =
      llvm::TargetRegistry::lookupTarget(llvm::Triple(target.triple), error);
  if (!backend) fail(ErrorKind::kArgument, "cannot compile for {}: {}", target.triple, error);
  return *backend;
}

std::string cpu::compile_module(const Target& target, CpuFormat format,
                                FunctionRef<void(llvm::Module&)> fill) {
  llvm::TargetMachine& machine = machine_for(target);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::string problems;
  llvm::raw_string_ostream report(problems);
  context.setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo* diagnostic, void* stream) {
        llvm::DiagnosticPrinterRawOStream printer(*static_cast<llvm::raw_string_ostream*>(stream));
        if (diagnostic->getSeverity() == llvm::DS_Error) diagnostic->print(printer);
      },
      &report);
  llvm::Module module("kernel", context);
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());

  fill(module);
  if (target.is_arm()) {
    for (llvm::Function& function : module.getFunctionDefs())
      function.addFnAttr("tune-cpu", target.cpu);
  }
  if (llvm::verifyModule(module, &report))
    fail(ErrorKind::kInternal, "bad LLVM code: {}", problems);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream output(bytes);
  llvm::legacy::PassManager passes;
  // Without this, LLVM takes the target to have no masked loads, and makes scalar ones.
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  if (llvm::any_of(module, [](const llvm::Function& it) {
        return it.hasFnAttribute(llvm::Attribute::AlwaysInline);
      })) {
    passes.add(llvm::createAlwaysInlinerLegacyPass());
    passes.add(llvm::createSROAPass());
  }
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(create_mask_pass());
  passes.add(create_address_pass());
  const auto kind = format == CpuFormat::kObject ? llvm::CodeGenFileType::ObjectFile
                                                 : llvm::CodeGenFileType::AssemblyFile;
  const bool failed = machine.addPassesToEmitFile(passes, output, nullptr, kind);
  TW_ASSERT(!failed);
  passes.run(module);
  if (!problems.empty())
    fail(ErrorKind::kProgram, "LLVM cannot compile this for the target: {}", problems);
  return bytes.str().str();
}

CpuCode generate_cpu(const Lowered& lowered, const Target& target, CpuFormat format,
                     const std::string& suffix) {
  CpuCode code;
  code.bytes = cpu::compile_module(target, format, [&](llvm::Module& module) {
    code.messages = cpu::Emitter(module, lowered, target).emit_program();
    for (const char* name : {runtime::kRunSymbol, runtime::kPrepareSymbol}) {
      if (llvm::Function* entry = module.getFunction(name)) entry->setName(name + suffix);
    }
  });
  return code;
}

std::string llvm_version() { return LLVM_VERSION_STRING; }

}  // namespace tilewright
