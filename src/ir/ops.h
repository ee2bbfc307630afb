// The operators and built-in functions of the language.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tilewright {

/// Both operands have one type. Integers wrap, and integer division by zero gives 0.
enum class BinaryOp : uint8_t {
  kAdd,
  kSub,
  kMul,
  kDiv,  // True division of floats; integers round towards zero.
  kMod,  // The remainder of kDiv, with the dividend's sign.
  kFloorDiv,
  kFloorMod,
  kMin,  // kMin and kMax propagate NaN, and order -0 below +0.
  kMax,
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,  // A count that is negative or past the width shifts every bit out.
  kShiftRight,
  kEq,  // From here on the result is a bool.
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,
  kAnd,  // kAnd and kOr evaluate their right operand only where it matters.
  kOr,
};

constexpr bool is_comparison(BinaryOp op) { return op >= BinaryOp::kEq && op <= BinaryOp::kGe; }
constexpr bool is_logical(BinaryOp op) { return op >= BinaryOp::kAnd; }
/// How the operator is written: "+", "//", "min", "and".
std::string_view spelling(BinaryOp op);

enum class OpClass : uint8_t {
  kMaths,    // Floats of one type in, the same type out, lane by lane.
  kTest,     // A float in, a bool out.
  kBits,     // An integer in, the same type out.
  kSpecial,  // Pure, with typing rules of its own.
  kEffect,   // May read or write memory, or leave the normal flow of control.
};

// X(enumerator, name in scripts, argument count or -1 for any, class)
#define TW_OPS(X)                                                                            \
  X(kExp, "exp", 1, kMaths)                                                                  \
  X(kExp2, "exp2", 1, kMaths)                                                                \
  X(kExp10, "exp10", 1, kMaths)                                                              \
  X(kLog, "log", 1, kMaths)                                                                  \
  X(kLog2, "log2", 1, kMaths)                                                                \
  X(kLog10, "log10", 1, kMaths)                                                              \
  X(kLog1p, "log1p", 1, kMaths)                                                              \
  X(kSqrt, "sqrt", 1, kMaths)                                                                \
  X(kRsqrt, "rsqrt", 1, kMaths)                                                              \
  X(kSigmoid, "sigmoid", 1, kMaths)                                                          \
  X(kErf, "erf", 1, kMaths)                                                                  \
  X(kSin, "sin", 1, kMaths)                                                                  \
  X(kCos, "cos", 1, kMaths)                                                                  \
  X(kTan, "tan", 1, kMaths)                                                                  \
  X(kAsin, "asin", 1, kMaths)                                                                \
  X(kAcos, "acos", 1, kMaths)                                                                \
  X(kAtan, "atan", 1, kMaths)                                                                \
  X(kSinh, "sinh", 1, kMaths)                                                                \
  X(kCosh, "cosh", 1, kMaths)                                                                \
  X(kTanh, "tanh", 1, kMaths)                                                                \
  X(kAsinh, "asinh", 1, kMaths)                                                              \
  X(kAcosh, "acosh", 1, kMaths)                                                              \
  X(kAtanh, "atanh", 1, kMaths)                                                              \
  X(kAbs, "fabs", 1, kMaths)                                                                 \
  X(kFloor, "floor", 1, kMaths)                                                              \
  X(kCeil, "ceil", 1, kMaths)                                                                \
  X(kTrunc, "trunc", 1, kMaths)                                                              \
  X(kRound, "round", 1, kMaths)                                                              \
  X(kNearbyint, "nearbyint", 1, kMaths)                                                      \
  X(kPow, "pow", 2, kMaths)                                                                  \
  X(kFmod, "fmod", 2, kMaths)                                                                \
  X(kAtan2, "atan2", 2, kMaths)                                                              \
  X(kHypot, "hypot", 2, kMaths)                                                              \
  X(kCopysign, "copysign", 2, kMaths)                                                        \
  X(kNextafter, "nextafter", 2, kMaths)                                                      \
  X(kFma, "fma", 3, kMaths)                                                                  \
  X(kIsNan, "isnan", 1, kTest)                                                               \
  X(kIsInf, "isinf", 1, kTest)                                                               \
  X(kIsFinite, "isfinite", 1, kTest)                                                         \
  X(kBitNot, "bitwise_not", 1, kBits)                                                        \
  X(kPopcount, "popcount", 1, kBits)                                                         \
  X(kClz, "clz", 1, kBits)                                                                   \
  /* (condition, then, else): the arm that is not taken is not evaluated. */                 \
  X(kIfThenElse, "if_then_else", 3, kSpecial)                                                \
  /* (value): the same bits as the call's type. */                                           \
  X(kReinterpret, "reinterpret", 1, kSpecial)                                                \
  /* (value): a hint, equal to its argument. */                                              \
  X(kLikely, "likely", 1, kSpecial)                                                          \
  /* (load): the address of the element, which is not read. */                               \
  X(kAddressOf, "address_of", 1, kSpecial)                                                   \
  /* (a zero of the element type, data, offset, extent, mask of 1 read and 2 write). */      \
  X(kAccessPtr, "tvm_access_ptr", 5, kSpecial)                                               \
  /* (): any value of the call's type. */                                                    \
  X(kUndef, "undef", 0, kSpecial)                                                            \
  /* (condition): the user's promise that it holds. */                                       \
  X(kAssume, "assume", 1, kEffect)                                                           \
  /* These call the C function, LLVM intrinsic or function of the module in `Call::name`. */ \
  X(kExtern, "call_extern", -1, kEffect)                                                     \
  X(kPureExtern, "call_pure_extern", -1, kSpecial)                                           \
  X(kLlvm, "call_llvm_intrin", -1, kEffect)                                                  \
  X(kPureLlvm, "call_llvm_pure_intrin", -1, kSpecial)                                        \
  X(kFunction, "call_function", -1, kEffect)                                                 \
  /* A device's own operation, such as `tvm_mma_sync`, named in `Call::name`. */             \
  X(kIntrinsic, "call_intrin", -1, kEffect)

enum class Op : uint8_t {
#define TW_OP_ENUMERATOR(op, name, arity, op_class) op,
  TW_OPS(TW_OP_ENUMERATOR)
#undef TW_OP_ENUMERATOR
};

struct OpInfo {
  Op op;
  std::string_view name;
  int arity;
  OpClass op_class;
};

std::span<const OpInfo> all_ops();
const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);

}  // namespace tilewright
