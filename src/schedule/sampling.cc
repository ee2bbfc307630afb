// The primitives that draw a decision, or take the one that they are given.
#include <cmath>

#include "tilewright/schedule/dataflow.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

constexpr int64_t kInline = -2;
constexpr int64_t kRoot = -1;
constexpr int64_t kMaxTiles = 64;
/// Past this, a factor is not searched for, and what is left of an extent counts as prime.
constexpr int64_t kMaxPrime = 1 << 16;

template <class T>
const T& pick(State& state, const std::vector<T>& items) {
  return items[state.random() % items.size()];
}

int64_t integer_decision(const Value& decision) {
  if (const auto* expr = decision.as<Expr>(); expr && as_int(*expr)) return *as_int(*expr);
  if (!decision.as<int64_t>()) refuse("the decision must be an integer");
  return *decision.as<int64_t>();
}

/// Spreads each prime power of `extent` over `n` tiles, so that all tilings are equally likely.
Ints draw_tiles(State& state, int64_t extent, int64_t n) {
  Ints tiles(n, 1);
  for (int64_t prime = 2; extent > 1; ++prime) {
    if (prime > kMaxPrime || prime * prime > extent) prime = extent;
    uint64_t copies = 0;
    for (; extent % prime == 0; extent /= prime) ++copies;
    // The copies and the n - 1 boundaries between tiles are laid in a row, in random order.
    for (uint64_t boundaries = n - 1; copies > 0;) {
      if (state.random() % (copies + boundaries) < boundaries) {
        --boundaries;
      } else {
        tiles[boundaries] *= prime;
        --copies;
      }
    }
  }
  return tiles;
}

/// Keeps as much of a given tiling as divides `extent`, from the inside out.
Ints fit_tiles(const Value& decision, int64_t extent, int64_t n) {
  const auto* given = decision.as<Value::List>();
  if (!given || std::ssize(*given) != n) refuse("the decision must be a list of {} factors", n);
  Ints tiles(n);
  for (int64_t i = n - 1; i > 0; --i) {
    tiles[i] = integer_decision((*given)[i]);
    if (tiles[i] <= 0) refuse("the decision's factor {} is not positive", tiles[i]);
    if (extent % tiles[i] != 0) tiles[i] = extent;
    extent /= tiles[i];
  }
  tiles[0] = extent;
  return tiles;
}

std::vector<Expr> sample_tiles(State& state, const LoopAt& loop, int64_t n, const Value& decision,
                               FunctionRef<Ints(int64_t)> draw) {
  if (n < 1 || n > kMaxTiles) refuse("n is {}, but must be from 1 to {}", n, kMaxTiles);
  const int64_t extent = as_int(loop->extent).value_or(0);
  Ints tiles(n, 1);
  if (extent <= 0) {
    tiles[0] = -1;
  } else {
    tiles = decision.is_none() ? draw(extent) : fit_tiles(decision, extent, n);
  }
  state.decision = tiles;
  std::vector<Expr> samples;
  for (const int64_t tile : tiles) samples.push_back(tile < 0 ? Expr() : state.sampled(tile));
  return samples;
}

/// The loops of a block's first consumer under which it is worth computing, by their depths.
Ints loop_locations(const Dataflow& flow, const Stage& stage, std::vector<LoopAt>& loops) {
  const std::vector<const Stage*> consumers = flow.consumers(stage);
  if (consumers.empty() || !consumers[0]->block()) return {};
  loops = consumers[0]->loops();
  Ints depths;
  bool is_in_reduction = false;
  for (size_t depth = 0; depth < loops.size(); ++depth) {
    const LoopAt& loop = loops[depth];
    const auto is_under = [&](const Stage* other) { return other->is_within(loop.stmt()); };
    if (!std::ranges::all_of(consumers, is_under)) break;
    if (is_under(&stage) || as_int(loop->extent).value_or(1) == 1) continue;
    const bool reduces = feeds(loop->var, *consumers[0]->block(), IterKind::kReduce);
    if (is_in_reduction && !reduces) break;
    is_in_reduction = reduces;
    depths.push_back(static_cast<int64_t>(depth));
  }
  return depths;
}

bool can_inline(State state, const BlockAt& block) {
  try {
    compute_inline(state, block);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace

const Var& root_location() {
  static const Var kVar("root");
  return kVar;
}

const Var& inline_location() {
  static const Var kVar("inline");
  return kVar;
}

Expr sample_categorical(State& state, const Ints& candidates, const std::vector<double>& probs,
                        const Value& decision) {
  if (candidates.size() != probs.size()) {
    refuse("there are {} candidates but {} probabilities", candidates.size(), probs.size());
  }
  double total = 0;
  for (const double weight : probs) total += weight >= 0 ? weight : NAN;
  if (!std::isfinite(total) || total == 0) {
    refuse("the probabilities must not be negative, and must have a positive sum");
  }
  int64_t index = 0;
  if (decision.is_none()) {
    double left = std::ldexp(static_cast<double>(state.random() >> 10), -53) * total;
    for (int64_t i = 0; i < std::ssize(probs) && left >= 0; left -= probs[i++]) {
      if (probs[i] > 0) index = i;
    }
  } else {
    index = integer_decision(decision);
    if (index < 0 || index >= std::ssize(candidates)) {
      refuse_lookup("the decision {} is not the index of one of {} candidates", index,
                    candidates.size());
    }
  }
  state.decision = index;
  return state.sampled(candidates[index]);
}

std::vector<Expr> sample_perfect_tile(State& state, const LoopAt& loop, int64_t n,
                                      int64_t max_innermost, const Value& decision) {
  return sample_tiles(state, loop, n, decision, [&](int64_t extent) {
    if (max_innermost < 1 || n == 1) return draw_tiles(state, extent, n);
    Ints divisors;
    for (int64_t d = 1; d <= std::min({extent, max_innermost, kMaxPrime}); ++d) {
      if (extent % d == 0) divisors.push_back(d);
    }
    const int64_t innermost = pick(state, divisors);
    Ints tiles = draw_tiles(state, extent / innermost, n - 1);
    tiles.push_back(innermost);
    return tiles;
  });
}

std::vector<Expr> sample_partitioned_tile(State& state, const LoopAt& loop, int64_t n,
                                          int64_t partition_pos, int64_t innerpart_factor,
                                          const Value& decision) {
  if (partition_pos < 0 || partition_pos >= n || innerpart_factor < 1) {
    refuse("partition_pos must be from 0 to n - 1, and innerpart_factor must be positive");
  }
  return sample_tiles(state, loop, n, decision, [&](int64_t extent) {
    if (extent % innerpart_factor != 0) return draw_tiles(state, extent, n);
    Ints tiles = draw_tiles(state, extent / innerpart_factor, n);
    const Ints inner = draw_tiles(state, innerpart_factor, n - partition_pos);
    for (int64_t i = partition_pos; i < n; ++i) tiles[i] *= inner[i - partition_pos];
    return tiles;
  });
}

Var sample_compute_location(State& state, const BlockAt& block, const Value& decision) {
  const Dataflow flow(block.scope());
  std::vector<LoopAt> loops;
  Ints locations = loop_locations(flow, flow.stage(block), loops);
  locations.insert(locations.begin(), kRoot);
  if (can_inline(state, block)) locations.insert(locations.begin(), kInline);

  int64_t chosen = kRoot;
  if (decision.is_none()) {
    chosen = pick(state, locations);
  } else {
    // Other decisions may have changed the loops, so the nearest place outwards is taken.
    for (const int64_t location : locations) {
      if (location <= integer_decision(decision)) chosen = location;
    }
  }
  state.decision = chosen;
  if (chosen >= 0) return loops[chosen]->var;
  return chosen == kRoot ? root_location() : inline_location();
}

}  // namespace tilewright::schedule
