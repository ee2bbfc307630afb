#include "tilewright/ir/ops.h"

#include <array>

namespace tilewright {
namespace {

#define TW_OP_INFO(op, name, arity, op_class) OpInfo{Op::op, name, arity, OpClass::op_class},
constexpr std::array kOps{TW_OPS(TW_OP_INFO)};
#undef TW_OP_INFO

constexpr std::array kSpellings{
    "+", "-",  "*",  "/",  "truncmod", "//", "%",  "min", "max", "&",   "|",
    "^", "<<", ">>", "==", "!=",       "<",  "<=", ">",   ">=",  "and", "or"};
static_assert(kSpellings.size() == static_cast<size_t>(BinaryOp::kOr) + 1);

}  // namespace

std::string_view spelling(BinaryOp op) { return kSpellings[static_cast<size_t>(op)]; }

std::span<const OpInfo> all_ops() { return kOps; }

const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }

std::optional<Op> find_op(std::string_view name) {
  for (const OpInfo& entry : kOps) {
    if (entry.name == name) return entry.op;
  }
  return std::nullopt;
}

}  // namespace tilewright
