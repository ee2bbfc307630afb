// Nests that touch fragments, done by the threads that hold their elements.
#include <algorithm>
#include <numeric>

#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/tiles/lowering.h"

namespace tilewright::gpu {
namespace {

Stmt wait_for_stores(int64_t pending) {
  return instruction(fmt::format("wait_stores_{}", pending),
                     fmt::format("cp.async.bulk.wait_group.read {};", pending));
}

}  // namespace

Expr TileLowering::row_at(const Position& at) const {
  return (at.slab * warps_[0] + floormod(warp_, warps_[0])) * kSlabRows + at.half * 8 +
         floordiv(lane_, 4);
}

Expr TileLowering::column_at(const Position& at, const Fragment& fragment) const {
  return floordiv(warp_, warps_[0]) * fragment.columns + at.group * 8 + floormod(lane_, 4) * 2 +
         at.pair;
}

Stmt TileLowering::at_position(const Stmt& stmt, const TileNest& nest, const std::vector<Var>& axes,
                               const Position& at, const Fragment& shape) {
  const auto register_in = [&](const Fragment& fragment) {
    if (fragment.axes.size() == 1) return at.slab * 2 + at.half;
    return at.slab * (fragment.columns / 2) + at.group * 4 + at.half * 2 + at.pair;
  };
  Stmt body = rewrite(stmt, [&](const Expr& expr) {
    const auto found =
        expr.as<Load>() ? fragments_.find(expr.as<Load>()->buffer) : fragments_.end();
    return found == fragments_.end()
               ? expr
               : cast(expr.dtype(), load(found->second.registers, {register_in(found->second)}));
  });
  body = rewrite(body, [&](const Stmt& step) {
    const auto found =
        step.as<Store>() ? fragments_.find(step.as<Store>()->buffer) : fragments_.end();
    return found == fragments_.end() ? step
                                     : store(found->second.registers, {register_in(found->second)},
                                             step.as<Store>()->value);
  });
  VarMap element{{axes[0], row_at(at)}};
  if (at.group) element[axes[1]] = column_at(at, shape);
  Expr is_inside = at.group || axes.size() == 1 ? nest.guard : Expr();
  for (const auto& [var, value] : element)
    is_inside = logical_and(is_inside, lt(var, nest.extent_of(var)));
  return in_storage(substitute(guarded(is_inside, body), element));
}

Stmt TileLowering::over_groups(const Position& at, int64_t groups, const Expr& first,
                               FunctionRef<Stmt(const Position&)> body) {
  const Var pair("pair", kInt64);
  analyzer_.bind(pair, range(wide(2)));
  return unrolled("group", groups, [&](const Expr& group) {
    return unrolled("half", at.half ? 1 : 2, [&](const Expr& half) {
      return loop(pair, wide(2), body({at.slab, at.half ? at.half : half, first + group, pair}),
                  LoopKind::kVectorized);
    });
  });
}

Stmt TileLowering::over_rows(const Fragment& shape, FunctionRef<Stmt(const Position&)> body) {
  return unrolled("slab", shape.slabs, [&](const Expr& slab) {
    return unrolled("half", 2, [&](const Expr& half) { return body({slab, half}); });
  });
}

/// Each of the four lanes that hold a row folds its own columns, and then they exchange.
Stmt TileLowering::reduce_rows(const TileNest& nest, const std::vector<Var>& axes,
                               const Fragment& shape) {
  const std::optional<arith::Update> update = arith::match_update(nest.body);
  if (!update || warps_[1] != 1) {
    fail_at(nest.store.span, ErrorKind::kProgram,
            "to be reduced into `{}`, a row must be in one warp, and its terms in any order",
            std::string(nest.store.buffer->name));
  }
  std::vector<Buffer> targets;
  std::vector<Buffer> parts;
  for (const Store* write : update->stores) {
    targets.push_back(write->buffer);
    parts.push_back(
        make_buffer(write->buffer->name + "_part", write->buffer->dtype, {wide(2)}, "local"));
  }
  const auto values_at = [](const std::vector<Buffer>& buffers, const arith::Exprs& at) {
    arith::Exprs values;
    for (const Buffer& buffer : buffers) values.push_back(load(buffer, at));
    return values;
  };
  // An argmin has no identity, and loses nothing by meeting its running value again.
  const arith::Exprs start =
      update->identity.empty() ? values_at(targets, nest.store.indices) : update->identity;
  // With its operands named, a choice needs no branch.
  const auto take_in = [&](const Expr& at, const arith::Exprs& terms) {
    passes::Bindings bindings;
    const auto named = [&](arith::Exprs values) {
      for (Expr& value : values)
        value = bindings.emplace_back(Var("value", value.dtype()), value).first;
      return values;
    };
    const arith::Exprs running = named(values_at(parts, {at}));
    const arith::Exprs results = update->combine(running, named(terms));
    std::vector<Stmt> stores;
    for (const Buffer& part : parts) stores.push_back(store(part, {at}, results[stores.size()]));
    return passes::with_bindings(bindings, seq(std::move(stores)));
  };
  const Stmt fold = take_in(wide(0), values_at(parts, {wide(1)}));
  return over_rows(shape, [&](const Position& row) {
    std::vector<Stmt> steps;
    for (size_t i = 0; i < 2 * parts.size(); ++i)
      steps.push_back(store(parts[i / 2], {wide(static_cast<int64_t>(i % 2))}, start[i / 2]));
    steps = {at_position(seq(steps), nest, axes, row, shape)};
    steps.push_back(over_groups(row, shape.columns / 8, wide(0), [&](const Position& at) {
      return at_position(take_in(at.pair, update->terms), nest, axes, at, shape);
    }));
    steps.push_back(fold);
    for (const int64_t distance : {1, 2}) {
      for (const Buffer& part : parts) {
        steps.push_back(store(part, {wide(1)},
                              intrinsic(part->dtype, "tvm_warp_shuffle_xor",
                                        {constant(kUInt32, -1), load(part, {wide(0)}),
                                         integer(distance), integer(kWarpSize)})));
      }
      steps.push_back(clone(fold));
    }
    steps.push_back(
        at_position(update->rebuild(targets, nest.store.indices, values_at(parts, {wide(0)})), nest,
                    axes, row, shape));
    Stmt body = seq(std::move(steps));
    for (const Buffer& part : parts) body = Allocate{part, body};
    return body;
  });
}

/// A warp gathers a panel of a slab in a buffer of its own, so that no other has to wait for it.
Stmt TileLowering::write_through_shared(const TileNest& nest, const std::vector<Var>& axes,
                                        const Fragment& shape) {
  const Store& write = nest.store;
  SharedTile slab(
      make_buffer(write.buffer->name + "_lines", write.buffer->dtype, {wide(1)}, "shared"),
      kSlabRows, shape.columns);
  const int64_t panels = shape.columns / slab.panel;
  Expr is_inside = nest.guard;
  for (const Var& axis : axes) is_inside = logical_and(is_inside, lt(axis, nest.extent_of(axis)));
  TileNest whole = nest;
  for (arith::Iterator& loop : whole.loops)
    loop.range.extent =
        wide(loop.var == axes[0] ? shape.slabs * warps_[0] * kSlabRows : shape.columns * warps_[1]);
  const std::optional<Box> box =
      box_for({write.buffer, write.indices}, is_inside, whole, axes[0], axes[1], slab, kSlabRows);
  const int64_t buffers =
      box ? std::gcd(integers_in(kernel_.annotations, kOutputBuffers)[0], shape.slabs * panels) : 1;
  const int64_t size = kSlabRows * slab.panel;
  BufferFields storage = *slab.flat;
  storage.shape = {wide(workers_ / kWarpSize * buffers * size)};
  slab.flat = lasting_.emplace_back(std::move(storage));
  if (box) closing_ = guarded(eq(lane_, 0), wait_for_stores(0));

  return unrolled("slab", shape.slabs, [&](const Expr& which) {
    return unrolled("panel", panels, [&](const Expr& panel) {
      const Expr start = (warp_ * buffers + floormod(which * panels + panel, buffers)) * size;
      const Stmt gather =
          over_groups({which}, slab.panel / 8, panel * (slab.panel / 8), [&](const Position& at) {
            const Expr offset = slab.offset(
                analyzer_, at.half * 8 + floordiv(lane_, 4),
                (at.group - panel * (slab.panel / 8)) * 8 + floormod(lane_, 4) * 2 + at.pair);
            // Only a value that reads an array has to keep to the guard.
            bool reads_array = false;
            for_each<Load>(write.value, [&](const Load& read) {
              reads_array |= !fragments_.contains(read.buffer);
            });
            TileNest unguarded = whole;
            unguarded.guard = {};
            return at_position(store(slab.flat, {start + offset}, write.value),
                               reads_array ? nest : unguarded, axes, at, shape);
          });
      const Expr row = (which * warps_[0] + floormod(warp_, warps_[0])) * kSlabRows;
      const Expr column = floordiv(warp_, warps_[0]) * shape.columns + panel * slab.panel;
      if (box) {
        const Stmt send =
            seq({store_box(*box, shared_address(slab.flat, start, Use::kRead), row, column),
                 instruction("commit_stores", "cp.async.bulk.commit_group;")});
        return seq({guarded(eq(lane_, 0), wait_for_stores(buffers - 1)), warp_barrier(), gather,
                    publish_writes(), warp_barrier(), guarded(eq(lane_, 0), send)});
      }
      const int64_t chunk = kChunkBytes / write.buffer->dtype.bytes();
      const Var element("element", kInt64);
      analyzer_.bind(element, range(wide(chunk)));
      const Stmt send =
          unrolled("line", std::max<int64_t>(size / chunk / kWarpSize, 1), [&](const Expr& line) {
            const Expr at = (line * kWarpSize + lane_) * chunk + element;
            const Expr r = floordiv(at, slab.panel);
            const Expr c = floormod(at, slab.panel);
            const Stmt copy =
                store(write.buffer, write.indices,
                      load(slab.flat, {start + slab.offset(analyzer_, r, c)}), {}, write.span);
            const Stmt placed =
                substitute(guarded(is_inside, copy), {{axes[0], row + r}, {axes[1], column + c}});
            return loop(element, wide(chunk), guarded(lt(at, size), placed), LoopKind::kVectorized);
          });
      return seq({warp_barrier(), gather, warp_barrier(), send});
    });
  });
}

Stmt TileLowering::with_row_reciprocals(const Stmt& body, FunctionRef<Stmt(const Stmt&)> lowered) {
  if (!kernel_.has_short_maths) return lowered(body);
  const auto number = [](double value) { return float_constant(kFloat32, value); };
  Expr are_normal;
  const Stmt multiplying = rewrite(body, [&](const Expr& expr) {
    const Binary* quotient = expr.dtype() == kFloat32 ? as_binary(expr, BinaryOp::kDiv) : nullptr;
    const Load* divisor = quotient ? quotient->b.as<Load>() : nullptr;
    const auto row = divisor ? fragments_.find(divisor->buffer) : fragments_.end();
    if (row == fragments_.end() || row->second.axes.size() != 1) return expr;
    for (int64_t i = 0; i < 2 * row->second.slabs; ++i) {
      const Expr size = call(Op::kAbs, {load(row->second.registers, {wide(i)})});
      are_normal = logical_and(are_normal,
                               logical_and(ge(size, number(0x1p-126)), le(size, number(0x1p126))));
    }
    return quotient->a * (number(1) / quotient->b);
  });
  return are_normal ? If{are_normal, lowered(multiplying), lowered(clone(body))} : lowered(body);
}

Stmt TileLowering::lower_fragment_nest(const TileNest& nest) {
  const Store& write = nest.store;
  const Fragment* shape = nullptr;
  std::vector<Var> axes;
  const auto see = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
    const auto found = fragments_.find(buffer);
    if (found == fragments_.end()) return;
    const Fragment& fragment = found->second;
    bool fits =
        !shape || (shape->slabs == fragment.slabs &&
                   (shape->columns == fragment.columns || shape->columns * fragment.columns == 0));
    for (size_t i = 0; i < fragment.axes.size(); ++i) {
      const Var var = Var::from(indices[fragment.axes[i]]);
      if (i == axes.size()) axes.push_back(var);
      fits = fits && nest.extent_of(var) > 0 && axes[i] == var && (i == 0 || axes[0] != var);
    }
    if (!fits) {
      fail_at(
          write.span, ErrorKind::kProgram,
          "the fragment `{}` must be indexed by the loops of a nest, as its other fragments are; "
          "`decompose_reduction` gives an init a nest of its own",
          std::string(buffer->name));
    }
    if (!shape || fragment.columns > 0) shape = &fragment;
  };
  for_each<Store>(nest.body, [&](const Store& each) { see(each.buffer, each.indices); });
  for_each<Load>(nest.body, [&](const Load& read) { see(read.buffer, read.indices); });
  if (axes.size() != nest.loops.size()) {
    fail_at(write.span, ErrorKind::kProgram,
            "the nest that writes `{}` has a loop that its fragments do not",
            std::string(write.buffer->name));
  }

  const Analyzer::Scope scope(analyzer_);
  const auto target = fragments_.find(write.buffer);
  const auto is_row = [&](const Store& each) {
    return fragments_.contains(each.buffer) && fragments_.at(each.buffer).axes.size() < axes.size();
  };
  if (passes::contains<Store>(nest.body, is_row)) return reduce_rows(nest, axes, *shape);
  if (target == fragments_.end()) require_independent(nest);
  if (axes.size() == 1) {
    const Expr is_writer = target == fragments_.end()
                               ? logical_and(eq(floormod(lane_, 4), 0), lt(warp_, warps_[0]))
                               : Expr();
    return guarded(is_writer, over_rows(*shape, [&](const Position& at) {
                     return at_position(nest.body, nest, axes, at, *shape);
                   }));
  }
  const std::vector<int64_t> buffers = integers_in(kernel_.annotations, kOutputBuffers);
  const bool is_last_use =
      is_global(write.buffer->scope) && !kernel_.exchanged.contains(write.buffer->data);
  if (is_last_use && !buffers.empty() && buffers[0] > 0 &&
      shape->columns * write.buffer->dtype.bytes() % (2 * kChunkBytes) == 0)
    return write_through_shared(nest, axes, *shape);
  return with_row_reciprocals(nest.body, [&](const Stmt& body) {
    return unrolled("slab", shape->slabs, [&](const Expr& slab) {
      return over_groups({slab}, shape->columns / 8, wide(0), [&](const Position& at) {
        return at_position(body, nest, axes, at, *shape);
      });
    });
  });
}

}  // namespace tilewright::gpu
