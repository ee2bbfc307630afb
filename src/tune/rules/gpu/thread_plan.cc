#include "tilewright/tune/rules/gpu/thread_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {

ThreadShape::ThreadShape(const Group& of) : group(of), nest(group.anchor.nest) {
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    if (nest.axes[axis].is_reduction) {
      terms *= nest.axes[axis].extent;
      has_fixed_terms = has_fixed_terms && !nest.axes[axis].is_symbolic;
    } else if (nest.axes[axis].extent > 1) {
      spatial.push_back(axis);
    }
  }
  if (!group.producers.empty() && is_costly(group.producers[0])) inner = group.producers.data();
  if (spatial.empty()) return;
  const size_t along = nest.dense_axis(nest.output).value_or(spatial.back());
  std::erase(spatial, along);
  run = {along};
  const auto is_like_output = [&](const Operand& input) {
    return input.axes.none() || (identical(input.indices, nest.output.indices) &&
                                 identical(input.buffer->shape, nest.output.buffer->shape));
  };
  const bool is_flat = !nest.is_reduction() && std::ranges::all_of(nest.inputs, is_like_output);
  const bool is_stencil = std::ranges::any_of(nest.inputs, [&](const Operand& input) {
    return std::ranges::count(nest.inputs, input.buffer, &Operand::buffer) > 1;
  });
  while (!nest.is_reduction() && !is_stencil && !spatial.empty() &&
         (is_flat || nest.runs_on(spatial.back(), run[0]))) {
    run.insert(run.begin(), spatial.back());
    spatial.pop_back();
  }
  for (const size_t axis : run) length *= nest.axes[axis].extent;
}

std::set<int64_t> ThreadShape::widths() const {
  std::set<int64_t> all{1};
  const bool is_symbolic =
      std::ranges::any_of(run, [&](size_t axis) { return nest.axes[axis].is_symbolic; });
  const auto add = [&](const Operand& operand) {
    const int64_t most = kVectorBytes / operand.buffer->dtype.bytes();
    const int64_t width = spatial.empty() && !nest.is_reduction() ? most
                          : is_symbolic                           ? 1
                                                                  : std::gcd(most, length);
    all.insert({width, std::max<int64_t>(width / 2, 1)});
  };
  if (run.empty()) return all;
  add(nest.output);
  for (const Operand& input : nest.inputs) {
    if (input.axes[run.back()]) add(input);
  }
  return all;
}

bool ThreadShape::crosses(const Operand& input, std::optional<size_t> across) const {
  return across && !nest.is_reduction() && input.axes[run.back()] &&
         nest.dense_axis(input) == across;
}

bool ThreadShape::is_inner(const Operand& input) const {
  return inner && input.buffer == inner->nest.output.buffer;
}

double ThreadShape::inner_terms() const {
  double count = 1;
  for (const Axis& axis : inner->nest.axes) count *= axis.is_reduction ? real(axis.extent) : 1;
  return count;
}

bool ThreadShape::is_unrolled(const ThreadPlan& plan) const {
  return has_fixed_terms && real(terms) <= kMostTaps && plan.slices * plan.splits == 1;
}

bool ThreadShape::is_copied(const Operand& input, const ThreadPlan& plan) const {
  const auto is_sliding = [](const Operand::Dimension& dimension) {
    return dimension.axes.count() > 1;
  };
  const bool overlaps = std::ranges::count(nest.inputs, input.buffer, &Operand::buffer) > 1 ||
                        (nest.is_reduction() && std::ranges::any_of(input.dimensions, is_sliding));
  return is_unrolled(plan) && plan.rows * plan.width > 1 && run.size() == 1 &&
         (crosses(input, plan.across) || (overlaps && window(input, plan) > 0));
}

double ThreadShape::window(const Operand& input, const ThreadPlan& plan) const {
  const Extents extents = extents_of(plan, 1, true);
  double elements = 1;
  for (size_t i = 0; i < input.dimensions.size(); ++i) {
    int64_t least = 0, most = 0;
    for (const Operand& other : nest.inputs) {
      if (other.buffer != input.buffer) continue;
      const std::optional<int64_t> offset =
          arith::Analyzer().constant(other.indices[i] - input.indices[i]);
      if (!offset || input.indices[i].reads_memory()) return 0;
      least = std::min(least, *offset);
      most = std::max(most, *offset);
    }
    double span = real(most - least + 1);
    for (const auto& [axis, step] : input.dimensions[i].steps) span += step * (extents[axis] - 1);
    elements *= std::ceil(span);
  }
  return elements <= kMostWindow ? elements : 0;
}

Extents ThreadShape::extents_of(const ThreadPlan& plan, int64_t threads, bool is_all) const {
  Extents extents = nest.whole();
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    if (!is_all || !nest.axes[axis].is_reduction) extents[axis] = 1;
  }
  const int64_t threads_along = std::min(threads, plan.threads / plan.threads_across);
  double left = real(threads_along * plan.width);
  const auto cover = [&](size_t axis, double tile) {
    extents[axis] = std::clamp(left * tile, 1.0, real(nest.axes[axis].extent));
    left = std::max(left * tile / extents[axis], 1.0);
  };
  for (size_t i = run.size(); i-- > 0;) cover(run[i], 1);
  const double rows = is_all ? real(plan.rows) : 1;
  if (plan.threads_across > 1) {
    extents[*plan.across] = real(threads) / real(threads_along) * rows;
    return extents;
  }
  for (size_t i = spatial.size(); i-- > 0;) cover(spatial[i], spatial[i] == plan.across ? rows : 1);
  return extents;
}

Work work_of(const ThreadShape& shape, const ThreadPlan& plan, const Gpu& gpu) {
  constexpr double kLine = 128, kAddressing = 4, kDivision = 5, kLoadsInFlight = 8;
  const Nest& nest = shape.nest;
  const int64_t threads_along = plan.threads_across > 1 ? plan.threads / plan.threads_across : 1;
  double places = tiles(shape.length, plan.width * threads_along) * real(threads_along);
  for (const size_t axis : shape.spatial) {
    const int64_t extent = nest.axes[axis].extent;
    places *= axis == plan.across
                  ? tiles(extent, plan.rows * plan.threads_across) * real(plan.threads_across)
                  : real(extent);
  }
  const double terms = tiles(shape.terms, plan.slices * plan.splits), repeats = real(plan.repeats);
  const double results = real(plan.width * plan.rows);
  Work work{.blocks = std::ceil(places / real(plan.threads) / repeats) * real(plan.splits),
            .threads = real(plan.threads * plan.slices),
            .memory_bytes = shape.bytes};
  work.registers += results * repeats * registers_for(nest.output.buffer->dtype);
  double instructions = kDivision * real(std::ssize(shape.spatial) + 2) +
                        results * terms * std::max(nest.operations, 1.0);
  if (shape.group.epilogue) instructions += results * shape.group.epilogue->nest.operations;

  const Extents by_warp =
      shape.extents_of(plan, std::min<int64_t>(plan.threads, gpu.warp_size), false);
  const Extents by_block = shape.extents_of(plan, plan.threads, true);
  const double slices_in_warp = std::max(1.0, gpu.warp_size / real(plan.threads));
  double loads = 0;
  const auto access = [&](const Operand& operand, bool is_input) {
    const bool is_copied = is_input && shape.is_copied(operand, plan);
    const bool is_first =
        std::ranges::find(nest.inputs, operand.buffer, &Operand::buffer) - nest.inputs.begin() ==
        &operand - nest.inputs.data();
    if (is_copied && !is_first) return;
    const bool crosses = is_copied && shape.crosses(operand, plan.across);
    const bool moves_along = !shape.run.empty() && operand.axes[shape.run.back()];
    double elements = (moves_along ? real(plan.width) : 1) *
                      (plan.across && operand.axes[*plan.across] ? real(plan.rows) : 1) *
                      (is_input ? terms : 1);
    if (is_copied && !crosses) elements = shape.window(operand, plan);
    int64_t width = 1;
    Extents touched = by_warp;
    if (crosses) {
      width = std::gcd(plan.rows, vector_width(nest, operand, *plan.across));
      touched[shape.run.back()] /= real(plan.width);
      touched[*plan.across] *= real(plan.rows);
    } else if (moves_along && nest.stride(operand, shape.run.back()) == 1) {
      const int64_t most = kVectorBytes / operand.buffer->dtype.bytes();
      width = std::gcd(plan.width, shape.run.size() > 1 || shape.spatial.empty()
                                       ? most
                                       : vector_width(nest, operand, shape.run.back()));
    }
    const double count = elements / real(width);
    const double lines = crosses && plan.is_staged
                             ? 3
                             : std::ceil(operand.footprint(touched) / kLine) * slices_in_warp;
    instructions += count * (is_copied && !crosses ? 2 : kAddressing);
    work.cache_cycles += count * lines * repeats;
    if (!is_input || is_first)
      work.block_bytes += operand.footprint(by_block) * repeats / real(is_input ? plan.splits : 1);
    const double held = is_copied ? elements : std::min(elements, results * kUnrolledTerms / 2);
    // Narrow elements stay packed only until they are computed with.
    const double each = nest.is_reduction() ? registers_for(operand.buffer->dtype)
                                            : real(operand.buffer->dtype.bytes()) / 4;
    if (is_input) work.registers += held * repeats * each;
    if (is_input) loads = std::max(loads, count);
    if (crosses && plan.is_staged) work.shared_bytes += operand.footprint(by_block);
  };
  access(nest.output, false);
  for (const Operand& input : nest.inputs) access(input, true);
  if (shape.inner) {
    const Operand& made = *std::ranges::find_if(
        nest.inputs, [&](const Operand& input) { return shape.is_inner(input); });
    const Nest& inner = shape.inner->nest;
    const double elements = shape.window(made, plan);
    instructions += elements * shape.inner_terms() * std::max(inner.operations, 1.0);
    work.cache_cycles *= 2;
  }

  work.waiting = kMemoryLatency * (shape.is_unrolled(plan) ? 1 + loads / kLoadsInFlight / 4
                                                           : std::ceil(terms / kUnrolledTerms));
  if (plan.slices > 1) {
    const double posts = std::min(real(plan.slices), work.threads / gpu.warp_size);
    instructions += results * (2 * posts + 12);
    work.cache_cycles += results * posts;
    work.waiting += results * 3 * kBarrierCycles;
  }
  // Memory serves long runs of a transposed input better than many short ones, unless the
  // output's runs are misaligned.
  constexpr double kShortRunCost = 0.04;
  if (plan.threads_across > 1 && shape.widths().size() > 1)
    work.memory_bytes *=
        1 + kShortRunCost * std::min(by_block[shape.run.back()] / by_block[*plan.across], 2.0);
  work.instructions = instructions * repeats + 2 * kAddressing;
  return work;
}

}  // namespace tilewright::rules::gpu
