// Draws arguments for primitives, and applies them.
#pragma once

#include <algorithm>

#include "dice.h"
#include "steps.h"
#include "tilewright/ir/build.h"

namespace tilewright::random {

using List = Value::List;

/// Thrown where the program has nothing to draw from, or a step is refused.
struct NoLuck {};

class Player {
 public:
  Player(Schedule& schedule, Dice& source, Tallies& tallies)
      : sch(schedule), dice(source), tallies_(tallies) {}

  Value operator()(std::string_view name, const List& arguments) {
    const Primitive& primitive = *find_primitive(name);
    const PrimFunc before = sch.func();
    const size_t steps = sch.trace().steps.size();
    Tally& tally = tallies_[primitive.name];
    ++tally.tried;
    try {
      if (const Result<Value> result = sch.apply(primitive, arguments)) {
        ++tally.accepted;
        return *result;
      } else if (result.refusal().error().message().empty() || sch.func() != before ||
                 sch.trace().steps.size() != steps) {
        fail(ErrorKind::kInternal, "a refusal changed the schedule, or gave no reason");
      }
    } catch (const Error& error) {
      fail(ErrorKind::kInternal, "{}: {}", InstructionFields{&primitive, arguments}.python(),
           error.what());
    }
    throw NoLuck();
  }

  template <class T>
  std::vector<T> all(std::string_view query, const Value& argument) {
    const Value result = (*this)(query, {argument});
    std::vector<T> items;
    for (const Value& item : *result.as<List>()) items.push_back(*item.as<T>());
    return items;
  }

  size_t below(size_t count) {
    if (count == 0) throw NoLuck();
    return dice.below(count);
  }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[below(items.size())];
  }
  /// From `least` to three neighbours.
  template <class T>
  std::vector<T> run_of(const std::vector<T>& items, size_t least) {
    if (items.size() < least) throw NoLuck();
    const auto count = dice.between(int64_t(least), std::min<int64_t>(3, std::ssize(items)));
    const auto first = items.begin() + dice.between(0, std::ssize(items) - count);
    return {first, first + count};
  }

  BlockRV root() { return *(*this)("get_sblock", {"root"}).as<BlockRV>(); }
  Blocks children(const Value& parent) { return all<BlockRV>("get_child_blocks", parent); }
  Loops loops(const BlockRV& block) { return all<LoopRV>("get_loops", block); }
  BlockRV producer(const BlockRV& block) { return one_of(all<BlockRV>("get_producers", block)); }
  BlockRV consumer(const BlockRV& block) { return one_of(all<BlockRV>("get_consumers", block)); }

  BlockRV block() {
    BlockRV chosen = one_of(children(root()));
    while (dice.percent(75)) {
      const Blocks inner = children(chosen);
      if (inner.empty()) break;
      chosen = one_of(inner);
    }
    return chosen;
  }
  LoopRV loop(const BlockRV& block) { return one_of(loops(block)); }
  LoopRV loop() { return loop(block()); }
  Value block_or_loop() { return dice.percent(50) ? Value(block()) : Value(loop()); }

  size_t read(const BlockRV& block) { return below(sch.get(block).reads.size()); }
  size_t write(const BlockRV& block) { return below(sch.get(block).writes.size()); }
  size_t rank(const BlockRV& block) { return sch.get(block).iters.size(); }
  Value scope() { return dice.pick({"global", "local", "local", "shared"}); }
  Value flag() { return dice.percent(50); }
  Value factor() { return dice.pick({1, 2, 2, 3, 4, 4, 5, 8, 16}); }

  bool is_parameter(const Buffer& buffer) const {
    return std::ranges::count(sch.func()->params, buffer, &Param::buffer) > 0;
  }

  /// Splits off an inner loop, and returns the outer and the inner one.
  Loops tile(const LoopRV& loop, const Value& size) {
    const Value parts = (*this)("split", {loop, List{std::nullopt, size}});
    return {*parts.as<List>()->at(0).as<LoopRV>(), *parts.as<List>()->at(1).as<LoopRV>()};
  }

  /// Permutes `count` indices, and may split, fuse, shift or drop some.
  IndexMap index_map(size_t count, bool may_drop = false) {
    return IndexMap::from(count, [&](std::vector<Expr> indices) {
      if (indices.empty()) return indices;
      if (may_drop && dice.percent(50)) indices.erase(indices.begin() + int64_t(below(count)));
      indices = dice.shuffled(std::move(indices));
      const int64_t size = dice.pick({2, 3, 4, 8});
      const size_t kind = indices.empty() ? 9 : dice.below(7);
      if (kind <= 1) {
        indices.push_back(floormod(indices[0], size));
        indices[0] = floordiv(indices[0], size);
      } else if (kind == 2 && indices.size() > 1) {
        indices[0] = indices[0] * size + indices.back();
        indices.pop_back();
      } else if (kind == 3) {
        indices[0] = indices[0] + 1;
      }
      return dice.shuffled(std::move(indices));
    });
  }

  Schedule& sch;
  Dice& dice;

 private:
  Tallies& tallies_;
};

/// Spreads one nest over a GPU's threads, with caches that they fill together.
void bind_nest(Player& p);

}  // namespace tilewright::random
