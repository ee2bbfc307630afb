// Every node of the IR.
//
// Nodes are immutable and shared. To edit one, copy its fields, change them and wrap them again:
//
//   For loop = *stmt.as<For>();
//   loop.kind = LoopKind::kParallel;
//   Stmt edited = std::move(loop);
//
// An *index* is a subscript, a loop bound, a block's binding or predicate, a region or a shape. Its
// int32 arithmetic is done in 64 bits (see `widen_index`). All other integer arithmetic wraps.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/ir/handle.h"
#include "tilewright/ir/ops.h"
#include "tilewright/support/dtype.h"
#include "tilewright/support/error.h"

namespace tilewright {

// ---------------------------------------------------------------------------------------- Handles

using ExprTypes =
    TypeList<struct IntImm, struct FloatImm, struct StringImm, struct Variable, struct Cast,
             struct Binary, struct Not, struct Select, struct Load, struct Ramp, struct Broadcast,
             struct Shuffle, struct Call, struct LetExpr, struct Reduce>;

using StmtTypes = TypeList<struct Store, struct Seq, struct For, struct If, struct While,
                           struct Let, struct Allocate, struct Declare, struct Evaluate,
                           struct Assert, struct Attr, struct Jump, struct Block>;

struct ExprHeader {
  mutable std::atomic<uint32_t> references{1};
  DType dtype;
  uint32_t hash = 0;  // Equal for `identical` expressions.
  uint16_t depth = 1;
  uint8_t tag = 0;
  bool reads_memory : 1 = false;  // It holds a load or a call with effects.
  bool has_effects : 1 = false;
  void destroy() const;
};
static_assert(sizeof(ExprHeader) == 16);

struct StmtHeader {
  mutable std::atomic<uint32_t> references{1};
  uint8_t tag = 0;
  void destroy() const;
};

/// What `Expr` and `Stmt` share: a handle to a node of any type in `Types`, or null.
template <class Header, class Types>
class Tree : public Handle<Header> {
 public:
  /// The node's fields if it is a `T`, else null.
  template <class T>
  const T* as() const {
    const Header* header = this->node();
    if (!header || header->tag != Types::template kTag<T>) return nullptr;
    return &static_cast<const Box<Header, T>*>(header)->fields;
  }

  /// Calls the case that takes the node's type. A type with no case fails to compile.
  template <class... Cases>
  decltype(auto) match(Cases... cases) const {
    return Types::dispatch(*this->node(), Overloaded{std::move(cases)...});
  }

 protected:
  using Handle<Header>::Handle;
};

/// The deepest expression that can be built. It keeps every recursive pass within the stack.
inline constexpr int kMaxExprDepth = 2000;

/// An expression. `build.h` makes them with type checks and constant folding; this constructor
/// wraps the fields as they are.
class Expr : public Tree<ExprHeader, ExprTypes> {
 public:
  Expr() = default;
  template <class T>
    requires ExprTypes::kHas<T>
  Expr(DType dtype, T fields);

  DType dtype() const { return node()->dtype; }
  bool reads_memory() const { return node()->reads_memory; }
  bool has_effects() const { return node()->has_effects; }
};

class Stmt : public Tree<StmtHeader, StmtTypes> {
 public:
  Stmt() = default;
  template <class T>
    requires StmtTypes::kHas<T>
  Stmt(T fields);
};

/// A variable. Two are the same only if they are one node: names do not matter.
class Var : public Expr {
 public:
  Var() = default;
  explicit Var(std::string name, DType dtype = kInt32);
  /// The variable that `expr` is, or a null one.
  static Var from(const Expr& expr);

  const std::string& name() const;
  Id id() const;
  friend bool operator==(const Var& a, const Var& b) { return a.is(b); }
};

/// A handle to fields of type `T`, which compares by identity.
template <class T>
class Shared {
 public:
  Shared() = default;
  explicit Shared(T fields) : fields_(std::make_shared<const T>(std::move(fields))) {}

  explicit operator bool() const { return fields_ != nullptr; }
  const T& operator*() const { return *fields_; }
  const T* operator->() const { return fields_.get(); }
  const T* get() const { return fields_.get(); }
  bool is(const Shared& other) const { return fields_ == other.fields_; }
  friend bool operator==(const Shared& a, const Shared& b) { return a.is(b); }

 private:
  std::shared_ptr<const T> fields_;
};

// ---------------------------------------------------------------------------------------- Buffers

/// Data that a higher layer hangs on a node. Traversal, equality and hashing pass over it.
using Opaque = std::shared_ptr<const void>;

/// A shaped view of memory. Buffers with the same `data` share storage.
struct BufferFields {
  Name name;
  DType dtype;
  std::vector<Expr> shape;
  Var data;                   // A handle.
  std::vector<Expr> strides;  // In elements. Empty means compact and row-major.
  Expr elem_offset;           // Null means 0.
  std::string scope = "global";
  int64_t alignment = 64;  // In bytes. A hint: kernels accept any naturally aligned array.
  int64_t offset_factor = 1;
  std::vector<int64_t> axis_separators;
  Opaque producer;  // For a `te` tensor, the operation that computes it.
  TW_FIELDS(name, dtype, shape, data, strides, elem_offset, scope, alignment, offset_factor,
            axis_separators, producer)
};
using Buffer = Shared<BufferFields>;

/// The integers from `min` up to, but not including, `min + extent`.
struct Range {
  Expr min;
  Expr extent;
  TW_FIELDS(min, extent)
};

struct BufferRegion {
  Buffer buffer;
  std::vector<Range> ranges;
  TW_FIELDS(buffer, ranges)
};

/// The value of an annotation: a number, string or other expression, a list or a dictionary.
struct Attribute {
  std::variant<Expr, std::vector<Attribute>, std::map<std::string, Attribute>> value;
  TW_FIELDS(value)
};
using Attributes = std::map<std::string, Attribute>;

enum class IterKind : uint8_t { kSpatial, kReduce, kScan, kOpaque };

/// An axis of a block or a reduction.
struct IterVar {
  Var var;
  Range domain;
  IterKind kind = IterKind::kSpatial;
  Expr binding;  // Its value, in terms of what is outside the block. Null in a `Reduce`.
  TW_FIELDS(var, domain, kind, binding)
};

// ------------------------------------------------------------------------------------ Expressions

/// An integer or a bool. A uint64 holds its bits.
struct IntImm {
  int64_t value;
  TW_FIELDS(value)
};

/// A value that the expression's type represents exactly.
struct FloatImm {
  double value;
  TW_FIELDS(value)
};

struct StringImm {
  std::string value;
  TW_FIELDS(value)
};

struct Variable {
  Name name;
  Id id;
  TW_FIELDS(name, id)
};

/// Integers wrap, floats round to nearest, and floats saturate into integers with NaN giving 0.
struct Cast {
  Expr value;
  TW_FIELDS(value)
};

struct Binary {
  BinaryOp op;
  Expr a;
  Expr b;
  TW_FIELDS(op, a, b)
};

struct Not {
  Expr a;
  TW_FIELDS(a)
};

/// Evaluates both arms, unlike `Op::kIfThenElse`.
struct Select {
  Expr condition;
  Expr true_value;
  Expr false_value;
  TW_FIELDS(condition, true_value, false_value)
};

/// Reads an element, or one for each lane if the last index is a vector.
struct Load {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr predicate;  // May be null. A lane where it is false is not read, and gives 0.
  Span span;
  TW_FIELDS(buffer, indices, predicate, span)
};

/// The vector `base, base + stride, ...`.
struct Ramp {
  Expr base;
  Expr stride;
  TW_FIELDS(base, stride)
};

struct Broadcast {
  Expr value;
  TW_FIELDS(value)
};

/// Picks lanes from the concatenation of `vectors`, which may include scalars.
struct Shuffle {
  std::vector<Expr> vectors;
  std::vector<int64_t> indices;
  TW_FIELDS(vectors, indices)
};

struct Call {
  Op op;
  std::vector<Expr> args;
  std::string name;  // The callee, for the operations that have one.
  Span span;
  TW_FIELDS(op, args, name, span)
};

struct LetExpr {
  Var var;
  Expr value;
  Expr body;
  TW_FIELDS(var, value, body)
};

/// Combines a tuple of running values, `lhs`, with a tuple of new ones, `rhs`.
struct Reducer {
  std::vector<Var> lhs;
  std::vector<Var> rhs;
  std::vector<Expr> result;
  std::vector<Expr> identity;
  TW_FIELDS(lhs, rhs, result, identity)
};

/// A reduction in a `te` formula. `create_prim_func` turns it into a block.
struct Reduce {
  Reducer reducer;
  std::vector<IterVar> axes;
  std::vector<Expr> source;
  std::vector<Expr> init;  // Empty means the reducer's identity.
  Expr condition;          // May be null.
  int64_t value_index = 0;
  TW_FIELDS(reducer, axes, source, init, condition, value_index)
};

// ------------------------------------------------------------------------------------- Statements

/// `value` has the buffer's element type, and as many lanes as the access.
struct Store {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
  Expr predicate;  // May be null. A lane where it is false is not written.
  Span span;
  TW_FIELDS(buffer, indices, value, predicate, span)
};

/// Never directly holds another, nor exactly one statement. The empty one does nothing.
struct Seq {
  std::vector<Stmt> stmts;
  TW_FIELDS(stmts)
};

enum class LoopKind : uint8_t { kSerial, kParallel, kVectorized, kUnrolled, kThreadBinding };

/// Runs `body` for `var = min, min + step, ...` below `min + extent`. `var` identifies the loop.
struct For {
  Var var;
  Expr min;
  Expr extent;
  Stmt body;
  LoopKind kind = LoopKind::kSerial;
  Expr step;           // Positive. Null means 1.
  std::string thread;  // For kThreadBinding, such as "threadIdx.x".
  Attributes annotations;
  Span span;
  TW_FIELDS(var, min, extent, body, kind, step, thread, annotations, span)
};

struct If {
  Expr condition;
  Stmt then_case;
  Stmt else_case;  // May be null.
  TW_FIELDS(condition, then_case, else_case)
};

struct While {
  Expr condition;
  Stmt body;
  TW_FIELDS(condition, body)
};

struct Let {
  Var var;
  Expr value;
  Stmt body;
  TW_FIELDS(var, value, body)
};

/// Gives `buffer` uninitialised storage of its own while `body` runs.
struct Allocate {
  Buffer buffer;
  Stmt body;
  Attributes annotations;
  TW_FIELDS(buffer, body, annotations)
};

/// Introduces `buffer` as a view of storage that exists: its `data` is defined outside.
struct Declare {
  Buffer buffer;
  Stmt body;
  TW_FIELDS(buffer, body)
};

struct Evaluate {
  Expr value;
  TW_FIELDS(value)
};

/// Ends the call with an error unless `condition` holds.
struct Assert {
  Expr condition;
  std::string message;
  Span span;
  TW_FIELDS(condition, message, span)
};

/// A hint about `body`.
struct Attr {
  Expr subject;
  std::string key;
  Expr value;
  Stmt body;
  TW_FIELDS(subject, key, value, body)
};

enum class JumpKind : uint8_t { kReturn, kBreak, kContinue, kThreadReturn };

struct Jump {
  JumpKind kind;
  Expr value;  // What kReturn returns. May be null.
  TW_FIELDS(kind, value)
};

/// Makes `buffer` a view of `source`, and defines the free variables of its shape, strides, offset
/// and data. It may drop leading axes of extent 1.
struct MatchBuffer {
  Buffer buffer;
  BufferRegion source;
  TW_FIELDS(buffer, source)
};

/// The unit of scheduling: a computation over named axes, apart from the loops that drive it.
struct Block {
  Name name;
  Id id = fresh_id();  // Kept through edits, so that a schedule's handles stay valid.
  std::vector<IterVar> iters;
  Expr predicate;  // May be null. In terms of what is outside; where false, the block is skipped.
  std::vector<Buffer> allocations;
  std::vector<MatchBuffer> matches;
  std::vector<BufferRegion> reads;
  std::vector<BufferRegion> writes;
  Attributes annotations;
  Stmt init;  // May be null. Runs before `body` where every reduction axis is at its minimum.
  Stmt body;
  Span span;
  TW_FIELDS(name, id, iters, predicate, allocations, matches, reads, writes, annotations, init,
            body, span)
};

// -------------------------------------------------------------------------------------- Functions

/// An array if it has a `buffer`, else a scalar or a raw handle. The free variables in the buffers'
/// shapes, strides and offsets are the function's *symbols*, which each call binds.
struct Param {
  Var var;
  Buffer buffer;
  TW_FIELDS(var, buffer)
};

struct FunctionFields {
  Name name;
  std::vector<Param> params;
  DType result = kVoid;
  Attributes attributes;  // A function without "global_symbol" is private to its module.
  Stmt body;              // If it has blocks, then a block named "root" with no axes.
  Span span;
  TW_FIELDS(name, params, result, attributes, body, span)
};
using PrimFunc = Shared<FunctionFields>;

struct Module {
  std::map<std::string, PrimFunc> functions;
  Attributes attributes;
  TW_FIELDS(functions, attributes)
};

inline const std::string& Var::name() const { return as<Variable>()->name; }
inline Id Var::id() const { return as<Variable>()->id; }

}  // namespace tilewright

template <>
struct std::hash<tilewright::Var> {
  size_t operator()(const tilewright::Var& var) const { return var ? var.node()->hash : 0; }
};

template <class T>
struct std::hash<tilewright::Shared<T>> {
  size_t operator()(const tilewright::Shared<T>& shared) const {
    return std::hash<const T*>{}(shared.get());
  }
};
