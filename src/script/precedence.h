// How tightly Python's operators bind, for the parser and the printer.
#pragma once

#include <cstdint>
#include <string_view>

namespace tilewright::script {

enum class Precedence : uint8_t {
  kNone,
  kConditional,
  kOr,
  kAnd,
  kNot,
  kComparison,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kUnary,
  kPower,
};

constexpr Precedence tighter(Precedence level) {
  return static_cast<Precedence>(static_cast<int>(level) + 1);
}

/// Of a token that follows an operand. kNone if it is not an operator.
constexpr Precedence precedence(std::string_view op) {
  using enum Precedence;
  if (op == "+" || op == "-") return kSum;
  if (op == "*" || op == "/" || op == "//" || op == "%") return kProduct;
  if (op == "<" || op == "<=" || op == ">" || op == ">=" || op == "==" || op == "!=" ||
      op == "in" || op == "is" || op == "not") {
    return kComparison;
  }
  if (op == "<<" || op == ">>") return kShift;
  if (op == "&") return kBitAnd;
  if (op == "^") return kBitXor;
  if (op == "|") return kBitOr;
  if (op == "**") return kPower;
  if (op == "and") return kAnd;
  if (op == "or") return kOr;
  return op == "if" ? kConditional : kNone;
}

}  // namespace tilewright::script
