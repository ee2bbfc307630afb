// The decisions of `thread_tiles`, and what they cost.
#pragma once

#include <set>

#include "tilewright/tune/rules/gpu/model.h"

namespace tilewright::rules::gpu {

/// A reduction of up to this many terms is unrolled, so that neighbouring results share loads.
inline constexpr double kMostTaps = 49;
inline constexpr double kMostWindow = 128;
inline constexpr int64_t kUnrolledTerms = 8;

struct ThreadPlan {
  int64_t width = 1;             // A thread's results along the axis in which the output is dense.
  std::optional<size_t> across;  // Another axis,
  int64_t rows = 1;              // and a thread's results along that.
  int64_t threads = 1;
  /// How many of the threads lie along `across`. With 1, they run through the output in order.
  int64_t threads_across = 1;
  bool is_staged = false;  // Whether a transposed input goes through shared memory.
  int64_t repeats = 1;     // The tiles of one thread.
  int64_t slices = 1;      // Further threads, which share the terms of a reduction.
  int64_t splits = 1;      // The blocks that share them.
};

/// What all the options for a group have in common.
struct ThreadShape {
  explicit ThreadShape(const Group& of);

  /// The widths of vector that leave every row aligned.
  std::set<int64_t> widths() const;

  /// Whether the input is dense across the output's rows.
  bool crosses(const Operand& input, std::optional<size_t> across) const;

  bool is_inner(const Operand& input) const;

  /// The terms of each value of `inner`.
  double inner_terms() const;

  bool is_unrolled(const ThreadPlan& plan) const;

  /// Whether a thread copies all that it needs of `input` first: it then reads each element once,
  /// and along the input's own dense axis.
  bool is_copied(const Operand& input, const ThreadPlan& plan) const;

  /// The elements of a box that holds what one thread reads of a buffer, or 0 if it is no small
  /// box.
  double window(const Operand& input, const ThreadPlan& plan) const;

  /// How far the first `threads` of a block range along each axis, in all their work or in one
  /// access.
  Extents extents_of(const ThreadPlan& plan, int64_t threads, bool is_all) const;

  Group group;
  const Nest& nest;
  const Member* inner = nullptr;  // The producer of which each thread computes a window.
  /// The axes along which the output is dense and that count as one, and the other spatial ones.
  std::vector<size_t> run, spatial;
  double bytes = traffic(group);
  int64_t length = 1;
  int64_t terms = 1;
  bool has_fixed_terms = true;
};

Work work_of(const ThreadShape& shape, const ThreadPlan& plan, const Gpu& gpu);

}  // namespace tilewright::rules::gpu
