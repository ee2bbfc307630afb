// What a function takes, and the one routine that checks a call against it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tilewright/runtime/abi.h"
#include "tilewright/runtime/array.h"

namespace tilewright::runtime {

/// An integer expression over a signature's symbols, in postfix order.
struct Formula {
  enum class Op : uint8_t {
    kConstant,
    kSymbol,
    kAdd,
    kSub,
    kMul,
    kDiv,
    kMod,
    kFloorDiv,
    kFloorMod,
    kMin,
    kMax,
  };
  struct Step {
    Op op = Op::kConstant;
    int64_t value = 0;  // The constant, or the symbol's position.
  };
  std::vector<Step> steps;  // None means 0.

  /// A result that does not fit in 64 bits is the least int64, which is no extent or stride.
  int64_t evaluate(const Slot* symbols) const;
  bool mentions(int64_t symbol) const;
};

/// A variable in a shape, a stride or an offset. Each call binds it.
struct Symbol {
  std::string name;
  int64_t limit = 0;  // The greatest magnitude that it may have.
};

struct Parameter {
  std::string name;
  DType dtype;  // Of the scalar, or of the array's elements.
  bool is_array = false;
  bool is_written = false;
  bool is_constant = false;  // Bound when the kernel is made, and left out of calls.
  int symbol = -1;           // For a scalar that is also a symbol, the symbol's position.
  std::vector<Formula> shape;
  std::vector<Formula> strides;  // In elements. Empty means compact and row-major.
  Formula offset;                // The slot points this many elements before the first one.
  bool is_overwritten = false;   // Every element surely is, and its old value is never read.
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Symbol> symbols;
  DType result = kVoid;

  /// How many slots the parameters and the symbols take.
  size_t slot_count() const { return parameters.size() + symbols.size(); }
  /// How many arguments a call has without its outputs, which are the arrays that are written.
  size_t input_count() const;
  /// Such as "out B: float32[n, 4]".
  std::string text(const Parameter& parameter) const;
  /// Such as "scale(A: float32[n, 4], by: float32, out B: float32[n, 4])", without the constants.
  std::string text() const;
  std::string text(const Formula& formula) const;
};

/// Checks a call, and fills the first `signature.slot_count()` slots. `constants` are for the
/// parameters that are bound, and `arguments` for the others, both in order. Their arrays must
/// be on `device`. A kArgument error names the argument that is wrong.
///
/// An array of rank 0 may stand for a scalar, and an array of scalars for one of vectors, with the
/// lanes as its last axis. A symbol that no argument determines, such as an offset or the stride of
/// an axis of extent 1, is 0.
void bind_arguments(const Signature& signature, std::span<const Argument> arguments, Slot* slots,
                    std::span<const Array> constants = {}, DLDevice device = kHost);

/// The outputs' layouts for a call that has all its other arguments, which may be on any device.
std::vector<Layout> output_layouts(const Signature& signature, std::span<const Argument> inputs,
                                   std::span<const Array> constants);
/// A compact array that is written.
Parameter output_parameter(std::string name, const Layout& layout);

/// The arrays for the signature's constants, in order, once they are checked against it.
std::vector<Array> ordered_constants(const Signature& signature, const NamedArrays& constants);

/// Values for the symbols that suit some arguments, with `otherwise` for any that they leave open.
std::vector<Slot> infer_symbols(const Signature& signature, const NamedArrays& arrays,
                                int64_t otherwise);

}  // namespace tilewright::runtime
