// Overlaps the copies of later iterations with the work of this one.
#include "tilewright/lower/gpu/pipeline.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/ptx.h"
#include "tilewright/support/integer.h"

namespace tilewright::gpu {
namespace {

constexpr int kFirstAsyncCapability = 80;

Stmt wait_for_copies(int64_t pending) {
  return instruction(fmt::format("wait_copies_{}", pending),
                     fmt::format("cp.async.wait_group {};", pending));
}

class Pipeliner : public passes::ScopedMutator {
 public:
  Pipeliner(Analyzer& analyzer, const Stmt& body, Kernel& kernel)
      : ScopedMutator(analyzer), kernel_(kernel), written_(written_by(body)) {
    for (const ThreadAxis& axis : kernel.block) {
      if (axis.var) varying_.insert(axis.var);
    }
  }
  using ScopedMutator::mutate;

  Stmt mutate(const Stmt& stmt) override {
    const auto* node = stmt.as<For>();
    const int64_t count = node ? stages_of(*node) : 1;
    const bool is_plain =
        count > 1 && !uses_any(node->min + node->extent, varying_) && !passes::contains<Jump>(stmt);
    const std::optional<Stages> stages = is_plain ? Stages::of(*node, written_) : std::nullopt;
    return stages ? pipelined(*node, *stages, count) : ScopedMutator::mutate(stmt);
  }

 private:
  Stmt pipelined(const For& node, const Stages& stages, int64_t count) {
    const bool is_async = kernel_.gpu.capability >= kFirstAsyncCapability;
    std::vector<Ring> rings;
    for (const Buffer& tile : stages.tiles) {
      kernel_.synchronized.insert(rings.emplace_back(tile, count).all->data);
      kernel_.aligned.insert(tile->data);
    }
    const auto in_slot = [&](const Expr& step, Stmt body) {
      for (const Ring& ring : rings) body = ring.at(floormod(step, count), body);
      return body;
    };
    const auto fetch = [&](const Expr& step) {
      const Stmt copies = in_slot(step, clone(seq(stages.copies), {{node.var, node.min + step}}));
      if (!is_async) return guarded(lt(step, node.extent), copies);
      return seq(
          {guarded(lt(step, node.extent), Attr{integer(0), kAsyncCopies, integer(1), copies}),
           instruction("commit_copies", "cp.async.commit_group;")});
    };
    const Var early("stage", kInt64);
    const Expr step = node.var - node.min;
    For main = node;
    main.kind = LoopKind::kSerial;
    main.annotations = {{kRolled, {boolean(true)}}};
    main.body = seq({is_async ? wait_for_copies(count - 2) : Stmt(), kernel_.barrier,
                     fetch(step + (count - 1)), in_slot(step, stages.rest)});
    Stmt body = seq({loop(early, constant(kInt64, count - 1), fetch(early), LoopKind::kUnrolled),
                     main, kernel_.barrier});
    for (const Ring& ring : rings) body = Allocate{ring.all, body};
    return body;
  }

  Kernel& kernel_;
  VarSet written_;
  VarSet varying_;
};

/// The copy that `write` is, in pieces of one width. Null unless cp.async can do it.
Stmt as_async_copy(const Store& write, const Kernel& kernel) {
  Expr value = write.value;
  Expr is_present;
  while (const Call* choice = as_call(value, Op::kIfThenElse)) {
    if (choice->args[0].dtype().is_vector()) return {};
    const bool is_first = is_cleared(choice->args[2]);
    if (!is_first && !is_cleared(choice->args[1])) return {};
    is_present = logical_and(is_present, is_first ? choice->args[0] : logical_not(choice->args[0]));
    value = Expr(choice->args[is_first ? 1 : 2]);
  }
  const auto* read = value.as<Load>();
  if (!read || read->predicate || write.predicate || !is_shared(write.buffer->scope) ||
      !is_global(read->buffer->scope))
    return {};
  const DType element = write.buffer->dtype;
  const auto width_of = [&](const Buffer& buffer, const Expr& index) {
    return index.dtype().is_vector()
               ? access_width(index, element, kernel.aligned.contains(buffer->data))
               : element.bytes();
  };
  const auto start_of = [](const Expr& index) {
    return index.as<Ramp>() ? index.as<Ramp>()->base : index;
  };
  const int64_t width =
      std::min(width_of(write.buffer, write.indices[0]), width_of(read->buffer, read->indices[0]));
  if (width < 4) return {};

  std::vector<Stmt> pieces;
  for (int64_t done = 0; done < value.dtype().lanes; done += width / element.bytes()) {
    std::vector<Operand> operands{
        shared_address(write.buffer, start_of(write.indices[0]) + done, Use::kWrite),
        pointer(read->buffer, start_of(read->indices[0]) + done, Use::kRead)};
    if (is_present) operands.emplace_back(select(is_present, integer(width), integer(0)));
    pieces.push_back(
        instruction(fmt::format("copy_{}{}", width, is_present ? "_or_zero" : ""),
                    fmt::format("cp.async.{}.shared.global [$0], [$1], {}{};",
                                width == 16 ? "cg" : "ca", width, is_present ? ", $2" : ""),
                    std::move(operands)));
  }
  return seq(std::move(pieces));
}

}  // namespace

VarSet written_by(const Stmt& stmt) {
  VarSet written;
  for_each<Store>(stmt, [&](const Store& store) { written.insert(store.buffer->data); });
  walk(stmt, [&](const Expr& expr) {
    if (const Call* call = as_call(expr, Op::kAddressOf))
      written.insert(call->args[0].as<Load>()->buffer->data);
    if (const Call* call = as_call(expr, Op::kAccessPtr); call && call->args[1].as<Variable>()) {
      if (!is_int(call->args[4], static_cast<int64_t>(Use::kRead)))
        written.insert(Var::from(call->args[1]));
      return false;
    }
    if (expr.dtype().is_handle() && expr.as<Variable>()) written.insert(Var::from(expr));
    return true;
  });
  return written;
}

std::optional<Stages> Stages::of(const For& loop, const VarSet& written) {
  std::vector<Buffer> buffers;
  const Stmt* body = &loop.body;
  for (; const auto* allocate = body->as<Allocate>(); body = &allocate->body)
    buffers.push_back(allocate->buffer);
  Stages stages;
  std::vector<Stmt> rest;
  const std::vector<Stmt> steps = statements(*body);
  for (const Stmt& step : steps) {
    const VarSet targets = written_by(step);
    const auto tile = std::ranges::find_if(buffers, [&](const Buffer& buffer) {
      return is_shared(buffer->scope) && constant_size(buffer) && targets.contains(buffer->data);
    });
    const auto depends = [&](const Var& var) {
      return written.contains(var) && var != (*tile)->data;
    };
    const auto also_writes = [&](const Stmt& other) {
      return !other.is(step) && written_by(other).contains((*tile)->data);
    };
    bool is_copy = tile != buffers.end() && !passes::has_effects(step) &&
                   std::ranges::none_of(free_variables(step), depends) &&
                   std::ranges::none_of(steps, also_writes);
    // What a step has itself put in shared memory would not have arrived when it reads it.
    for_each<Load>(step, [&](const Load& read) { is_copy &= !is_shared(read.buffer->scope); });
    (is_copy ? stages.copies : rest).push_back(step);
    if (!is_copy) continue;
    stages.tiles.push_back(*tile);
    buffers.erase(tile);
  }
  if (stages.copies.empty()) return std::nullopt;
  stages.rest = seq(std::move(rest));
  for (size_t i = buffers.size(); i-- > 0;) stages.rest = Allocate{buffers[i], stages.rest};
  return stages;
}

Ring::Ring(const Buffer& of_tile, int64_t count)
    : tile(of_tile),
      pitch(round_up(*constant_size(tile),
                     std::max<int64_t>(tile->alignment, 16) / tile->dtype.bytes())) {
  BufferFields fields = *make_buffer(tile->name + "_stages", tile->dtype,
                                     {constant(kInt64, pitch * count)}, tile->scope);
  fields.alignment = tile->alignment;
  all = Buffer(std::move(fields));
}

Stmt Ring::at(const Expr& slot, Stmt body) const {
  if (!mentions(body, tile->data)) return body;
  return Let{tile->data, pointer(all, slot * pitch, Use::kUpdate, pitch), std::move(body)};
}

Stmt pipeline_loops(Analyzer& analyzer, const Stmt& body, Kernel& kernel) {
  return Pipeliner(analyzer, body, kernel).mutate(body);
}

Stmt issue_async_copies(const Stmt& body, const Kernel& kernel) {
  return rewrite(body, [&](const Stmt& stmt) -> Stmt {
    const auto* scope = stmt.as<Attr>();
    if (!scope || scope->key != kAsyncCopies) return stmt;
    return rewrite(scope->body, [&](const Stmt& step) {
      const Stmt copy = step.as<Store>() ? as_async_copy(*step.as<Store>(), kernel) : Stmt();
      return copy ? copy : step;
    });
  });
}

}  // namespace tilewright::gpu
