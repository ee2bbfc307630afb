// Runs LLVM. Lowering has vectorised, unrolled and chosen registers, so few passes are left to run.
#include "tilewright/codegen/cpu/backend.h"

#include <map>
#include <mutex>

#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "tilewright/codegen/cpu/emitter.h"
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

/// Makes a plain store of each masked one that has a single lane on. LLVM 22 would do that too, but
/// where the value was narrowed just before, it stores the wide value, over the next element.
class SingleLaneStores : public llvm::FunctionPass {
 public:
  SingleLaneStores() : FunctionPass(id_) {}

  bool runOnFunction(llvm::Function& function) override {
    bool has_changed = false;
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(instructions(function))) {
      auto* store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (!store || store->getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
      const llvm::APInt lanes = llvm::possiblyDemandedEltsInMask(store->getArgOperand(2));
      if (!lanes.isPowerOf2() || !llvm::isa<llvm::Constant>(store->getArgOperand(2))) continue;
      llvm::IRBuilder<> builder(store);
      llvm::Value* value = builder.CreateExtractElement(store->getArgOperand(0), lanes.logBase2());
      builder.CreateStore(value, builder.CreateConstGEP1_64(
                                     value->getType(), store->getArgOperand(1), lanes.logBase2()));
      store->eraseFromParent();
      has_changed = true;
    }
    return has_changed;
  }

 private:
  static inline char id_ = 0;
};

/// A machine takes milliseconds to set up, and serves one thread at a time.
llvm::TargetMachine& machine_for(const Target& target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    // By default LLVM ends the process when it cannot select an instruction.
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) {
      fail(ErrorKind::kProgram, "LLVM cannot compile this for the target: {}",
           llvm::StringRef(reason).split('\n').first.str());
    });
    for (const auto& [name, value] : kLlvmOptions) {
      llvm::cl::getRegisteredOptions()[name]->addOccurrence(0, name, value);
    }
  });
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[target.cpu + target.features];
  if (!machine) {
    const llvm::Triple triple(target.triple);
    std::string error;
    const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
    if (!backend) fail(ErrorKind::kArgument, "cannot compile for {}: {}", target.triple, error);
    machine.reset(backend->createTargetMachine(triple, target.cpu, target.features, {},
                                               llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                               llvm::CodeGenOptLevel::Default));
  }
  return *machine;
}

}  // namespace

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
  passes.add(new SingleLaneStores());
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
