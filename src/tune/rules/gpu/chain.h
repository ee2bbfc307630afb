// A product, and the blocks that can follow it on each row of its result.
#pragma once

#include <algorithm>
#include <set>

#include "tilewright/tune/rules/gpu/product.h"

namespace tilewright::rules::gpu {

struct Chain {
  struct Link {
    Group group;
    Product product;
  };

  Link first;
  /// They map or reduce the rows, or map the values that there are for each row.
  std::vector<Member> rows;
  std::optional<Link> second;
  size_t held = 0;  // The factor of the second product that the chain makes.
  /// Maps the second product with the help of the rows' values.
  std::optional<Member> closing;
  std::vector<Buffer> results;  // Of the first product and of the rows.
  std::vector<Buffer> leaving;  // Those that something outside reads.

  /// The one that starts at `blocks[0]`, if it has a reduction or a second product.
  static std::optional<Chain> of(Schedule& sch, const Blocks& blocks, const Gpu& gpu);

  Blocks blocks() const;
  /// `[outer..., m, n]`.
  const std::vector<Expr>& shape() const { return results[0]->shape; }
  bool makes(const Buffer& buffer) const { return std::ranges::count(results, buffer) > 0; }
  bool is_along_row(const Member& member) const {
    return member.nest.axes.size() == shape().size();
  }
};

/// The passes in which each block runs, if rows go through the registers a piece at a time. What
/// reads a reduction comes in a later pass, and computes again whatever else it needs.
struct Passes {
  /// With `is_online` there is one pass, whatever it reads.
  Passes(const Schedule& sch, const Chain& chain, bool is_online);

  std::set<int> of_first;
  /// A block that does not go along the row runs ahead of its pass.
  std::vector<std::set<int>> of_rows;
  int of_second = 0;
};

}  // namespace tilewright::rules::gpu
