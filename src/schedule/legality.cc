#include "tilewright/schedule/legality.h"

#include "tilewright/ir/equal.h"
#include "tilewright/schedule/reducer.h"

namespace tilewright::schedule {
namespace {

/// Whether anything in `stmt`, apart from `skipped`, touches `buffer`.
bool is_touched_outside(const Place& root, const Stmt& skipped, const Buffer& buffer) {
  const Dataflow flow(BlockAt{root});
  for (const Stage& stage : flow.stages()) {
    if (!stage.touches.touches(buffer) || stage.is_within(skipped)) continue;
    bool holds_it = false;
    if (stage.block()) {
      walk(stage.stmt(),
           [&](const Stmt& stmt) { return !(holds_it = holds_it || stmt.is(skipped)); });
    }
    if (!holds_it || is_touched_outside(stage, skipped, buffer)) return true;
  }
  return false;
}

void require_independent(const LoopAt& loop, const Touches* only) {
  if (is_int(loop->extent, 1)) return;
  Analyzer analyzer = loop.context();
  std::vector<Buffer> written = touches_of(loop.stmt()).writes;
  std::erase_if(written, [&](const Buffer& buffer) { return only && !only->touches(buffer); });
  Accesses all = arith::collect_accesses(analyzer, loop.stmt(), written);
  for (const Buffer& buffer : written) {
    const auto others = std::ranges::stable_partition(
        all, [&](const Access& access) { return access.buffer->data == buffer->data; });
    const std::span<const Access> accesses(all.begin(), others.begin());
    if (accesses.empty()) {
      refuse("{} passes {} to a call, and no block declares what it does", loop, buffer);
    }
    if (is_private(analyzer, loop, accesses)) continue;
    if (arith::iterations_are_disjoint(analyzer, accesses, loop->var)) continue;
    if (loop->thread.starts_with("threadIdx") &&
        is_accumulator({accesses.begin(), accesses.end()}, loop->var))
      continue;
    refuse("cannot prove that the iterations of {} touch different elements of {}", loop, buffer);
  }
}

bool is_affine(const Expr& binding, const VarSet& loops) {
  bool affine = !binding.reads_memory();
  for_each<Binary>(binding, [&](const Binary& node) {
    if (node.op == BinaryOp::kAdd || node.op == BinaryOp::kSub || !uses_any(node.b, loops)) return;
    affine = affine && node.op == BinaryOp::kMul && !uses_any(node.a, loops);
  });
  return affine;
}

/// Whether every access names one element by the spatial axes themselves, which settles the usual
/// case without any algebra.
bool is_indexed_by_axes(const Block& block, const Accesses& accesses) {
  const std::vector<Expr>& indices = accesses.front().indices;
  const auto is_index = [&](const IterVar& iter) {
    return iter.kind == IterKind::kReduce || is_int(iter.domain.extent, 1) ||
           std::ranges::any_of(indices, [&](const Expr& index) { return index.is(iter.var); });
  };
  return std::ranges::all_of(block.iters, is_index) &&
         std::ranges::all_of(accesses, [&](auto& a) { return identical(a.indices, indices); });
}

/// The instances that a block's loops run, as a write to a buffer with an element for each.
Access instances_of(const BlockAt& block, bool reduction_axes_only) {
  Access runs{.is_write = true};
  std::vector<Expr> shape;
  for (const IterVar& iter : block->iters) {
    if (reduction_axes_only && iter.kind != IterKind::kReduce) continue;
    runs.indices.push_back(iter.binding - iter.domain.min);
    shape.push_back(iter.domain.extent);
  }
  runs.buffer = make_buffer("instances", kBool, std::move(shape));
  VarSet driving;
  for (const Iterator& loop : iterators_of(block.loops())) {
    if (reduction_axes_only && !uses_in_any(runs.indices, loop.var)) continue;
    runs.loops.push_back(loop);
    driving.insert(loop.var);
  }
  for (const Expr& part : conjuncts(block->predicate)) {
    if (!reduction_axes_only || uses_any(part, driving)) runs.guards.push_back(part);
  }
  return runs;
}

/// Whether each iteration of `loop` just overwrites what the stage made in the one before.
bool is_redone_by(const Stage& stage, const Var& loop) {
  const auto is_read = [&](const Buffer& buffer) { return stage.touches.reads_from(buffer); };
  return !uses(stage.stmt(), loop) && ((stage.block() && stage.block()->init) ||
                                       std::ranges::none_of(stage.touches.writes, is_read));
}

}  // namespace

Accesses accesses_to(const Buffer& buffer, const Accesses& accesses) {
  Accesses result;
  for (const Access& access : accesses) {
    if (access.buffer->data == buffer->data) result.push_back(access);
  }
  return result;
}

Accesses accesses_inside(Analyzer& analyzer, const Block& block) {
  Block bare = block;
  bare.iters.clear();
  bare.predicate = {};
  const Stmt holder = std::move(bare);
  Accesses accesses = arith::collect_accesses(analyzer, holder);
  for (Access& access : accesses) {
    if (access.block == holder.as<Block>()) access.block = &block;
  }
  return accesses;
}

std::vector<Iterator> iterators_of(const std::vector<LoopAt>& loops) {
  std::vector<Iterator> iterators;
  for (const LoopAt& loop : loops) iterators.push_back({loop->var, {loop->min, loop->extent}});
  return iterators;
}

std::vector<Iterator> iterators_of(const Block& block) {
  std::vector<Iterator> iterators;
  for (const IterVar& iter : block.iters) iterators.push_back({iter.var, iter.domain});
  return iterators;
}

std::vector<Var> vars_of(const std::vector<Iterator>& iterators) {
  std::vector<Var> vars;
  for (const Iterator& iterator : iterators) vars.push_back(iterator.var);
  return vars;
}

bool is_concurrent(const For& loop) {
  return loop.kind != LoopKind::kSerial && loop.kind != LoopKind::kUnrolled;
}

bool share_storage(const For& loop, const Buffer& buffer) {
  if (buffer->scope == "warp") return loop.thread == "threadIdx.x";
  return buffer->scope.starts_with("shared") &&
         (loop.thread.starts_with("threadIdx") || loop.thread.starts_with("vthread"));
}

VarSet threads_sharing(const Place& place, const std::vector<Buffer>& buffers) {
  VarSet threads;
  for (const Stmt* stmt : place.path) {
    const auto* loop = stmt->as<For>();
    if (loop && std::ranges::any_of(buffers, [&](auto& b) { return share_storage(*loop, b); }))
      threads.insert(loop->var);
  }
  return threads;
}

bool is_private(Analyzer& analyzer, const LoopAt& loop, std::span<const Access> accesses) {
  const Buffer& buffer = accesses.front().buffer;
  const std::optional<BlockAt> owner = allocator_of(loop, buffer);
  return owner && !is_touched_outside(*owner, loop.stmt(), buffer) &&
         arith::reads_are_covered(analyzer, accesses, loop->var);
}

void require_independent_iterations(const LoopAt& loop) { require_independent(loop, nullptr); }

void require_marks_hold(const PrimFunc& func, Id id, const VarSet& exempt) {
  const BlockAt block = locate(func, id);
  for (size_t length = 1; length < block.path.size(); ++length) {
    const auto* loop = block.path[length - 1]->as<For>();
    if (!loop || !is_concurrent(*loop)) continue;
    Touches touches = touches_of(block.stmt());
    if (exempt.contains(loop->var)) {
      // The threads will share out the block, but what it reads outside shared memory must be
      // theirs.
      std::erase_if(touches.reads, [&](const Buffer& buffer) {
        return share_storage(*loop, buffer) || touches.writes_to(buffer);
      });
      touches.writes.clear();
      touches.opaque.clear();
    }
    require_independent({block.prefix(length)}, &touches);
  }
}

void require_affine_bindings(const Place& place, const VarSet& loops) {
  for (const BlockAt& block : child_blocks(place)) {
    VarSet all = loops;
    for (const LoopAt& loop : block.loops()) {
      if (loop.is_within(place.stmt())) all.insert(loop->var);
    }
    for (const IterVar& iter : block->iters) {
      if (!is_affine(iter.binding, all)) {
        refuse("{} binds {} to {}, which is not affine", block, iter.var, iter.binding);
      }
    }
  }
}

void require_no_jumps(const Place& place) {
  for_each<Jump>(place.stmt(), [&](const Jump& jump) {
    if (jump.kind != JumpKind::kThreadReturn) refuse("{} holds a break, continue or return", place);
  });
}

void require_unconditional(const Place& place) {
  for (size_t i = place.path.size() - 1; i-- > 0;) {
    const Stmt& stmt = *place.path[i];
    if (const auto* block = stmt.as<Block>()) {
      if (place.path[i + 1] == &block->init) refuse("{} is inside an init", place);
      return;
    }
    const auto* loop = stmt.as<For>();
    if (loop ? loop->step && !is_int(loop->step, 1) : !stmt.as<Seq>()) {
      refuse("{} is under a condition, a binding, an allocation or a stepped loop", place);
    }
  }
}

void require_no_loop_variables(const BlockAt& block) {
  for (const LoopAt& loop : block.loops()) {
    if (uses(block->body, loop->var) || (block->init && uses(block->init, loop->var)))
      refuse("{} uses {} other than through its axes", block, loop);
  }
}

void require_sole_writer(const Dataflow& flow, const Stage& stage) {
  for (const Buffer& buffer : stage.touches.writes) {
    for (const Stage& other : flow.stages()) {
      if (&other != &stage && other.touches.writes_to(buffer)) {
        refuse("{} is not the only writer of {}: {} writes it too", stage, buffer, other);
      }
      if (&other < &stage && other.touches.reads_from(buffer)) {
        refuse("{} overwrites {}, which {} reads before it", stage, buffer, other);
      }
    }
  }
}

void require_complete(const Dataflow& flow, const Stage& stage) {
  for (const IterVar& iter : stage.block()->iters) {
    if (iter.kind != IterKind::kSpatial) {
      refuse("{} is not a complete block: its axis {} is not spatial", stage, iter.var);
    }
  }
  require_sole_writer(flow, stage);
  for (const Buffer& buffer : stage.touches.writes) {
    if (stage.touches.reads_from(buffer) && !is_self_contained(stage, buffer)) {
      refuse("{} is not a complete block: it reads {}, which it writes", stage, buffer);
    }
  }
}

void require_reduction(const Dataflow& flow, const Stage& stage) {
  const Block& block = *stage.block();
  if (!block.init) refuse("{} is not a reduction block: it has no init", stage);
  VarSet reduced;
  for (const IterVar& iter : block.iters) {
    if (iter.kind == IterKind::kReduce) {
      reduced.insert(iter.var);
    } else if (iter.kind != IterKind::kSpatial) {
      refuse("{} is not a reduction block: its axis {} neither is spatial nor reduces", stage,
             iter.var);
    }
  }
  require_sole_writer(flow, stage);
  Analyzer analyzer = stage.context();
  bind_axes(analyzer, block);
  const Accesses accesses = accesses_inside(analyzer, block);
  for (const Buffer& buffer : stage.touches.writes) {
    bool is_initialised = false;
    for (const Access& access : accesses) {
      if (access.buffer->data != buffer->data) continue;
      if (access.in_init && !access.is_write && !access.is_opaque && !is_initialised) {
        refuse("{} is not a reduction block: its init reads {}", stage, buffer);
      }
      is_initialised = is_initialised || (access.in_init && access.is_write);
      for (const Expr& index : access.indices) {
        if (!uses_any(index, reduced)) continue;
        refuse("{} is not a reduction block: a reduction axis indexes its output {}", stage,
               buffer);
      }
    }
    if (!is_initialised && stage.touches.reads_from(buffer)) {
      refuse("{} is not a reduction block: its init does not write {}", stage, buffer);
    }
  }
}

void require_functional(const Dataflow& flow, const Stage& stage) {
  if (stage.block()->init) {
    require_reduction(flow, stage);
  } else {
    require_complete(flow, stage);
  }
  require_independent_instances({stage});
}

void require_independent_instances(const BlockAt& block) {
  Analyzer analyzer = block.context();
  Accesses all;
  {
    const Analyzer::Scope scope(analyzer);
    bind_axes(analyzer, *block);
    all = accesses_inside(analyzer, *block);
  }
  for (const Buffer& buffer : touches_of(block.stmt()).writes) {
    Accesses accesses = accesses_to(buffer, all);
    if (accesses.empty()) refuse("{} does not declare how a call uses {}", block, buffer);
    if (is_indexed_by_axes(*block, accesses)) continue;
    std::vector<Iterator> axes;
    for (const bool reduces : {false, true}) {
      for (const IterVar& iter : block->iters) {
        if ((iter.kind == IterKind::kReduce) == reduces) axes.push_back({iter.var, iter.domain});
      }
    }
    for (Access& access : accesses)
      access.loops.insert(access.loops.begin(), axes.begin(), axes.end());
    for (const IterVar& iter : block->iters) {
      if (iter.kind == IterKind::kReduce || is_int(iter.domain.extent, 1)) continue;
      if (!arith::iterations_are_disjoint(analyzer, accesses, iter.var)) {
        refuse("cannot prove that {} writes different elements of {} along its axis {}", block,
               buffer, iter.var);
      }
    }
  }
}

void require_settled_inputs(const Dataflow& flow, const Stage& stage, const Place* destination) {
  for (const Buffer& buffer : stage.touches.reads) {
    const std::vector<const Stage*> writers = flow.writers(buffer);
    for (const Stage* writer : writers) {
      if (writer == &stage) continue;
      if (writer > &stage) refuse("{} reads {}, which {} overwrites later", stage, buffer, *writer);
      // Under a loop that the two share, the block may see a value that is still changing. That is
      // harmless only if the block overwrites its own result in step.
      for (size_t i = flow.scope().path.size(); i < common_depth(stage, *writer); ++i) {
        const auto* loop = stage.path[i]->as<For>();
        if (!loop || is_int(loop->extent, 1) || is_redone_by(stage, loop->var)) continue;
        const Block* block = writer->block();
        // Nor does it matter if the block stays in the iteration, and serves only that one.
        const auto stays_within = [&](const Buffer& result) {
          return flow.is_temporary(result) && is_self_contained(stage.prefix(i + 1), result);
        };
        if (block && !block->body.as<Store>() && destination &&
            destination->is_within(*stage.path[i]) &&
            std::ranges::all_of(stage.touches.writes, stays_within)) {
          continue;
        }
        if (block && writers.size() == 1 && feeds(loop->var, *block, IterKind::kSpatial) &&
            !feeds(loop->var, *block, IterKind::kReduce) &&
            (block->init || !writer->touches.reads_from(buffer))) {
          require_independent_instances({*writer});
          continue;
        }
        Analyzer analyzer = stage.prefix(i + 1).context();
        const Accesses all = arith::collect_accesses(analyzer, *stage.path[i]);
        if (!arith::iterations_are_disjoint(analyzer, accesses_to(buffer, all), loop->var)) {
          refuse("{} reads {} while {} is still changing it", stage, buffer, *stage.path[i]);
        }
      }
    }
  }
}

void require_commutative(const BlockAt& block, bool is_shuffled) {
  const auto axes = std::ranges::count_if(block->iters, [](const IterVar& iter) {
    return iter.kind == IterKind::kReduce && !is_int(iter.domain.extent, 1);
  });
  if (axes < (is_shuffled ? 1 : 2)) return;
  Analyzer analyzer = block.context();
  const Accesses all = arith::collect_accesses(analyzer, block.stmt());
  for (const Buffer& buffer : touches_of(block.stmt()).writes) {
    if (!is_commutative(accesses_to(buffer, all)))
      refuse("cannot prove that {} may update {} in another order", block, buffer);
  }
}

void require_partial_results_unused(const Dataflow& flow, const Stage& stage) {
  if (!stage.block()->init) return;
  const std::vector<const Stage*> consumers = flow.consumers(stage);
  for (const LoopAt& loop : stage.loops()) {
    if (consumers.empty() || !consumers[0]->is_within(loop.stmt())) return;
    if (is_int(loop->extent, 1) || !feeds(loop->var, *stage.block(), IterKind::kReduce)) continue;
    for (const Stage& later : flow.stages()) {
      if (&later >= consumers[0] && later.is_within(loop.stmt()) &&
          !is_redone_by(later, loop->var)) {
        refuse("{} may keep what {} has before {} ends", later, stage, loop);
      }
    }
  }
}

void require_safe_on_domain(const BlockAt& block) {
  Analyzer analyzer = inside(block);
  for (const Access& access : accesses_inside(analyzer, *block)) {
    const Analyzer::Scope scope(analyzer);
    arith::enter(analyzer, access);
    for (size_t i = 0; i < access.indices.size(); ++i) {
      const Expr& index = access.indices[i];
      if (!analyzer.proves(le(0, index)) || !analyzer.proves(lt(index, access.buffer->shape[i])))
        return require_whole_domain(block);
    }
  }
}

void require_whole_domain(const BlockAt& block, bool reduction_axes_only) {
  const Access runs = instances_of(block, reduction_axes_only);
  Access domain{.buffer = runs.buffer};
  for (const IterVar& iter : block->iters) {
    if (reduction_axes_only && iter.kind != IterKind::kReduce) continue;
    domain.indices.push_back(iter.var - iter.domain.min);
    domain.loops.push_back({iter.var, iter.domain});
  }
  Analyzer analyzer = inside(block.scope());
  if (!arith::covers(analyzer, runs, domain, {})) {
    refuse("cannot prove that the loops round {} run it over the whole of its axes", block);
  }
}

bool runs_every_instance(const BlockAt& block, const BlockAt& other) {
  Analyzer analyzer = inside(block.scope());
  return arith::covers(analyzer, instances_of(block, false), instances_of(other, false), {});
}

void require_single_visit(const BlockAt& block, const std::vector<LoopAt>& loops) {
  Analyzer analyzer = block.context();
  analyzer.assume(block->predicate);
  const std::vector<Iterator> iterators = iterators_of(loops);
  if (!arith::determines(analyzer, bindings_of(*block), iterators, vars_of(iterators))) {
    refuse("cannot prove that {} runs each of its instances only once", block);
  }
}

VarMap require_init_comes_first(const BlockAt& block) {
  VarMap firsts;
  VarMap starts;
  for (const LoopAt& loop : block.loops()) {
    starts.emplace(loop->var, loop->min);
    if (!feeds(loop->var, *block, IterKind::kSpatial)) firsts.emplace(loop->var, loop->min);
  }
  Analyzer analyzer = block.context();
  for (const IterVar& iter : block->iters) {
    if (iter.kind != IterKind::kReduce) continue;
    if (!analyzer.proves_equal(substitute(iter.binding, starts), iter.domain.min)) {
      refuse("the loops round {} do not start its axis {} at its minimum", block, iter.var);
    }
  }
  if (block->predicate) {
    analyzer.assume(block->predicate);
    VarMap reducing;
    for (const auto& [var, first] : firsts) {
      if (feeds(var, *block, IterKind::kReduce)) reducing.emplace(var, first);
    }
    for (const Expr& part : conjuncts(block->predicate)) {
      const Expr at_first = substitute(part, reducing);
      if (!at_first.is(part) && !analyzer.proves(at_first)) {
        refuse("{} may skip its init, where {} is false", block, part);
      }
    }
  }
  return firsts;
}

bool is_self_contained(const Place& place, const Buffer& buffer) {
  Analyzer analyzer = place.context();
  // The result of an empty reduction is not specified, so a symbolic one counts as having a step.
  for_each<Block>(place.stmt(), [&](const Block& block) {
    if (!block.init || !touches_of(block.init).writes_to(buffer)) return;
    for (const IterVar& iter : block.iters) {
      if (iter.kind == IterKind::kReduce) analyzer.assume(gt(iter.domain.extent, 0));
    }
  });
  Accesses accesses = arith::collect_accesses(analyzer, place.stmt(), {&buffer, 1});
  // A block's word is taken for what its calls write.
  for (Access& access : accesses) {
    if (access.is_opaque && access.is_write) {
      access.is_certain = true;
      access.is_opaque = false;
    }
  }
  const auto* loop = place.stmt().as<For>();
  return arith::reads_are_covered(analyzer, accesses, loop ? loop->var : Var());
}

}  // namespace tilewright::schedule
