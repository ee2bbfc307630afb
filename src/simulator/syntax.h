// The text of a PTX module, as declarations and statements.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tilewright/simulator/numbers.h"

namespace tilewright::simulator {

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter, kRegister };

struct Operand {
  enum Kind : uint8_t {
    kName,     // `name` plus `bits`.
    kBits,     // An integer, or a float written in hexadecimal.
    kDecimal,  // `bits` holds a double.
    kList,     // `{a, b}`, `(a, b)` or `a|b`.
    kAddress,  // `[a, b]`.
  };
  Kind kind = kBits;
  bool negated = false;
  std::string_view name;
  uint64_t bits = 0;
  std::vector<Operand> parts;
};

struct Variable {
  std::string_view name;
  Space space = Space::kRegister;
  Type type;
  int64_t alignment = 1;
  int64_t bytes = 0;      // Zero for dynamic shared memory.
  bool numbered = false;  // `%r<8>` declares `%r0` to `%r7`.
  std::vector<Operand> values;
};

struct Statement {
  enum Kind : uint8_t { kInstruction, kLabel, kVariable, kOpen, kClose };
  Kind kind = kInstruction;
  uint32_t line = 0;
  /// The opcode with its modifiers, or the label.
  std::string_view name;
  std::optional<Operand> guard;
  /// Those of a label are its `.branchtargets`.
  std::vector<Operand> operands;
  Variable variable;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results, parameters;
  std::vector<uint32_t> most_threads, required_threads, cluster;
  std::vector<Statement> body;
};

/// It points into the text.
struct Syntax {
  std::vector<Variable> variables;
  std::vector<Function> functions;
};

Syntax parse_ptx(std::string_view text);

/// Splits "ld.global.f32" into its words.
std::vector<std::string_view> split_opcode(std::string_view opcode);

}  // namespace tilewright::simulator
