// What the families of instructions use to turn a statement into code.
#pragma once

#include <initializer_list>

#include "tilewright/simulator/code.h"

namespace tilewright::simulator {

class Inliner;

/// One statement. A family takes each modifier that it understands, and any other is an error.
class Decoder {
 public:
  Decoder(Inliner& inliner, const Statement& statement);

  std::string_view name() const { return name_; }
  bool take(std::string_view modifier);
  /// The position among `choices` of the one that is there, or -1.
  int take_one(std::initializer_list<std::string_view> choices);
  /// Takes every modifier that starts with one of `prefixes`.
  void ignore(std::initializer_list<std::string_view> prefixes);
  /// The first modifier that starts with `prefix`, which must be there.
  std::string_view take_starting(std::string_view prefix);
  std::optional<Type> peek_type() const;
  Type take_type();
  Space take_space();
  /// Takes `.rn`, `.ftz`, `.sat` and their like into `next`.
  void take_rounding();
  void require(bool supported) const;
  void finish() const { require(modifiers_.empty()); }

  size_t operands() const { return statement_.operands.size(); }
  const Operand& operand(size_t index) const;
  Slot value(const Operand& operand);
  Slot value(size_t index) { return value(operand(index)); }
  /// The members of a list, or the one operand.
  Slots values(const Operand& operand);
  Slots values(size_t index) { return values(operand(index)); }
  /// All operands from `first` on.
  Slots values_from(size_t first);
  bool is_predicate(size_t index) const;
  int immediate(size_t index) const;
  /// The register of an address. Its constant goes to `next.offsets[position]`.
  Slot address(size_t index, int position = 0);
  /// Whether an address is that of a function's parameter, which lives in local memory here.
  bool is_call_parameter(size_t index) const;

  Slot constant(uint64_t bits);
  Slot temporary();
  Slot carry();
  /// Notes that the kernel writes pieces of this size.
  void stores(Space space, int bytes);

  /// Appends a copy of `next`.
  void emit(Handler handler, Slots results, const Slots& sources);
  /// The first operand is the result, and the other `arity` are read.
  void emit_simple(Handler handler, size_t arity);

  Instruction next;

 private:
  Inliner& inliner_;
  const Statement& statement_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
};

// Each returns whether the statement was one of its family.
bool decode_move(Decoder& decoder);
bool decode_integer(Decoder& decoder);
bool decode_floating(Decoder& decoder);
bool decode_access(Decoder& decoder);
bool decode_collective(Decoder& decoder);
bool decode_barrier(Decoder& decoder);
bool decode_copy(Decoder& decoder);
bool decode_matrix(Decoder& decoder);

void run_add(Warp& warp, const Instruction& instruction, Lanes lanes);
void run_equal(Warp& warp, const Instruction& instruction, Lanes lanes);
void run_device_fence(Warp& warp, const Instruction& instruction, Lanes lanes);
/// Reports a failed `assert`. It reads the local addresses of the message, the file and the line.
void run_assertion(Warp& warp, const Instruction& instruction, Lanes lanes);

/// The operation of an atomic or a reduction, as the `mode` that `combine` reads.
int take_combination(Decoder& decoder);
/// Only compare-and-swap reads `b`.
uint64_t combine(const Instruction& instruction, uint64_t old, uint64_t a, uint64_t b);

/// Gives the registers that live within one basic block the same few slots, which then stay cached.
void share_registers(Kernel& kernel);

}  // namespace tilewright::simulator
