// The interpreter's core. It turns a function into closures once, and then runs those.
//
// A vector is evaluated one lane at a time, so every closure yields a scalar. What a value is, and
// what it means to read or write one, is left to a *domain*: `interpret.cc` has the plain one, and
// `estimate.cc` one that follows rounding errors. A domain `D` provides:
//
//   D::Value            an aggregate whose first member is `Scalar scalar`
//   D::Memory           what it keeps for each allocation, with `reset(dtype, bytes)`
//   of, convert, apply  a constant, a cast and an operation
//   select, chosen      a selection, and a value that was reached because a condition held
//   opaque              the result of something that the domain cannot see into
//   decide              the integer by which a value steers a branch or an index
//   read, write         an access to an allocation
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "tilewright/ir/build.h"
#include "tilewright/ir/interpret.h"
#include "tilewright/ir/scalar.h"

namespace tilewright::machine {

/// How a statement ended.
enum class Flow : uint8_t { kNext, kBreak, kContinue, kReturn, kThreadReturn };
using Action = std::function<Flow()>;

inline std::byte* as_address(Scalar value) { return reinterpret_cast<std::byte*>(value.i); }
inline Scalar as_scalar(const void* address) { return {.i = reinterpret_cast<int64_t>(address)}; }

/// One allocation or argument.
template <class D>
struct Storage {
  runtime::AddressRange range;
  typename D::Memory memory;
};

/// Where a buffer's elements are at the moment.
template <class D>
struct View {
  struct Axis {
    int64_t extent = 0;
    int64_t stride = 0;  // In bytes.
  };
  std::byte* first = nullptr;
  std::vector<Axis> axes;
  Storage<D>* storage = nullptr;
};

template <class D>
class Frame;

/// What the functions of one run share.
template <class D>
struct Machine {
  Machine(const Module& program, Poll on_poll) : module(program), poll(std::move(on_poll)) {}

  /// Counts a step of a loop.
  void tick() {
    if (++steps % 65536 == 0 && poll) poll();
  }

  /// The frames of a function that is called: one for each depth to which it has recursed.
  struct Callee {
    std::deque<std::pair<std::unique_ptr<Frame<D>>, Action>> frames;
    size_t depth = 0;
  };

  D domain;
  const Module& module;
  Poll poll;
  uint64_t steps = 0;
  typename D::Value result{};
  std::vector<Storage<D>*> live;
  Storage<D> unknown{{0, ~uintptr_t{0}}};  // For pointers that came from elsewhere.
  std::unordered_map<std::string, Callee> callees;
};

/// The variables and buffers of one function, and the translation of its code.
template <class D>
class Frame {
 public:
  using Value = typename D::Value;
  using Node = std::function<Value()>;

  /// `constant + scale * variable + ...`, with closures for what is not linear.
  struct Index {
    int64_t operator()() const;

    uint64_t constant = 0;
    std::vector<std::pair<const Value*, uint64_t>> variables;
    std::vector<std::pair<std::function<int64_t()>, uint64_t>> others;
  };

  explicit Frame(Machine<D>& machine) : machine_(machine) {}

  /// Binds the parameters and symbols of the function that was called from outside.
  void enter(const PrimFunc& func, const runtime::Slot* slots);
  Action action(const Stmt& stmt);
  Index index(const Expr& expr, int lane = 0);
  /// A variable's lanes.
  Value* slot(const Var& var);
  View<D>& view(const Buffer& buffer);
  /// Lays a buffer out from the address in its `data`, in storage that is left to the caller.
  std::function<void()> placement(const Buffer& buffer);
  /// The addresses that a buffer covers, once it is placed.
  runtime::AddressRange range_of(const Buffer& buffer);

 private:
  struct Access;
  struct Allocation;

  // In expressions.h.
  Node node(const Expr& expr, int lane);
  std::vector<Node> lanes_of(const Expr& expr);
  void add_term(Index& index, const Expr& expr, int lane, uint64_t scale);
  Access access(const Buffer& buffer, const std::vector<Expr>& indices, int lane, const Span& span);
  Node binary_node(const Binary& binary, int lane);
  Node load_node(const Load& load, int lane);
  Node call_node(const Call& call, DType dtype, int lane);
  Node reinterpret_node(const Expr& value, DType dtype, int lane);
  Node extern_node(const Call& call, DType dtype, int lane);
  std::function<void()> assignment(const Var& var, const Expr& value);

  // In statements.h.
  Node function_node(const Call& call);
  Action function_action(const PrimFunc& func);
  Action store_action(const Store& store);
  Action loop_action(const For& loop);
  Action block_action(const Block& block);
  Action allocation(const Buffer& buffer, Action body);
  std::function<void()> declaration(const Buffer& buffer);
  std::function<void()> matching(const MatchBuffer& match, const Span& span,
                                 std::vector<Var>& defined);

  Machine<D>& machine_;
  std::deque<std::vector<Value>> values_;
  std::unordered_map<Var, Value*> slots_;
  std::unordered_map<Buffer, View<D>> views_;
  std::deque<Storage<D>> arguments_;
};

}  // namespace tilewright::machine
