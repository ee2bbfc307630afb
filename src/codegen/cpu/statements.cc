// Control flow and allocation.
#include "tilewright/codegen/cpu/emitter.h"
#include "tilewright/ir/build.h"
#include "tilewright/runtime/abi.h"

namespace tilewright::cpu {
namespace {

constexpr int kPushScratch = offsetof(runtime::Services, push_scratch) / sizeof(void*);
constexpr int kPopScratch = offsetof(runtime::Services, pop_scratch) / sizeof(void*);

/// Small temporaries go on the stack, up to a total that any thread's stack has room for.
constexpr int64_t kMaxStackAllocation = 16 << 10;
constexpr int64_t kMaxStackBytes = 64 << 10;

}  // namespace

llvm::BasicBlock* Emitter::new_block(const char* name) {
  return llvm::BasicBlock::Create(builder_.getContext(), name, frame_.function);
}

void Emitter::emit(const Stmt& stmt) {
  stmt.match([&](const Store& node) { emit_store(node); },
             [&](const Seq& node) {
               for (const Stmt& step : node.stmts) emit(step);
             },
             [&](const For& node) {
               if (node.kind == LoopKind::kParallel && !frame_.is_task) return emit_parallel(node);
               Value* begin = emit(node.min);
               emit_loop(begin, integer_binary(BinaryOp::kAdd, emit(node.extent), begin, true),
                         [&](Value* counter) {
                           frame_.values[node.var] = counter;
                           frame_.loops.back().var = node.var;
                           emit(node.body);
                           frame_.values.erase(node.var);
                         });
             },
             [&](const If& node) {
               const auto arm = [&](const Stmt& body) {
                 return [&]() -> Value* {
                   if (body) emit(body);
                   return nullptr;
                 };
               };
               choose(emit(node.condition), arm(node.then_case), arm(node.else_case));
             },
             [&](const While& node) {
               const Loop loop{new_block("while"), new_block("done"), frame_.scratch.size()};
               llvm::BasicBlock* body = new_block("body");
               builder_.CreateBr(loop.next);
               builder_.SetInsertPoint(loop.next);
               builder_.CreateCondBr(emit(cast(kBool, node.condition)), body, loop.done);
               builder_.SetInsertPoint(body);
               frame_.loops.push_back(loop);
               emit(node.body);
               frame_.loops.pop_back();
               builder_.CreateBr(loop.next);
               builder_.SetInsertPoint(loop.done);
             },
             [&](const Let& node) {
               Value* value = emit(node.value);
               frame_.values[node.var] = value;
               emit(node.body);
               frame_.values.erase(node.var);
             },
             [&](const Allocate& node) { emit_allocate(node); },
             [&](const Evaluate& node) { emit(node.value); },
             [&](const Assert& node) {
               Value* holds = emit(node.condition);
               messages_.push_back(node.span.render(node.message));
               return_unless(holds, builder_.getInt32(messages_.size()));
             },
             [&](const Jump& node) { emit_jump(node); },
             [](const auto&) { fail(ErrorKind::kInternal, "a statement was not lowered"); });
}

void Emitter::emit_loop(Value* begin, Value* end, llvm::function_ref<void(Value*)> body) {
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  llvm::BasicBlock* top = new_block("loop");
  const Loop loop{new_block("next"), new_block("done"), frame_.scratch.size()};
  Value* runs = builder_.CreateICmpSLT(begin, end);
  if (runs == builder_.getTrue()) {
    builder_.CreateBr(top);
  } else {
    builder_.CreateCondBr(runs, top, loop.done);
  }
  builder_.SetInsertPoint(top);
  llvm::PHINode* counter = builder_.CreatePHI(begin->getType(), 2);
  counter->addIncoming(begin, before);
  frame_.loops.push_back(loop);
  body(counter);
  frame_.loops.pop_back();
  builder_.CreateBr(loop.next);
  builder_.SetInsertPoint(loop.next);
  Value* following = builder_.CreateNSWAdd(counter, builder_.getInt64(1));
  counter->addIncoming(following, loop.next);
  builder_.CreateCondBr(builder_.CreateICmpNE(following, end), top, loop.done);
  builder_.SetInsertPoint(loop.done);
}

void Emitter::emit_allocate(const Allocate& allocate) {
  const Buffer& buffer = allocate.buffer;
  const size_t depth = frame_.scratch.size();
  const std::optional<int64_t> size = constant_size(buffer);
  const int64_t bytes =
      size && *size <= kMaxStackAllocation ? *size * buffer->dtype.bytes() : kMaxStackBytes;
  Value* storage = nullptr;
  if (buffer->shape.empty()) {
    storage = stack_slot(type_of(buffer->dtype));
  } else if (bytes <= kMaxStackAllocation && frame_.stack_bytes + bytes <= kMaxStackBytes) {
    llvm::AllocaInst* array = stack_slot(stored_type_of(buffer->dtype), *size);
    array->setAlignment(llvm::Align(target_.vector_bits / 8));
    frame_.stack_bytes += bytes;
    storage = array;
  } else {
    storage = call_service(kPushScratch, builder_.getPtrTy(),
                           {emit(buffer->shape[0] * buffer->dtype.bytes())});
    return_unless(builder_.CreateIsNotNull(storage),
                  builder_.getInt32(static_cast<uint32_t>(runtime::kOutOfMemory)));
    frame_.scratch.push_back(storage);
  }
  frame_.values[buffer->data] = storage;
  emit(allocate.body);
  frame_.values.erase(buffer->data);
  release_scratch(depth);
  frame_.scratch.resize(depth);
}

void Emitter::release_scratch(size_t depth) {
  for (size_t i = frame_.scratch.size(); i-- > depth;)
    call_service(kPopScratch, builder_.getVoidTy(), {frame_.scratch[i]});
}

void Emitter::emit_jump(const Jump& jump) {
  if (jump.kind == JumpKind::kThreadReturn)
    fail(ErrorKind::kProgram, "`thread_return` is for GPUs, but the target is a CPU");
  if (jump.kind == JumpKind::kReturn) {
    if (jump.value && !frame_.result_type.is_void()) {
      write_slot(frame_.result, emit(cast(frame_.result_type, jump.value)), frame_.result_type);
    }
    release_scratch(0);
    builder_.CreateRet(builder_.getInt32(0));
  } else {
    TW_ASSERT(!frame_.loops.empty());
    const Loop& loop = frame_.loops.back();
    release_scratch(loop.scratch_depth);
    builder_.CreateBr(jump.kind == JumpKind::kBreak ? loop.done : loop.next);
  }
  builder_.SetInsertPoint(new_block("unreachable"));
}

}  // namespace tilewright::cpu
