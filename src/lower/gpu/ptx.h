// PTX instructions, and the other things that only a GPU does, as IR.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright::gpu {

enum class Use : uint8_t { kRead = 1, kWrite = 2, kUpdate = 3 };

/// An operand of an instruction.
struct Operand {
  enum class Kind : char {
    kValue = 'v',      // A scalar or a generic address, in a register of its own size.
    kShared = 's',     // An address, as a 32-bit one in shared memory.
    kRegisters = 'r',  // Elements of a local array, as a list of registers. Narrow ones are packed.
  };
  Operand(Expr value) : expr(std::move(value)) {}
  Operand(Kind of_kind, Expr value) : kind(of_kind), expr(std::move(value)) {}

  Kind kind = Kind::kValue;
  Expr expr;
};

/// The address of `count` elements, starting `offset` elements after `buffer->data`.
Expr pointer(const Buffer& buffer, const Expr& offset, Use use, int64_t count = 1);
Operand shared_address(const Buffer& buffer, const Expr& offset, Use use);
Operand registers(const Buffer& buffer, const Expr& offset, int64_t count, Use use);

/// In `text`, `$0` stands for the first operand, and so on up to `$9`. Each distinct text becomes
/// one small function in the CUDA source, which is called after `name`.
Stmt instruction(std::string name, std::string text, std::vector<Operand> operands = {});
/// The same, for an instruction that leaves a value in `$r`.
Expr instruction(DType result, std::string name, std::string text,
                 std::vector<Operand> operands = {});

/// What either form holds.
struct Instruction {
  std::string name;
  std::string text;
  std::vector<Operand> operands;
};
Instruction as_instruction(const Call& call);
inline constexpr std::string_view kInstruction = "ptx";

Expr intrinsic(DType dtype, std::string_view name, std::vector<Expr> args);
/// The fields of `expr` if it calls that intrinsic, else null.
const Call* as_intrinsic(const Expr& expr, std::string_view name);
/// Waits for every thread of the block.
Stmt barrier();
Stmt warp_barrier();

/// What an instruction calls a type, such as `f16` or `s8`.
std::string ptx_type(DType dtype);

/// Whether every bit of a constant is 0, in every lane.
bool is_cleared(const Expr& value);

/// The widest access, in bytes and at most 16, into which a dense vector access can be divided.
/// `index` is its ramp. It is 0 if the lanes are not neighbours.
int64_t access_width(const Expr& index, DType element, bool base_is_aligned);

}  // namespace tilewright::gpu
