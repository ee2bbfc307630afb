// What the primitives that add a copying stage share.
#pragma once

#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {

/// The name of a buffer's copy in a storage scope, and of the block that makes the copy.
std::string cache_name(const Buffer& buffer, const std::string& scope);
/// A buffer for that copy.
Buffer make_cache(const Buffer& buffer, std::vector<Expr> shape, const std::string& scope);
/// The scope is known, and the buffer exists outside the block.
void require_cacheable(const BlockAt& block, const Buffer& buffer, const std::string& scope);
/// A nest that copies a box from one buffer to the same place in another, in the scope at `where`.
Stmt copy_stage(const Place& where, std::string name, const Buffer& from, const Buffer& to,
                const Box& box);
/// The stage that writes `buffer`, or null. It refuses if there are several.
const Stage* only_writer(const Dataflow& flow, const Buffer& buffer);

/// A reduction that is alone under loops over all its axes. Returns its whole nest.
Place require_lone_reduction(const Dataflow& flow, const BlockAt& block);

/// A gap between the statements of a scope.
struct Slot {
  Place parent;  // A sequence, or the loop or block whose body it is.
  size_t position = 0;

  static Slot first_in(const BlockAt& scope) { return {scope, 0}; }
  static Slot last_in(const BlockAt& scope) { return {scope, statements(scope->body).size()}; }
  /// Just before `later`, in the innermost sequence that also holds `earlier`.
  static Slot between(const Place& earlier, const Place& later);

  /// Whether control may pass it more than once for each time that it enters the scope.
  bool is_in_loop() const;
  /// The statement beside the gap, or anywhere in the same sequence, that holds `place`.
  Place neighbour_holding(const Place& place) const;
  size_t position_of(const Place& place) const;
  /// This must be the draft's first edit.
  void fill(Draft& draft, const Stmt& stmt) const;
};

}  // namespace tilewright::schedule
