// Entry points, tasks and calls between functions.
#include <llvm/IR/Module.h>

#include "tilewright/codegen/cpu/emitter.h"
#include "tilewright/ir/build.h"
#include "tilewright/runtime/abi.h"

namespace tilewright::cpu {
namespace {

constexpr int kParallelFor = offsetof(runtime::Services, parallel_for) / sizeof(void*);

constexpr int kDevice = offsetof(runtime::Services, device) / sizeof(void*);

/// Gathers, in order of first use, the variables that a statement mentions.
struct Mentions : Visitor {
  VarSet seen;
  std::vector<Var> vars;

  using Visitor::visit;
  void visit(const Expr& expr) override {
    if (Var var = Var::from(expr); var && seen.insert(var).second) vars.push_back(std::move(var));
    descend(expr);
  }
  void visit(const Buffer& buffer) override {
    visit(buffer->data);
    for (const Expr& extent : buffer->shape) visit(extent);
  }
};

/// The parallel loops, from `outer` inwards, that can share one range of tasks.
std::vector<const For*> parallel_nest(const For& outer) {
  std::vector<const For*> nest{&outer};
  VarSet vars{outer.var};
  while (const auto* inner = nest.back()->body.as<For>()) {
    const auto is_fixed = [&](const Expr& expr) {
      return !expr.reads_memory() && !uses_any(expr, vars);
    };
    if (inner->kind != LoopKind::kParallel || !is_fixed(inner->min) || !is_fixed(inner->extent))
      break;
    nest.push_back(inner);
    vars.insert(inner->var);
  }
  return nest;
}

/// The parameters' storage that nothing can change during a call.
VarSet never_written(const PrimFunc& func, const std::vector<Buffer>& prepared) {
  VarSet storage;
  for (const Param& param : func->params) {
    if (param.buffer) storage.insert(param.buffer->data);
  }
  for (const Buffer& buffer : prepared) storage.insert(buffer->data);
  for_each<Store>(func->body, [&](const Store& store) { storage.erase(store.buffer->data); });
  walk(func->body, [&](const Expr& expr) {
    if (expr.dtype().is_handle()) storage.clear();
    return true;
  });
  return storage;
}

}  // namespace

Emitter::Emitter(llvm::Module& module, const Lowered& lowered, const Target& target)
    : module_(module), lowered_(lowered), target_(target), builder_(module.getContext()) {}

std::vector<std::string> Emitter::emit_program() {
  const std::string& entry = lowered_.entry;
  emit_function(runtime::kRunSymbol, entry, lowered_.module.functions.at(entry)->body, true);
  if (!lowered_.prepared.empty())
    emit_function(runtime::kPrepareSymbol, entry, lowered_.prepare, true);
  return std::move(messages_);
}

llvm::Function* Emitter::declare(const std::string& name, llvm::FunctionType* type,
                                 bool is_exported) {
  auto* function = llvm::Function::Create(
      type, is_exported ? llvm::Function::ExternalLinkage : llvm::Function::InternalLinkage, name,
      module_);
  function->setDoesNotThrow();
  function->addFnAttr("prefer-vector-width", std::to_string(target_.vector_bits));
  function->addFnAttr("probe-stack", "inline-asm");
  return function;
}

void Emitter::begin(llvm::Function* function, Value* services) {
  frame_ = {.function = function, .services = services};
  builder_.SetInsertPoint(new_block("entry"));
}

llvm::Function* Emitter::emit_function(const std::string& symbol, const std::string& name,
                                       const Stmt& body, bool is_exported) {
  const PrimFunc& func = lowered_.module.functions.at(name);
  llvm::Type* pointer = builder_.getPtrTy();
  llvm::Function* function =
      declare(symbol, llvm::FunctionType::get(builder_.getInt32Ty(), {pointer, pointer}, false),
              is_exported);
  if (!is_exported) callees_[name] = function;
  begin(function, function->getArg(1));

  unsigned position = 0;
  const auto next_slot = [&] {
    return builder_.CreateConstGEP1_32(builder_.getInt64Ty(), function->getArg(0), position++);
  };
  for (const Param& param : func->params) {
    Value* value = read_slot(next_slot(), param.buffer ? kHandle : param.var.dtype());
    if (param.var) frame_.values[param.var] = value;
    if (param.buffer) frame_.values[param.buffer->data] = value;
  }
  if (is_exported) {
    for (const Var& var : symbols_of(func))
      frame_.values[var] = read_slot(next_slot(), var.dtype());
    for (const Buffer& buffer : lowered_.prepared)
      frame_.values[buffer->data] = read_slot(next_slot(), kHandle);
    if (symbol == runtime::kRunSymbol) frame_.read_only = never_written(func, lowered_.prepared);
  }
  frame_.result = next_slot();
  frame_.result_type = func->result;
  emit(body);
  builder_.CreateRet(builder_.getInt32(0));
  return function;
}

void Emitter::emit_parallel(const For& loop) {
  const std::vector<const For*> nest = parallel_nest(loop);
  const Stmt& body = nest.back()->body;
  llvm::Type* word = builder_.getInt64Ty();
  llvm::Type* pointer = builder_.getPtrTy();

  // The task gets the loops' bounds, then each variable that its body takes from outside.
  std::vector<Value*> captured;
  Value* count = builder_.getInt64(1);
  for (const For* level : nest) {
    captured.push_back(emit(level->min));
    captured.push_back(emit(maximum(level->extent, 0)));
    count = builder_.CreateMul(count, captured.back());
  }
  Mentions mentions;
  mentions.visit(body);
  std::erase_if(mentions.vars, [&](const Var& var) { return !frame_.values.contains(var); });
  for (const Var& var : mentions.vars) captured.push_back(frame_.values.at(var));
  std::vector<llvm::Type*> types;
  for (const Value* value : captured) types.push_back(value->getType());
  auto* closure_type = llvm::StructType::get(builder_.getContext(), types);
  Value* closure = stack_slot(closure_type);
  for (unsigned i = 0; i < captured.size(); ++i) {
    if (!llvm::isa<llvm::Constant>(captured[i])) {
      builder_.CreateStore(captured[i], builder_.CreateStructGEP(closure_type, closure, i));
    }
  }

  llvm::Function* task = declare(
      "tilewright_task",
      llvm::FunctionType::get(builder_.getInt32Ty(), {pointer, pointer, word, word}, false), false);
  Value* status =
      call_service(kParallelFor, builder_.getInt32Ty(), {task, closure, frame_.services, count});
  return_unless(builder_.CreateIsNull(status), status);

  const llvm::IRBuilderBase::InsertPointGuard resume(builder_);
  Frame outer = std::move(frame_);
  begin(task, task->getArg(1));
  frame_.is_task = true;
  frame_.read_only = outer.read_only;
  frame_.stack_bytes = outer.stack_bytes;
  for (unsigned i = 0; i < captured.size(); ++i) {
    if (!llvm::isa<llvm::Constant>(captured[i])) {
      captured[i] =
          builder_.CreateLoad(types[i], builder_.CreateStructGEP(closure_type, task->getArg(0), i));
    }
    if (i >= 2 * nest.size()) frame_.values[mentions.vars[i - 2 * nest.size()]] = captured[i];
  }
  emit_loop(task->getArg(2), task->getArg(3), [&](Value* position) {
    for (size_t level = nest.size(); level-- > 0;) {
      Value* extent = captured[2 * level + 1];
      Value* step = level == 0 ? position : builder_.CreateURem(position, extent);
      frame_.values[nest[level]->var] =
          integer_binary(BinaryOp::kAdd, step, captured[2 * level], true);
      if (level > 0) position = builder_.CreateUDiv(position, extent);
    }
    emit(body);
  });
  builder_.CreateRet(builder_.getInt32(0));
  frame_ = std::move(outer);
}

Emitter::Value* Emitter::emit_function_call(const Call& call, DType dtype) {
  const PrimFunc& callee = lowered_.module.functions.at(call.name);
  if (call.args.size() != callee->params.size()) {
    fail_at(call.span, ErrorKind::kProgram, "`{}` takes {} arguments, not {}", call.name,
            callee->params.size(), call.args.size());
  }
  if (!callees_.contains(call.name)) {
    const llvm::IRBuilderBase::InsertPointGuard resume(builder_);
    Frame caller = std::move(frame_);
    emit_function("tilewright_function", call.name, callee->body, false)
        ->addFnAttr(llvm::Attribute::AlwaysInline);
    frame_ = std::move(caller);
  }
  Value* slots = stack_slot(builder_.getInt64Ty(), std::ssize(call.args) + 1);
  const auto slot = [&](size_t i) {
    return builder_.CreateConstGEP1_64(builder_.getInt64Ty(), slots, i);
  };
  for (size_t i = 0; i < call.args.size(); ++i) {
    const Param& param = callee->params[i];
    const DType expected = param.buffer ? kHandle : param.var.dtype();
    write_slot(slot(i), emit(cast(expected, call.args[i])), expected);
  }
  Value* status = builder_.CreateCall(callees_.at(call.name), {slots, frame_.services});
  return_unless(builder_.CreateIsNull(status), status);
  if (dtype.is_void() || callee->result.is_void()) return status;
  return convert(read_slot(slot(call.args.size()), callee->result), callee->result, dtype);
}

/// Returns what the runtime leaves in the slot after the given ones.
Emitter::Value* Emitter::emit_device_request(const Call& call) {
  llvm::Type* word = builder_.getInt64Ty();
  Value* slots = stack_slot(word, std::ssize(call.args));
  const auto slot = [&](size_t i) { return builder_.CreateConstGEP1_64(word, slots, i - 1); };
  for (size_t i = 1; i < call.args.size(); ++i)
    write_slot(slot(i), emit(call.args[i]), call.args[i].dtype());
  Value* status = call_service(kDevice, builder_.getInt32Ty(),
                               {frame_.services, emit(cast(kInt64, call.args[0])), slots});
  return_unless(builder_.CreateIsNull(status), status);
  return read_slot(slot(call.args.size()), kHandle);
}

Emitter::Value* Emitter::read_slot(Value* slot, DType dtype) {
  if (dtype.is_vector())
    fail(ErrorKind::kProgram, "a function cannot take or return a {}", dtype.name());
  const DType held = dtype.is_handle() ? kHandle : dtype.is_float() ? kFloat64 : kInt64;
  return convert(builder_.CreateLoad(type_of(held), slot), held, dtype);
}

void Emitter::write_slot(Value* slot, Value* value, DType dtype) {
  if (dtype.is_vector())
    fail(ErrorKind::kProgram, "a function cannot take or return a {}", dtype.name());
  builder_.CreateStore(convert(value, dtype,
                               dtype.is_handle()  ? kHandle
                               : dtype.is_float() ? kFloat64
                                                  : kInt64),
                       slot);
}

llvm::AllocaInst* Emitter::stack_slot(llvm::Type* type, int64_t count) {
  llvm::BasicBlock& entry = frame_.function->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin())
      .CreateAlloca(count == 1 ? type : llvm::ArrayType::get(type, count));
}

Emitter::Value* Emitter::call_service(int position, llvm::Type* result,
                                      llvm::ArrayRef<Value*> args) {
  std::vector<llvm::Type*> types;
  for (const Value* arg : args) types.push_back(arg->getType());
  llvm::Type* pointer = builder_.getPtrTy();
  Value* service =
      builder_.CreateLoad(pointer, builder_.CreateConstGEP1_32(pointer, frame_.services, position));
  return builder_.CreateCall(llvm::FunctionType::get(result, types, false), service, args);
}

void Emitter::return_unless(Value* condition, Value* status) {
  llvm::BasicBlock* fine = new_block("fine");
  llvm::BasicBlock* failed = new_block("failed");
  builder_.CreateCondBr(condition, fine, failed);
  builder_.SetInsertPoint(failed);
  builder_.CreateRet(status);
  builder_.SetInsertPoint(fine);
}

}  // namespace tilewright::cpu
