// Which blocks of a scope read and write which buffers, found from their statements.
#pragma once

#include <vector>

#include "tilewright/schedule/tree.h"

namespace tilewright::schedule {

/// The buffers from outside a statement that it touches. A view counts as its source.
struct Touches {
  std::vector<Buffer> reads;
  std::vector<Buffer> writes;
  /// Those that are reached other than by a plain load or store: by address, or through a view.
  std::vector<Buffer> opaque;

  bool reads_from(const Buffer& buffer) const;
  bool writes_to(const Buffer& buffer) const;
  bool hides(const Buffer& buffer) const;
  bool touches(const Buffer& buffer) const { return reads_from(buffer) || writes_to(buffer); }
};
Touches touches_of(const Stmt& stmt);

/// A block directly in a scope, or a statement that touches memory outside any such block.
struct Stage : Place {
  Touches touches;
  const Block* block() const { return stmt().as<Block>(); }
};

/// The stages of one scope, in program order.
class Dataflow {
 public:
  explicit Dataflow(BlockAt scope);

  const BlockAt& scope() const { return scope_; }
  const std::vector<Stage>& stages() const { return stages_; }
  const Stage& stage(const Place& block) const;
  std::vector<const Stage*> writers(const Buffer& buffer) const;
  std::vector<const Stage*> readers(const Buffer& buffer) const;
  /// The earlier stages that write what `stage` reads, and the later ones that read what it writes.
  std::vector<const Stage*> producers(const Stage& stage) const;
  std::vector<const Stage*> consumers(const Stage& stage) const;
  /// Whether the scope allocates `buffer`, so that nothing outside can see it.
  bool is_temporary(const Buffer& buffer) const { return contains(scope_->allocations, buffer); }
  bool is_output(const Stage& stage) const;

 private:
  void add_stages(Place& place);

  BlockAt scope_;
  std::vector<Stage> stages_;
};

/// The block round `place`, or `place` itself, that allocates `buffer`.
std::optional<BlockAt> allocator_of(const Place& place, const Buffer& buffer);
/// The index of the statement in `parent`'s body that holds `place`.
size_t position_in(const Place& parent, const Place& place);

}  // namespace tilewright::schedule
