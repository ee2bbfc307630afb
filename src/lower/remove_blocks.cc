#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/widen.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// A binding deeper than this stays a variable, since chains of them could grow exponentially.
constexpr int kMaxInlinedDepth = 16;

class BlockRemover : public Mutator {
 public:
  explicit BlockRemover(Analyzer& analyzer) : analyzer_(analyzer) {}
  using Mutator::mutate;

  Expr mutate(const Expr& expr) override {
    // An int32 variable that is widened again need not be narrowed first.
    const auto* widening = expr.dtype() == kInt64 ? expr.as<Cast>() : nullptr;
    if (const Var var =
            Var::from(widening && widening->value.dtype() == kInt32 ? widening->value : expr)) {
      const auto found = values_.find(var);
      return found == values_.end() ? expr : cast(expr.dtype(), found->second);
    }
    if (const auto* read = expr.as<Load>()) {
      auto [buffer, indices] = element(read->buffer, read->indices);
      return load(buffer, std::move(indices), optional(read->predicate), read->span);
    }
    if (const Call* hint = as_call(expr, Op::kLikely)) return mutate(hint->args[0]);
    if (as_call(expr, Op::kUndef)) return constant(expr.dtype(), 0);
    return descend(expr);
  }

  Buffer mutate(const Buffer& buffer) override {
    const auto [entry, is_new] = buffers_.emplace(buffer, buffer);
    if (!is_new) return entry->second;
    BufferFields fields = *buffer;
    for (Expr& extent : fields.shape) extent = index(extent);
    for (Expr& stride : fields.strides) stride = index(stride);
    if (fields.elem_offset) fields.elem_offset = index(fields.elem_offset);
    if (const Var data = Var::from(mutate(Expr(fields.data)))) fields.data = data;
    return buffers_[buffer] = Buffer(std::move(fields));
  }

  Stmt mutate(const Stmt& stmt) override {
    return stmt.match(
        [&](const Store& node) -> Stmt {
          if (as_call(node.value, Op::kUndef)) return no_op();
          auto [buffer, indices] = element(node.buffer, node.indices);
          return store(buffer, std::move(indices), mutate(node.value), optional(node.predicate),
                       node.span);
        },
        [&](const For& node) { return lower_loop(node); },
        [&](const Let& node) -> Stmt {
          const Expr value = mutate(node.value);
          if (value.dtype().is_index() && !value.dtype().is_vector() && !value.reads_memory() &&
              value.node()->depth <= kMaxInlinedDepth && analyzer_.is_exact(value)) {
            values_[node.var] = analyzer_.simplify(widen_index(value));
            return mutate(node.body);
          }
          return Let{node.var, value, mutate(node.body)};
        },
        [&](const Evaluate& node) -> Stmt {
          return node.value.has_effects() && !as_call(node.value, Op::kAssume) ? descend(stmt)
                                                                               : no_op();
        },
        [&](const Attr& node) { return mutate(node.body); },
        [&](const Block& node) { return lower_block(node); },
        [&](const auto&) { return descend(stmt); });
  }

 private:
  Expr optional(const Expr& expr) { return expr ? mutate(expr) : expr; }

  Expr index(const Expr& expr) {
    const Expr wide = widen_index(expr);
    return mutate(wide.dtype().is_bool() ? wide
                                         : cast(kInt64.with_lanes(wide.dtype().lanes), wide));
  }

  /// Makes `var` stand for an int64 index, evaluated here and once.
  void stand_for(const Var& var, const Expr& value, Bindings& bindings) {
    values_[var] = stable(value, var.name(), bindings);
  }

  static Expr stable(const Expr& value, const std::string& name, Bindings& bindings) {
    if (!value.reads_memory()) return value;
    return bindings.emplace_back(Var(name, value.dtype()), value).first;
  }

  std::pair<Buffer, std::vector<Expr>> element(const Buffer& buffer,
                                               const std::vector<Expr>& indices) {
    std::vector<Expr> wide;
    for (const Expr& subscript : indices) wide.push_back(index(subscript));
    const auto view = views_.find(buffer);
    if (view == views_.end()) return {mutate(buffer), std::move(wide)};
    const auto& [source, origin] = view->second;
    wide.insert(wide.begin(), origin.size() - wide.size(), constant(kInt64, 0));
    for (size_t axis = 0; axis < wide.size(); ++axis)
      wide[axis] = shifted(wide[axis], origin[axis]);
    return {source, std::move(wide)};
  }

  Stmt lower_loop(const For& node) {
    Bindings bindings;
    const Expr min = stable(index(node.min), "min", bindings);
    const Expr step = node.step ? stable(index(node.step), "step", bindings) : constant(kInt64, 1);
    const Expr count =
        analyzer_.simplify(stable(ceildiv(index(node.extent), step), "count", bindings));
    if (is_int(count, 1) && node.kind != LoopKind::kThreadBinding && !contains<Jump>(node.body)) {
      stand_for(node.var, min, bindings);
      return with_bindings(bindings, mutate(node.body));
    }
    const Var counter(node.var.name(), kInt64);
    stand_for(node.var, min + counter * step, bindings);
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(counter, range(count));
    return with_bindings(bindings, For{counter,
                                       constant(kInt64, 0),
                                       count,
                                       mutate(node.body),
                                       node.kind,
                                       {},
                                       node.thread,
                                       node.annotations,
                                       node.span});
  }

  void define_view(const MatchBuffer& match, Bindings& bindings) {
    const Buffer& view = match.buffer;
    std::vector<Expr> mins;
    for (const Range& range : match.source.ranges) mins.push_back(range.min);
    auto [source, origin] = element(match.source.buffer, mins);
    for (Expr& start : origin) start = stable(start, "origin", bindings);

    const auto define_free = [&](const Expr& part, const Expr& value) {
      const Var var = Var::from(part);
      if (var && !uses(value, var)) stand_for(var, value, bindings);
    };
    const std::vector<Expr> strides = strides_of(source);
    const size_t rank = view->shape.size();
    for (size_t axis = 0; axis < rank; ++axis) {
      define_free(view->shape[axis], index(match.source.ranges[mins.size() - rank + axis].extent));
      if (!view->strides.empty())
        define_free(view->strides[axis], strides[strides.size() - rank + axis]);
    }
    define_free(view->elem_offset, flat_index(source, origin));
    if (Var::from(view->elem_offset)) {
      values_[view->data] = source->data;
    } else {
      values_[view->data] = Expr(kHandle, Call{Op::kAddressOf, {load(source, origin)}});
    }
    views_[view] = {source, std::move(origin)};
  }

  Stmt lower_block(const Block& block) {
    const Expr predicate = block.predicate ? index(block.predicate) : Expr();
    Bindings bindings;
    Expr is_first;
    for (const IterVar& iter : block.iters) {
      stand_for(iter.var, index(iter.binding), bindings);
      if (iter.kind == IterKind::kReduce)
        is_first = logical_and(is_first, index(eq(iter.var, iter.domain.min)));
    }
    for (const MatchBuffer& match : block.matches) define_view(match, bindings);
    Stmt body =
        seq({block.init ? guarded(is_first, mutate(block.init)) : Stmt(), mutate(block.body)});
    note_alignments(block);
    for (size_t i = block.allocations.size(); i-- > 0;)
      body = Allocate{mutate(block.allocations[i]), body, alignments_[block.allocations[i]]};
    return guarded(predicate, with_bindings(bindings, body));
  }

  /// `storage_align` marks the block that writes a buffer, and the marks move to its allocation.
  void note_alignments(const Block& block) {
    using List = std::vector<Attribute>;
    const auto found = block.annotations.find(kStrideAlignments);
    const List* entries =
        found == block.annotations.end() ? nullptr : std::get_if<List>(&found->second.value);
    for (size_t i = 0; entries && i < entries->size(); ++i) {
      const std::vector<int64_t> entry = integers_in((*entries)[i], kStrideAlignments);
      if (entry.size() != 4 || entry[0] < 0 || entry[0] >= std::ssize(block.writes)) continue;
      Attributes& marks = alignments_[block.writes[entry[0]].buffer];
      std::get<List>(marks.try_emplace(kStrideAlignments, Attribute{List()}).first->second.value)
          .push_back((*entries)[i]);
    }
  }

  struct View {
    Buffer source;
    std::vector<Expr> origin;
  };

  Analyzer& analyzer_;
  VarMap values_;
  BufferMap buffers_;
  std::unordered_map<Buffer, Attributes> alignments_;
  std::unordered_map<Buffer, View> views_;
};

}  // namespace

Stmt remove_blocks(Analyzer& analyzer, const Stmt& body) {
  return BlockRemover(analyzer).mutate(body);
}

}  // namespace tilewright::passes
