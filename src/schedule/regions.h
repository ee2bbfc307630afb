// The parts of buffers that statements touch, and how to point those statements elsewhere.
#pragma once

#include <functional>
#include <vector>

#include "tilewright/schedule/legality.h"

namespace tilewright::schedule {

using Box = std::vector<Range>;

/// A box round the reads, or the writes, of `buffer` under `place`, in terms of what is outside it.
/// It sticks out of the buffer only where cutting it would make its size vary.
std::optional<Box> box_touched(const Place& place, const Buffer& buffer, bool is_write);
/// `span` cut down to `limits` if that gives a range of constant ends, or all of `limits`.
Range clip(Analyzer& analyzer, const Range& span, const Range& limits);
bool is_inside(Analyzer& analyzer, const Range& inner, const Range& outer);

/// A range for each axis of `block` that holds every instance whose access `own`, given in terms of
/// those axes, touches an element that `other` touches as `varying` do.
Box instances_meeting(Analyzer& analyzer, const Block& block, const Access& own,
                      const Access& other, const std::vector<Iterator>& varying);

/// What `regions` sweep, once `values` are put in, as some iterators that `analyzer` knows vary.
std::vector<BufferRegion> relaxed(Analyzer& analyzer, const std::vector<BufferRegion>& regions,
                                  const VarMap& values, const std::vector<Iterator>& varying);
/// The indices at which a block touches `buffer`, which must be the same every time.
std::vector<Expr> only_indices(const BlockAt& block, const Buffer& buffer);

using IndexFunction = std::function<std::vector<Expr>(const std::vector<Expr>&)>;
/// Makes the loads, stores and regions of `from` those of `to`, at `move(indices)` if that is
/// given. A view moves with its first element.
Stmt redirect(const Stmt& stmt, const Buffer& from, const Buffer& to,
              const IndexFunction& move = {});

/// Infers the regions afresh in every block of `stmt` that declares one of `mentioned`.
Stmt refresh_regions(const Stmt& stmt, const Buffer& mentioned);

}  // namespace tilewright::schedule
