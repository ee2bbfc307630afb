#include "tilewright/ir/interpret.h"

#include <bit>

#include "tilewright/ir/interface.h"
#include "tilewright/ir/machine/statements.h"

namespace tilewright {
namespace {

/// Values as the program computes them.
struct Plain {
  struct Value {
    Scalar scalar;
  };
  struct Memory {
    void reset(DType /*dtype*/, int64_t /*bytes*/) {}
  };
  using Storage = machine::Storage<Plain>;

  static Value of(Scalar scalar, DType /*dtype*/) { return {scalar}; }
  static Value convert(Value value, DType from, DType to) {
    return {tilewright::convert(value.scalar, from, to)};
  }
  static Value apply(BinaryOp op, DType dtype, Value a, Value b) {
    return {tilewright::apply(op, dtype, a.scalar, b.scalar)};
  }
  static Value apply(Op op, DType dtype, std::span<const Value> args) {
    std::array<Scalar, 3> scalars{};
    std::ranges::transform(args, scalars.begin(), &Value::scalar);
    return {tilewright::apply(op, dtype, std::span(scalars).first(args.size()))};
  }
  static Value select(Value condition, Value a, Value b, DType /*dtype*/) {
    return condition.scalar.i != 0 ? a : b;
  }
  static Value chosen(Value /*condition*/, Value value) { return value; }
  static Value opaque(Scalar result, DType /*dtype*/, std::span<const Value> /*args*/) {
    return {result};
  }
  static int64_t decide(Value value) { return value.scalar.i; }
  static Value read(Storage& /*storage*/, const std::byte* address, DType dtype) {
    return {read_scalar(address, dtype)};
  }
  static void write(Storage& /*storage*/, std::byte* address, DType dtype, Value value) {
    write_scalar(address, dtype, value.scalar);
  }
};

}  // namespace

runtime::Slot interpret(const Module& module, const std::string& entry,
                        std::span<const runtime::Argument> arguments, const Poll& poll) {
  const auto found = module.functions.find(entry);
  if (found == module.functions.end()) {
    fail(ErrorKind::kArgument, "the module has no function `{}`", entry);
  }
  const PrimFunc& func = found->second;
  const runtime::Signature signature = signature_of(func);
  std::vector<runtime::Slot> slots(signature.slot_count());
  runtime::bind_arguments(signature, arguments, slots.data());

  machine::Machine<Plain> machine(module, poll);
  machine::Frame<Plain> frame(machine);
  frame.enter(func, slots.data());
  frame.action(func->body)();
  return std::bit_cast<runtime::Slot>(machine.result.scalar);
}

runtime::Slot interpret(const PrimFunc& func, std::span<const runtime::Argument> arguments) {
  return interpret(module_of(func), "main", arguments);
}

}  // namespace tilewright
