// Translates lowered functions to LLVM IR. The members are defined in the files that the comments
// name.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include <llvm/IR/IRBuilder.h>

#include "tilewright/codegen/target.h"
#include "tilewright/ir/visit.h"
#include "tilewright/lower/lower.h"

namespace tilewright::cpu {

/// A bool is an i1, and a byte in memory. A 16-bit float is held as its bits, and is widened to
/// float32 for each operation.
class Emitter {
 public:
  Emitter(llvm::Module& module, const Lowered& lowered, const Target& target);

  /// Fills the module, and returns the assertions' messages.
  std::vector<std::string> emit_program();

 private:
  using Value = llvm::Value;

  struct Loop {
    llvm::BasicBlock* next;
    llvm::BasicBlock* done;
    size_t scratch_depth;
    Var var;  // Null unless it is a serial `for`.
  };

  /// The function that is being written.
  struct Frame {
    llvm::Function* function = nullptr;
    Value* services = nullptr;
    Value* result = nullptr;  // Its slot.
    DType result_type;
    std::unordered_map<Var, Value*> values;
    std::unordered_map<Value*, Value*> masks;  // Constants, as `in_mask_register` gives them.
    VarSet read_only;
    std::vector<Loop> loops;
    std::vector<Value*> scratch;
    int64_t stack_bytes = 0;
    bool is_task = false;
  };

  // functions.cc
  llvm::Function* declare(const std::string& name, llvm::FunctionType* type, bool is_exported);
  void begin(llvm::Function* function, Value* services);
  llvm::Function* emit_function(const std::string& symbol, const std::string& name,
                                const Stmt& body, bool is_exported);
  void emit_parallel(const For& loop);
  Value* emit_function_call(const Call& call, DType dtype);
  Value* emit_device_request(const Call& call);
  Value* read_slot(Value* slot, DType dtype);
  void write_slot(Value* slot, Value* value, DType dtype);
  llvm::AllocaInst* stack_slot(llvm::Type* type, int64_t count = 1);
  Value* call_service(int position, llvm::Type* result, llvm::ArrayRef<Value*> args);
  void return_unless(Value* condition, Value* status);

  // statements.cc
  void emit(const Stmt& stmt);
  void emit_loop(Value* begin, Value* end, llvm::function_ref<void(Value*)> body);
  void emit_allocate(const Allocate& allocate);
  void emit_jump(const Jump& jump);
  void release_scratch(size_t depth);
  llvm::BasicBlock* new_block(const char* name);

  // memory.cc
  Value* emit_load(const Load& load, DType dtype);
  void emit_store(const Store& store);
  Value* address(const Buffer& buffer, const Expr& index);
  Value* emit_mask(const Expr& predicate);
  Value* in_mask_register(Value* mask);
  Value* divert_lanes(Value* pointers, Value* mask);
  Value* load_lanes(const Buffer& buffer, const Expr& index, Value* mask, DType dtype);
  Value* load_plain(const Buffer& buffer, Value* pointer, llvm::Type* type);

  // expressions.cc
  Value* emit(const Expr& expr);
  llvm::Type* type_of(DType dtype);
  llvm::Type* stored_type_of(DType dtype);
  Value* choose(Value* condition, llvm::function_ref<Value*()> if_true,
                llvm::function_ref<Value*()> if_false);
  Value* emit_binary(const Binary& node);
  Value* float_binary(BinaryOp op, Value* a, Value* b, DType dtype);
  Value* integer_binary(BinaryOp op, Value* a, Value* b, bool is_signed);
  Value* divide(BinaryOp op, Value* a, Value* b, bool is_signed);
  Value* emit_shuffle(const Shuffle& node);

  // convert.cc
  Value* convert(Value* value, DType from, DType to);
  Value* widen(Value* value, DType dtype);
  Value* narrow(Value* value, DType dtype);

  // calls.cc
  Value* emit_call(const Call& call, DType dtype);
  Value* emit_maths(Op op, llvm::ArrayRef<Value*> args);
  Value* call_libm(std::string_view name, llvm::ArrayRef<Value*> args);
  Value* next_after_half(Value* from, Value* to, DType dtype);
  Value* call_llvm(const Call& call, DType dtype);
  Value* emit_dot_product(const Call& call, DType dtype);

  llvm::Module& module_;
  const Lowered& lowered_;
  const Target& target_;
  llvm::IRBuilder<> builder_;
  Frame frame_;
  std::unordered_map<std::string, llvm::Function*> callees_;
  std::vector<std::string> messages_;
};

}  // namespace tilewright::cpu
