// The questions about accesses. Each is answered by guessing a witness and then proving it.
#include <algorithm>

#include "tilewright/arith/accesses.h"
#include "tilewright/arith/deduce.h"
#include "tilewright/arith/tiling.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"

namespace tilewright::arith {
namespace {

/// How many of the access's loops are `loop` or outside it.
size_t depth_of(const Access& access, const Var& loop) {
  if (!loop) return 0;
  const auto found = std::ranges::find(access.loops, loop, &Iterator::var);
  TW_ASSERT(found != access.loops.end());
  return found - access.loops.begin() + 1;
}

std::vector<Iterator> loops_from(const Access& access, size_t depth) {
  return {access.loops.begin() + static_cast<std::ptrdiff_t>(depth), access.loops.end()};
}

void bind_outer_loops(Analyzer& analyzer, const Access& access, size_t depth) {
  for (size_t i = 0; i < depth; ++i) analyzer.bind(access.loops[i].var, access.loops[i].range);
}

bool same_place(const Access& a, const Access& b) {
  return a.guards.size() == b.guards.size() && is_part_of(a, b);
}

/// The elements that an access may touch while its first `depth` loops stand still.
std::vector<Range> box_of(Analyzer& analyzer, const Access& access, size_t depth) {
  const Analyzer::Scope scope(analyzer);
  enter(analyzer, access);
  // The box must have one form wherever it is used, even where a guard pins an outer loop.
  Analyzer unpinned(analyzer);
  unpinned.keep_unit_variables(true);
  const std::vector<Iterator> inner = loops_from(access, depth);
  std::vector<Range> box;
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    const Expr& index = access.indices[axis];
    const auto relaxed =
        index.reads_memory() ? std::nullopt : relax(unpinned, {index, integer(1)}, inner);
    box.push_back(relaxed.value_or(range(access.buffer->shape[axis])));
  }
  return box;
}

bool never_meet(Analyzer& analyzer, const Access& a, const Access& b, size_t depth) {
  const std::vector<Range> x = box_of(analyzer, a, depth);
  const std::vector<Range> y = box_of(analyzer, b, depth);
  const Analyzer::Scope scope(analyzer);
  bind_outer_loops(analyzer, a, depth);
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (analyzer.proves(le(x[axis].min + x[axis].extent, y[axis].min)) ||
        analyzer.proves(le(y[axis].min + y[axis].extent, x[axis].min))) {
      return true;
    }
  }
  return false;
}

/// Whether one function from elements to iterations of `loop` fits all the accesses.
bool have_one_owner(Analyzer& analyzer, const std::vector<const Access*>& accesses,
                    const Var& loop) {
  constexpr int kMaxGuesses = 3;
  int guesses = 0;
  for (const Access* source : accesses) {
    if (!source->is_write || ++guesses > kMaxGuesses) continue;
    const Inverse inverse = [&] {
      const Analyzer::Scope scope(analyzer);
      enter(analyzer, *source);
      return Inverse(analyzer, source->indices, loops_from(*source, depth_of(*source, loop) - 1));
    }();
    const bool fits = std::ranges::all_of(accesses, [&](const Access* access) {
      const Analyzer::Scope scope(analyzer);
      enter(analyzer, *access);
      return inverse.recovers(analyzer, loop, access->indices);
    });
    if (fits) return true;
  }
  return guesses == 0;
}

/// Whether `write` touches the element that `other` does, for some values of its loops past
/// `depth`. With `ordered` above `depth`, it must do so no later in their first `ordered` loops,
/// which are the ones that they share.
bool find_writer(Analyzer& analyzer, const Access& write, const Access& other, size_t depth,
                 size_t ordered) {
  if (ordered <= depth && fills_box_round(analyzer, write, other, depth)) return true;
  const std::vector<Iterator> inner = loops_from(write, depth);
  VarMap witness;
  {
    const Analyzer::Scope scope(analyzer);
    enter(analyzer, write);
    witness = guess_inverse(analyzer, write.indices, inner, other.indices);
  }
  const Analyzer::Scope scope(analyzer);
  enter(analyzer, other);
  // An access outside its buffer is a fault of the program, and need not be covered.
  for (size_t axis = 0; axis < other.indices.size(); ++axis) {
    analyzer.assume(logical_and(ge(other.indices[axis], 0),
                                lt(other.indices[axis], other.buffer->shape[axis])));
  }
  const auto holds = [&](const Expr& condition) {
    return analyzer.proves(substitute(condition, witness));
  };
  const auto in_range = [&](const Iterator& it) {
    return holds(ge(it.var, it.range.min)) && holds(lt(it.var, it.range.min + it.range.extent));
  };
  const auto meets = [&](const Expr& written, const Expr& touched) {
    return analyzer.proves_equal(substitute(written, witness), touched);
  };
  if (!std::ranges::all_of(write.guards, holds) || !std::ranges::all_of(inner, in_range) ||
      !std::ranges::equal(write.indices, other.indices, meets)) {
    return false;
  }
  for (size_t i = depth; i < ordered; ++i) {
    const Var& var = write.loops[i].var;
    const Expr when = substitute(var, witness);
    if (analyzer.proves(lt(when, var))) return true;
    if (!analyzer.proves(le(when, var))) return false;
  }
  return true;
}

size_t shared_depth(const Access& a, const Access& b) {
  return std::ranges::mismatch(a.loops, b.loops, {}, &Iterator::var, &Iterator::var).in1 -
         a.loops.begin();
}

/// Tries the innermost shared loop first: where iterations overlap, only that guess is right.
bool find_writer_within(Analyzer& analyzer, const Access& write, const Access& other,
                        const Var& loop, bool in_order) {
  const size_t shared = shared_depth(write, other);
  const size_t outermost = depth_of(write, loop);
  if (!write.is_certain || std::ranges::any_of(write.indices, &Expr::reads_memory)) return false;
  if (is_first_visit(write, other, outermost)) return true;
  return find_writer(analyzer, write, other, shared, 0) ||
         (outermost < shared &&
          find_writer(analyzer, write, other, outermost, in_order ? shared : 0));
}

}  // namespace

bool iterations_are_disjoint(Analyzer& analyzer, std::span<const Access> accesses,
                             const Var& loop) {
  std::vector<const Access*> distinct;
  for (const Access& access : accesses) {
    const auto same = std::ranges::find_if(
        distinct, [&](const Access* seen) { return same_place(*seen, access); });
    if (same == distinct.end()) {
      distinct.push_back(&access);
    } else if (access.is_write) {
      *same = &access;
    }
  }
  if (distinct.empty()) return true;
  if (have_separate_tiles(analyzer, distinct, depth_of(accesses[0], loop)) ||
      have_one_owner(analyzer, distinct, loop))
    return true;

  const auto is_in_last = [&](const Access* access) {
    return is_part_of(*access, *distinct.back());
  };
  if (std::ranges::all_of(distinct, is_in_last)) {
    const Analyzer::Scope scope(analyzer);
    const Access& only = *distinct.back();
    enter(analyzer, only);
    if (deduces(analyzer, only.indices, loops_from(only, depth_of(only, loop) - 1), {loop}))
      return true;
  }

  // Accesses that lie apart, such as two rows of one array, may have different owners.
  const size_t outside = depth_of(accesses[0], loop) - 1;
  return std::ranges::all_of(distinct, [&](const Access* write) {
    return !write->is_write || std::ranges::all_of(distinct, [&](const Access* other) {
      return have_one_owner(analyzer, {write, other}, loop) ||
             never_meet(analyzer, *write, *other, outside);
    });
  });
}

bool reads_are_covered(Analyzer& analyzer, std::span<const Access> accesses, const Var& loop) {
  for (size_t i = 0; i < accesses.size(); ++i) {
    const auto is_source = [&](const Access& earlier) {
      return earlier.is_write && find_writer_within(analyzer, earlier, accesses[i], loop, true);
    };
    if (!accesses[i].is_write && std::ranges::none_of(accesses.first(i), is_source)) return false;
  }
  return true;
}

bool covers(Analyzer& analyzer, const Access& write, const Access& other, const Var& loop) {
  return find_writer_within(analyzer, write, other, loop, false);
}

OuterBox footprint(Analyzer& analyzer, std::span<const Access> accesses, const Var& loop) {
  const size_t depth = depth_of(accesses[0], loop);
  OuterBox all;
  bool is_first = true;
  for (size_t i = 0; i < accesses.size(); ++i) {
    if (i + 1 < accesses.size() && is_part_of(accesses[i], accesses[i + 1])) continue;
    std::vector<Range> box = box_of(analyzer, accesses[i], depth);
    if (std::exchange(is_first, false)) {
      all.ranges = std::move(box);
      continue;
    }
    const Analyzer::Scope scope(analyzer);
    bind_outer_loops(analyzer, accesses[0], depth);
    for (size_t axis = 0; axis < box.size(); ++axis)
      all.ranges[axis] = hull(analyzer, all.ranges[axis], box[axis]);
  }
  return all;
}

}  // namespace tilewright::arith
