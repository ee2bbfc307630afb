// Writes lowered kernels as CUDA C++. The members are defined in the files that the comments name.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "tilewright/arith/sum.h"
#include "tilewright/codegen/cuda.h"
#include "tilewright/codegen/cuda/prelude.h"

namespace tilewright::cuda {

/// How tightly C++ binds an expression's outermost operator.
enum class Binding : uint8_t { kChoice, kOr, kAnd, kBits, kCompare, kAdd, kMul, kUnary, kAtom };

/// A scalar expression. A vector is written as its element at the lane `tw_i`.
struct Code {
  std::string text;
  Binding binding = Binding::kAtom;
  arith::Interval range;  // Of an integer.
  /// The type that C++ gives it. An int64 whose range allows it is an int32, which a GPU computes
  /// with half the instructions. For a pointer, what it points to.
  DType type;

  /// The text, as an operand that must bind at least so tightly.
  std::string operand(Binding least) const { return binding < least ? "(" + text + ")" : text; }
};

class Emitter {
 public:
  explicit Emitter(const Lowered& lowered) : lowered_(lowered) {}

  runtime::DeviceCode emit_program();

 private:
  // functions.cc
  std::string emit_kernel(const GpuKernel& kernel, const std::string& name);
  std::string emit_function(const PrimFunc& func, const std::string& heading);
  std::string heading_of(const PrimFunc& func, const std::string& name);
  void begin(const Stmt& body);
  std::string parameter(const Var& var, bool is_exclusive);
  Code call_function(const Call& call, DType dtype);

  // statements.cc
  void emit(const Stmt& stmt);
  void emit_loop(const For& loop);
  void emit_branch(const If& branch);
  void emit_allocate(const Allocate& allocate);
  void define(const Var& var, const Expr& value);
  void line(const std::string& text);
  /// Writes `heading {`, what `body` writes, and `}`.
  void braces(const std::string& heading, FunctionRef<void()> body);
  /// A name for a new variable, which lasts until the enclosing braces close.
  std::string local_name(std::string_view wanted);

  // memory.cc
  Code pointer_to(const Var& data, DType element);
  Code element_of(const Buffer& buffer, const Expr& index);
  Code address_of(const Var& data, DType element, const Expr& offset);
  /// Whether `value` is a load of whole words and `padding` the zeros that it gives when skipped.
  bool is_padded_load(const Expr& value, const Expr& padding);
  Code emit_load(const Expr& expr, const Load& load);
  void emit_store(const Store& store);
  /// The word in which a dense access can be made, or nothing if it must go lane by lane.
  std::string word_for(const Buffer& buffer, const Expr& index);
  /// Evaluates a vector into a variable, and returns its name.
  std::string hold(const Expr& vector, std::string_view name);
  /// Declares a constant ahead of the statement that is being written.
  std::string hoist(std::string_view name, const std::string& type, const std::string& value);
  void for_each_lane(int lanes, const std::string& statement);
  static Code lane_of(const std::string& vector, DType dtype);

  // expressions.cc
  Code emit(const Expr& expr);
  Code index(const Expr& expr);
  /// The same, with exactly the expression's own type.
  Code exact(const Expr& expr) { return as_type(emit(expr), expr.dtype().element()); }
  Code as_type(Code code, DType dtype);
  /// Emits an operand that is evaluated only where `condition` holds.
  Code lazily(const Expr& condition, const Code& holds, const Expr& expr);
  std::string type_of(DType dtype);
  Code emit_constant(const Expr& expr);
  Code emit_cast(const Expr& value, DType to);
  /// Whether an expression may be evaluated where the program does not ask for it.
  bool is_harmless(const Expr& expr);
  Code emit_binary(const Binary& node, DType dtype);
  Code float_binary(BinaryOp op, const Code& a, const Code& b, DType dtype);
  Code integer_binary(BinaryOp op, const Code& a, const Code& b, DType dtype);
  Code arithmetic(BinaryOp op, const Code& a, const Code& b, DType dtype);
  Code choice(const Code& condition, const Code& a, const Code& b, DType dtype);
  Code emit_shuffle(const Shuffle& node, DType dtype);
  static Code apply(const std::string& function, const std::vector<Code>& args, DType dtype);

  // calls.cc
  Code emit_call(const Call& call, DType dtype);
  Code emit_maths(const Call& call, DType dtype);
  Code emit_bits(const Call& call, DType dtype);
  Code emit_reinterpret(const Expr& value, DType dtype);
  Code call_extern(const Call& call, DType dtype);
  Code emit_intrinsic(const Call& call, DType dtype);
  Code emit_instruction(const Call& call, DType dtype);

  const Lowered& lowered_;
  Prelude prelude_;
  Names names_;
  std::unordered_map<std::string, std::string> functions_;

  // The function that is being written.
  std::string text_;
  std::vector<std::vector<std::string>> scopes_;  // The names in each open pair of braces.
  std::unordered_map<Var, Code> values_;
  std::unordered_map<Var, DType> pointees_;
  VarSet written_;
  VarSet aligned_;
  VarSet constants_;  // The global memory that nothing writes while the kernel runs.
  VarSet counters_;   // The variables of loops that are not unrolled, and what depends on them.
  DType result_;
  Code condition_;  // Under which the expression that is being written is evaluated, if any.
  bool has_short_maths_ = false;
  bool in_index_ = false;
};

}  // namespace tilewright::cuda
