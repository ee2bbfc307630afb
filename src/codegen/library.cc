#include "tilewright/codegen/library.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Object/ArchiveWriter.h>

#include "tilewright/codegen/cpu/backend.h"
#include "tilewright/codegen/processors.h"
#include "tilewright/support/error.h"

namespace tilewright {
namespace {

template <class T>
T unwrapped(llvm::Expected<T> result) {
  if (!result) fail(ErrorKind::kRuntime, "bad archive: {}", toString(result.takeError()));
  return std::move(*result);
}

llvm::Constant* describe(llvm::Module& module, const CFunction& function) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Constant* null = llvm::ConstantPointerNull::get(builder.getPtrTy());
  const auto global = [&](llvm::Constant* value, bool is_constant) {
    auto* variable = new llvm::GlobalVariable(module, value->getType(), is_constant,
                                              llvm::GlobalValue::PrivateLinkage, value);
    variable->setAlignment(llvm::Align(64));
    return variable;
  };
  const auto bytes = [&](llvm::StringRef text) {
    return global(llvm::ConstantDataArray::getString(module.getContext(), text), true);
  };
  const auto entry = [&](const std::string& name) {
    return name.empty() ? null : module.getOrInsertGlobal(name, builder.getInt8Ty());
  };
  const llvm::StringRef sources(reinterpret_cast<const char*>(function.sources.data()),
                                function.sources.size() * sizeof(runtime::SlotSource));
  return global(
      llvm::ConstantStruct::getAnon({entry(function.run), entry(function.prepare), bytes(sources),
                                     bytes(function.data), bytes(function.images),
                                     builder.getInt64(function.images.size()),
                                     builder.getInt64(function.features), null}),
      false);
}

void emit(llvm::Module& module, const CFunction& function) {
  llvm::IRBuilder<> builder(module.getContext());
  std::vector<llvm::Type*> types;
  for (const DType dtype : function.arguments) {
    types.push_back(dtype == kFloat32   ? builder.getFloatTy()
                    : dtype == kFloat64 ? builder.getDoubleTy()
                                        : static_cast<llvm::Type*>(builder.getIntNTy(dtype.bits)));
  }
  auto* wrapper =
      llvm::Function::Create(llvm::FunctionType::get(builder.getInt32Ty(), types, false),
                             llvm::Function::ExternalLinkage, function.name, module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", wrapper));
  llvm::Type* slot = builder.getInt64Ty();
  llvm::Value* slots = builder.CreateAlloca(slot, builder.getInt64(types.size() + 1));
  for (unsigned i = 0; i < types.size(); ++i) {
    const DType dtype = function.arguments[i];
    llvm::Value* value = dtype.is_float()
                             ? builder.CreateFPCast(wrapper->getArg(i), builder.getDoubleTy())
                             : builder.CreateIntCast(wrapper->getArg(i), slot, dtype.is_signed());
    builder.CreateStore(value, builder.CreateConstGEP1_64(slot, slots, i));
  }
  const llvm::FunctionCallee runtime = module.getOrInsertFunction(
      function.run.empty() ? "tilewright_call_cuda_1" : "tilewright_call_cpu_1",
      builder.getInt32Ty(), builder.getPtrTy(), builder.getPtrTy());
  builder.CreateRet(builder.CreateCall(runtime, {describe(module, function), slots}));
}

}  // namespace

std::string object_for(const CFunction& function, const std::string& triple) {
  return cpu::compile_module(processor_for(triple, "generic", ""), CpuFormat::kObject,
                             [&](llvm::Module& module) { emit(module, function); });
}

std::vector<ArchiveMember> read_archive(const std::string& bytes) {
  const auto archive = unwrapped(llvm::object::Archive::create({bytes, "archive"}));
  std::vector<ArchiveMember> members;
  llvm::Error error = llvm::Error::success();
  for (const llvm::object::Archive::Child& child : archive->children(error))
    members.push_back({unwrapped(child.getName()).str(), unwrapped(child.getBuffer()).str()});
  if (error) unwrapped<int>(std::move(error));
  return members;
}

std::string write_archive(const std::vector<ArchiveMember>& members) {
  std::vector<llvm::NewArchiveMember> entries;
  entries.reserve(members.size());
  for (const auto& [name, bytes] : members)
    entries.emplace_back(llvm::MemoryBufferRef(bytes, name));
  return unwrapped(llvm::writeArchiveToBuffer(entries, llvm::SymtabWritingMode::NormalSymtab,
                                              llvm::object::Archive::K_GNU, true, false))
      ->getBuffer()
      .str();
}

}  // namespace tilewright
