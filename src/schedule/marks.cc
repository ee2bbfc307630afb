// The primitives that mark a loop or block, and change nothing else.
#include "tilewright/schedule/legality.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

/// TVM's condition: each block under the loop declares itself a reduction, or a plain function of
/// other buffers.
void require_compact_dataflow(const LoopAt& loop) {
  for (const BlockAt& block : child_blocks(loop)) {
    const auto is_read = [&](const BufferRegion& written) {
      return std::ranges::count(block->reads, written.buffer, &BufferRegion::buffer) > 0;
    };
    const auto is_spatial = [](const IterVar& iter) { return iter.kind == IterKind::kSpatial; };
    if (block->init || (std::ranges::all_of(block->iters, is_spatial) &&
                        std::ranges::none_of(block->writes, is_read))) {
      continue;
    }
    refuse("{} under {} updates its output and has no init, which needs `extended=True`", block,
           loop);
  }
}

void mark(State& state, const LoopAt& loop, LoopKind kind, bool extended, Text thread = "") {
  Draft draft(loop.func);
  draft.edit(loop, [&](For& edited) {
    edited.kind = kind;
    edited.thread = thread;
  });
  if (kind != LoopKind::kUnrolled) {
    for (const BlockAt& block : child_blocks(loop)) {
      for (const IterVar& iter : block->iters) {
        const bool is_shared_sum =
            iter.kind == IterKind::kReduce && thread.starts_with("threadIdx");
        if (iter.kind != IterKind::kSpatial && !is_shared_sum && uses(iter.binding, loop->var)) {
          refuse("{} feeds the axis {} of {}, which is not spatial", loop, iter.var, block);
        }
      }
    }
    require_no_jumps(loop);
    require_affine_bindings(loop, {loop->var});
    require_independent_iterations(locate(draft.func(), loop->var));
    if (!extended) require_compact_dataflow(loop);
  }
  draft.commit(state);
}

Attribute to_attribute(const State& state, const Value& value) {
  if (const auto* flag = value.as<bool>()) return {boolean(*flag)};
  if (const auto* number = value.as<int64_t>()) return {integer(*number)};
  if (const auto* number = value.as<double>()) return {float_constant(kFloat64, *number)};
  if (const auto* text = value.as<std::string>()) return {string_constant(*text)};
  if (const auto* expr = value.as<Expr>()) return {state.evaluate(*expr)};
  if (const auto* list = value.as<Value::List>()) {
    std::vector<Attribute> items;
    for (const Value& item : *list) items.push_back(to_attribute(state, item));
    return {std::move(items)};
  }
  if (!value.as<Value::Dict>()) refuse("an annotation is a number, a string, a list or a dict");
  Attributes entries;
  for (const auto& [key, item] : *value.as<Value::Dict>()) entries[key] = to_attribute(state, item);
  return {std::move(entries)};
}

template <class F>
void edit_annotations(State& state, const Place& place, const F& f) {
  Draft draft(place.func);
  const auto edit = [&](auto& node) { f(node.annotations); };
  if (place.stmt().as<For>()) {
    draft.edit(LoopAt{place}, edit);
  } else {
    draft.edit(BlockAt{place}, edit);
  }
  draft.commit(state);
}

}  // namespace

void parallel(State& state, const LoopAt& loop, bool extended) {
  mark(state, loop, LoopKind::kParallel, extended);
}
void vectorize(State& state, const LoopAt& loop, bool extended) {
  mark(state, loop, LoopKind::kVectorized, extended);
}
void unroll(State& state, const LoopAt& loop) { mark(state, loop, LoopKind::kUnrolled, false); }

void bind(State& state, const LoopAt& loop, Text thread_axis, bool extended) {
  bool is_known = thread_axis == "vthread";
  for (const std::string family : {"blockIdx.", "threadIdx.", "vthread."}) {
    for (const char axis : {'x', 'y', 'z'}) is_known = is_known || thread_axis == family + axis;
  }
  if (!is_known) {
    refuse("`{}` is not a thread axis: blockIdx, threadIdx or vthread, with .x, .y or .z",
           thread_axis);
  }
  mark(state, loop, LoopKind::kThreadBinding, extended, thread_axis);
}

void annotate(State& state, const Place& place, Text key, const Value& value) {
  // As in TVM, a key that is already there keeps its value.
  edit_annotations(state, place,
                   [&](Attributes& all) { all.emplace(key, to_attribute(state, value)); });
}

void unannotate(State& state, const Place& place, Text key) {
  edit_annotations(state, place, [&](Attributes& all) {
    if (all.erase(key) == 0) refuse_lookup("{} has no annotation `{}`", place, key);
  });
}

}  // namespace tilewright::schedule
