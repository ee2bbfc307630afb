// Errors that wait until compile time, because a program may be parsed only to be scheduled.
#include <algorithm>

#include "tilewright/arith/accesses.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/lower.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

using arith::Access;
using arith::Analyzer;

/// The corner of the access's loops towards which `index` rises, or falls.
VarMap corner(Analyzer& analyzer, const Access& access, const Expr& index, bool rising) {
  VarMap point;
  for (const auto& [var, range] : access.loops) {
    const Expr last = range.min + range.extent - 1;
    const bool rises = analyzer.proves(
        ge(substitute(index, {{var, last}}), substitute(index, {{var, range.min}})));
    point[var] = substitute(rises == rising ? last : range.min, point);
  }
  return point;
}

/// Whether the access happens at `point`, in any call that gets as far as its loops.
bool reaches(Analyzer& analyzer, const Access& access, const VarMap& point) {
  const auto holds = [&](const Expr& condition) {
    return analyzer.proves(substitute(condition, point));
  };
  return std::ranges::all_of(access.guards, holds) &&
         std::ranges::all_of(access.loops, [&](const arith::Iterator& loop) {
           return holds(ge(loop.var, loop.range.min)) &&
                  holds(lt(loop.var, loop.range.min + loop.range.extent));
         });
}

/// Refuses a temporary whose size in bytes would overflow.
void check_size(const Buffer& buffer, const Span& span) {
  auto bytes = static_cast<double>(buffer->dtype.bytes());
  for (const Expr& extent : buffer->shape) bytes *= static_cast<double>(as_int(extent).value_or(1));
  if (bytes > 0x1p48) {
    fail_at(span, ErrorKind::kProgram, "`{}` needs {:.3g} bytes, and the limit is 2^48",
            std::string(buffer->name), bytes);
  }
}

void check_axis(Analyzer& analyzer, const Access& access, size_t axis, bool past_the_end) {
  const Expr& index = access.indices[axis];
  const Expr& extent = access.buffer->shape[axis];
  const Expr outside = past_the_end ? ge(index, extent) : lt(index, 0);
  std::vector<VarMap> suspects;
  {
    const Analyzer::Scope scope(analyzer);
    enter(analyzer, access);
    const arith::Truth truth = analyzer.check(outside);
    // Under a condition on data, only an index that can never be right is an error.
    if (truth == arith::Truth::kDisproved || (!access.is_certain && truth != arith::Truth::kProved))
      return;
    suspects = {
        guess_inverse(analyzer, {index}, access.loops, {past_the_end ? extent : integer(-1)}),
        corner(analyzer, access, index, past_the_end)};
  }
  const Analyzer::Scope scope(analyzer);
  for (const auto& [var, range] : access.loops) analyzer.bind(var, range);
  for (const VarMap& point : suspects) {
    if (!reaches(analyzer, access, point) || !analyzer.proves(substitute(outside, point))) continue;
    fail_at(access.span, ErrorKind::kProgram,
            "`{}` is {} out of bounds: index {} reaches {}, and its extent is {}",
            std::string(access.buffer->name), access.is_write ? "written" : "read", axis,
            to_script(analyzer.simplify(substitute(index, point))), to_script(extent));
  }
}

}  // namespace

void check_program(const PrimFunc& func) {
  walk(func->body, [](const Expr& expr) {
    const Call* call = as_call(expr, Op::kReinterpret);
    if (call && call->args[0].dtype().bytes() != expr.dtype().bytes()) {
      fail_at(call->span, ErrorKind::kProgram, "cannot reinterpret {} as {}: their sizes differ",
              call->args[0].dtype().name(), expr.dtype().name());
    }
    return true;
  });
  for_each<Allocate>(func->body,
                     [&](const Allocate& node) { check_size(node.buffer, func->span); });
  for_each<Block>(func->body, [&](const Block& block) {
    for (const Buffer& buffer : block.allocations)
      check_size(buffer, block.span ? block.span : func->span);
  });
  Analyzer analyzer(func);
  for (const Access& access : arith::collect_accesses(analyzer, func->body)) {
    if (access.is_opaque || access.may_be_dead) continue;
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      check_axis(analyzer, access, axis, true);
      check_axis(analyzer, access, axis, false);
    }
  }
}

}  // namespace tilewright
