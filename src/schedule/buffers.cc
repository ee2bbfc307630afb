// The primitives that change how a buffer is stored or declared, and not where its elements are.
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

BlockAt require_allocator(const BlockAt& block, const Buffer& buffer) {
  std::optional<BlockAt> owner = allocator_of(block, buffer);
  if (!owner) refuse("{} is a parameter or a view: no block allocates it", buffer);
  return *std::move(owner);
}

/// Replaces `buffer` and its views, under the block that allocates it, by edited copies.
template <class F>
void edit_storage(State& state, const BlockAt& block, const Buffer& buffer, const F& edit) {
  const BlockAt owner = require_allocator(block, buffer);
  BufferMap edited;
  const auto add = [&](const Buffer& old) {
    BufferFields fields = *old;
    fields.data = renamed(fields.data);
    edit(fields);
    edited.emplace(old, Buffer(std::move(fields)));
  };
  add(buffer);
  for_each<Block>(owner.stmt(), [&](const Block& inner) {
    for (const MatchBuffer& match : inner.matches) {
      if (edited.contains(match.source.buffer)) add(match.buffer);
    }
  });
  Draft draft(block.func);
  draft.replace(owner, replace_buffers(owner.stmt(), edited));
  draft.commit(state);
}

bool is_write_side(Text side) {
  if (side != "read" && side != "write")
    refuse_lookup(R"(buf_type is `{}`, but must be "read" or "write")", side);
  return side == "write";
}

std::string promise_key(bool is_write) {
  return is_write ? "explicit_write_region" : "explicit_read_region";
}

/// The integers of an annotation that is a list of them.
std::optional<Ints> integers_of(const Attribute& attribute) {
  const auto* list = std::get_if<std::vector<Attribute>>(&attribute.value);
  if (!list) return std::nullopt;
  Ints numbers;
  for (const Attribute& item : *list) {
    const auto* expr = std::get_if<Expr>(&item.value);
    if (!expr || !as_int(*expr)) return std::nullopt;
    numbers.push_back(*as_int(*expr));
  }
  return numbers;
}

Attribute list_of(const Ints& numbers) {
  std::vector<Attribute> list;
  for (const int64_t number : numbers) list.push_back({integer(number)});
  return {std::move(list)};
}

}  // namespace

const BufferRegion& region_at(const BlockAt& block, BufferIndex buffer) {
  const std::vector<BufferRegion>& regions = buffer.is_write ? block->writes : block->reads;
  if (buffer.index < 0 || buffer.index >= std::ssize(regions)) {
    refuse_lookup("{} {} {} regions, so {} is not the index of one", block,
                  buffer.is_write ? "writes" : "reads", regions.size(), buffer.index);
  }
  return regions[buffer.index];
}

void require_storage_scope(Text scope) {
  for (const std::string_view known : {"global", "shared", "local", "warp", "wmma.", "m16n8k8."}) {
    if (scope.starts_with(known)) return;
  }
  refuse("`{}` is not a storage scope, such as global, shared or local", scope);
}

void set_scope(State& state, const BlockAt& block, int64_t index, Text scope) {
  const Buffer& buffer = region_at(block, {true, index}).buffer;
  if (buffer->scope == scope) return;
  require_storage_scope(scope);
  edit_storage(state, block, buffer, [&](BufferFields& fields) {
    fields.scope = scope;
    fields.name += "_" + scope;
    std::ranges::replace(fields.name, '.', '_');
  });
}

void unsafe_set_dtype(State& state, const BlockAt& block, int64_t index, Text name) {
  const Buffer& buffer = region_at(block, {true, index}).buffer;
  const std::optional<DType> dtype = DType::parse(name);
  if (!dtype || dtype->is_void() || dtype->is_handle() || dtype->lanes != buffer->dtype.lanes) {
    refuse("`{}` is not a type that {} could have", name, buffer);
  }
  if (dtype == buffer->dtype) return;
  const BlockAt owner = require_allocator(block, buffer);

  // Loads and stores convert, so that every other expression keeps its type.
  struct Retyper : Mutator {
    BufferMap retyped;
    DType dtype;
    Buffer add(const Buffer& old) {
      BufferFields fields = *old;
      fields.dtype = dtype;
      return retyped[old] = Buffer(std::move(fields));
    }
    Buffer mutate(const Buffer& buffer) override {
      return retyped.contains(buffer) ? retyped.at(buffer) : buffer;
    }
    Expr mutate(const Expr& expr) override {
      const auto* node = expr.as<Load>();
      if (!node || !retyped.contains(node->buffer)) return descend(expr);
      return cast(expr.dtype(), load(retyped.at(node->buffer), mutate_all(node->indices),
                                     node->predicate, node->span));
    }
    Stmt mutate(const Stmt& stmt) override {
      if (const auto* inner = stmt.as<Block>()) {
        for (const MatchBuffer& match : inner->matches) {
          if (retyped.contains(match.source.buffer)) add(match.buffer);
        }
      }
      const auto* node = stmt.as<Store>();
      if (!node || !retyped.contains(node->buffer)) return descend(stmt);
      return store(retyped.at(node->buffer), mutate_all(node->indices), mutate(node->value),
                   node->predicate, node->span);
    }
  } retyper;
  retyper.dtype = *dtype;
  retyper.add(buffer);
  Draft draft(block.func);
  draft.replace(owner, retyper.mutate(owner.stmt()));
  draft.commit(state);
}

void storage_align(State& state, const BlockAt& block, int64_t index, int64_t axis, int64_t factor,
                   int64_t offset) {
  const Buffer& buffer = region_at(block, {true, index}).buffer;
  const auto rank = std::ssize(buffer->shape);
  if (axis < -rank || axis >= rank) refuse("{} has {} axes, so {} is not one", buffer, rank, axis);
  if (factor <= 0) refuse("the factor, {}, is not positive", factor);
  require_allocator(block, buffer);
  const Ints entry{index, axis < 0 ? axis + rank : axis, factor, offset};

  Draft draft(block.func);
  draft.edit(block, [&](Block& edited) {
    Attribute& annotation =
        edited.annotations.try_emplace("buffer_dim_align", list_of({})).first->second;
    auto* entries = std::get_if<std::vector<Attribute>>(&annotation.value);
    const auto is_entry = [](const Attribute& item) {
      return integers_of(item).value_or(Ints()).size() == 4;
    };
    if (!entries || !std::ranges::all_of(*entries, is_entry)) {
      refuse("`buffer_dim_align` of {} is not a list of [buffer, axis, factor, offset]", block);
    }
    const auto same = std::ranges::find_if(*entries, [&](const Attribute& item) {
      const Ints old = *integers_of(item);
      return old[0] == entry[0] && old[1] == entry[1];
    });
    (same == entries->end() ? entries->emplace_back() : *same) = list_of(entry);
  });
  draft.commit(state);
}

void unsafe_hide_buffer_access(State& state, const BlockAt& block, Text side, const Ints& indices) {
  const bool is_write = is_write_side(side);
  for (const int64_t index : indices) region_at(block, {is_write, index});
  Draft draft(block.func);
  draft.edit(block, [&](Block& edited) {
    std::vector<BufferRegion>& regions = is_write ? edited.writes : edited.reads;
    for (auto i = std::ssize(regions); i-- > 0;) {
      if (contains(indices, i)) regions.erase(regions.begin() + i);
    }
  });
  draft.commit(state);
}

Ints promised_regions(const Block& block, bool is_write) {
  const auto found = block.annotations.find(promise_key(is_write));
  Ints indices =
      found == block.annotations.end() ? Ints() : integers_of(found->second).value_or(Ints());
  std::erase_if(indices, [&](int64_t i) {
    return i < 0 || i >= std::ssize(is_write ? block.writes : block.reads);
  });
  return indices;
}

void annotate_buffer_access(State& state, const BlockAt& block, int64_t index, Text side,
                            const IndexMap& ranges) {
  const bool is_write = is_write_side(side);
  const Buffer& buffer = region_at(block, {is_write, index}).buffer;
  if (ranges.inputs.size() != block->iters.size() ||
      ranges.outputs.size() != 2 * buffer->shape.size()) {
    refuse_lookup("gen_new_ranges must take the {} axes of {} and give {} ranges",
                  block->iters.size(), block, buffer->shape.size());
  }
  const std::vector<Expr> ends = resolve(state, block.func, ranges)(axes_of(*block));
  Analyzer analyzer;
  Ints promised = promised_regions(*block, is_write);
  if (!contains(promised, index)) promised.push_back(index);
  Draft draft(block.func);
  draft.edit(block, [&](Block& edited) {
    std::vector<Range>& region = (is_write ? edited.writes : edited.reads)[index].ranges;
    for (size_t i = 0; i < region.size(); ++i) {
      region[i] = {analyzer.simplify(ends[2 * i]),
                   analyzer.simplify(ends[2 * i + 1] - ends[2 * i])};
    }
    edited.annotations[promise_key(is_write)] = list_of(promised);
  });
  draft.commit(state);
}

}  // namespace tilewright::schedule
