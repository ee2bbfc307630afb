// Recognises the buffers whose updates may come in any order.
#pragma once

#include <vector>

#include "tilewright/arith/accesses.h"
#include "tilewright/arith/update.h"

namespace tilewright::schedule {

using arith::Exprs;
using arith::match_update;
using arith::Update;

/// Whether the writes among `accesses`, which are to one buffer, are inits and updates that may be
/// done in any order, and nothing else reads it.
bool is_commutative(const std::vector<arith::Access>& accesses);
/// Whether the buffer is written by commutative reductions along `loop`.
bool is_accumulator(const std::vector<arith::Access>& accesses, const Var& loop);

}  // namespace tilewright::schedule
