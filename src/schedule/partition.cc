// The primitives that turn consecutive loops into one, and one into consecutive loops.
#include "tilewright/arith/block_regions.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

/// A buffer that one side writes and the other touches, or null.
Buffer conflict(const Touches& a, const Touches& b) {
  for (const auto& [writer, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const Buffer& buffer : writer->writes) {
      if (other->touches(buffer)) return buffer;
    }
  }
  return {};
}

/// The loops from the statement of `parent` that holds `loop`, down to `loop`.
std::vector<LoopAt> chain_to(const LoopAt& loop, size_t parent_depth) {
  std::vector<LoopAt> chain;
  for (size_t length = parent_depth + 1; length <= loop.path.size(); ++length) {
    if (!loop.path[length - 1]->as<For>())
      refuse("{} shares the loops or the block round it with other statements", loop);
    require_plain(chain.emplace_back(LoopAt{loop.prefix(length)}));
  }
  return chain;
}

/// Narrows the blocks of one part of a partitioned loop to what that part runs.
Stmt narrow(Analyzer& analyzer, const Stmt& stmt, const Iterator& part) {
  if (!stmt.as<Block>()) {
    return map_children(stmt, [&](const Stmt& child) { return narrow(analyzer, child, part); });
  }
  Block block = *stmt.as<Block>();
  block.name += "_" + part.var.name();
  for (IterVar& iter : block.iters) {
    // A reduction axis keeps its domain, whose minimum is where the init runs.
    if (iter.kind == IterKind::kSpatial && iter.binding.is(part.var)) iter.domain = part.range;
  }
  const Analyzer::Scope scope(analyzer);
  bind_axes(analyzer, block);
  const arith::BlockRegions regions = arith::infer_regions(block);
  block.reads = relaxed(analyzer, regions.reads, {}, iterators_of(block));
  block.writes = relaxed(analyzer, regions.writes, {}, iterators_of(block));
  return block;
}

}  // namespace

Var merge(State& state, const std::vector<LoopAt>& loops) {
  return merge_despite(state, loops, {});
}

Var merge_despite(State& state, const std::vector<LoopAt>& loops,
                  const std::vector<Buffer>& running) {
  if (loops.size() < 2) refuse("it takes two loops or more");
  size_t depth = loops[0].path.size();
  for (size_t i = 1; i < loops.size(); ++i)
    depth = std::min(depth, common_depth(loops[0], loops[i]));
  if (depth == 0 || !loops[0].path[depth - 1]->as<Seq>())
    refuse("the loops are not in one sequence of statements");
  const Place parent = loops[0].prefix(depth);
  std::vector<Stmt> stmts = statements(parent.stmt());
  const auto position = [&](const LoopAt& loop) {
    return static_cast<size_t>(loop.path[depth] - parent.stmt().as<Seq>()->stmts.data());
  };

  const std::vector<LoopAt> model = chain_to(loops[0], depth);
  Analyzer analyzer = model[0].context();
  VarMap merged;
  for (const LoopAt& loop : model) merged[loop->var] = renamed(loop->var, "_m");
  std::vector<Stmt> bodies;
  for (const LoopAt& loop : loops) {
    if (!stmts[position(loop)]) refuse("{} is in a nest that is given twice", loop);
    const std::vector<LoopAt> chain = chain_to(loop, depth);
    if (chain.size() != model.size()) refuse("{} and {} are at different depths", loops[0], loop);
    for (size_t i = 0; i < chain.size(); ++i) {
      merged[chain[i]->var] = Expr(merged.at(model[i]->var));
      if (chain[i]->extent.reads_memory() ||
          !analyzer.proves_equal(substitute(chain[i]->extent, merged),
                                 substitute(model[i]->extent, merged))) {
        refuse("{} and {} have different extents", model[i], chain[i]);
      }
    }
    bodies.push_back(substitute(loop->body, merged));
    stmts[position(loop)] = {};
  }
  Stmt nest = seq(bodies);
  for (size_t i = model.size(); i-- > 0;) {
    nest = loop(Var::from(merged.at(model[i]->var)), substitute(model[i]->extent, merged), nest);
  }

  // The new loop takes the last one's place.
  const size_t target = position(loops.back());
  const Accesses all = arith::collect_accesses(analyzer, nest);
  for (size_t i = 0; i < loops.size(); ++i) {
    const Touches touches = touches_of(loops[i].stmt());
    const auto [from, to] = std::minmax({position(loops[i]), target});
    for (size_t passed = from; passed < to; ++passed) {
      if (const Buffer buffer =
              stmts[passed] ? conflict(touches, touches_of(stmts[passed])) : Buffer()) {
        refuse("{} cannot move past a statement that also uses {}", loops[i], buffer);
      }
    }
    for (size_t j = 0; j < i; ++j) {
      Touches earlier = touches_of(loops[j].stmt());
      Touches later = touches;
      while (const Buffer buffer = conflict(earlier, later)) {
        const bool stays_apart = std::ranges::all_of(model, [&](const LoopAt& each) {
          return arith::iterations_are_disjoint(analyzer, accesses_to(buffer, all),
                                                Var::from(merged.at(each->var)));
        });
        if ((!stays_apart && !contains(running, buffer)) ||
            position(loops[j]) > position(loops[i])) {
          refuse("cannot prove that {} and {} keep the order of their accesses to {}", loops[j],
                 loops[i], buffer);
        }
        std::erase(earlier.writes, buffer);
        std::erase(later.writes, buffer);
      }
    }
  }
  stmts[target] = nest;
  Draft draft(parent.func);
  draft.replace(parent, seq(std::move(stmts)));
  draft.commit(state);
  return Var::from(merged.at(model.back()->var));
}

std::vector<Var> loop_partition(State& state, const LoopAt& loop, Factors factors,
                                bool preserve_unit_iters) {
  require_plain(loop);
  Analyzer analyzer = loop.context();
  const std::optional<size_t> inferred = check_factors(analyzer, loop, factors);
  const DType dtype = loop->var.dtype();
  Expr rest = cast(kInt64, loop->extent);
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i == inferred) continue;
    if (!analyzer.proves(gt(factors[i], 0)) || !analyzer.proves(lt(factors[i], rest)))
      refuse("cannot prove that the factors add up to less than the extent of {}", loop);
    rest = rest - factors[i];
  }
  (inferred ? factors[*inferred] : factors.emplace_back()) = rest;
  const std::vector<BlockAt> blocks = child_blocks(loop);
  const std::string prefix = (blocks.empty() ? "" : blocks[0]->name + "_") + loop->var.name();

  analyzer.keep_unit_variables(preserve_unit_iters);
  std::vector<Var> vars;
  std::vector<Stmt> parts;
  Expr start = constant(dtype, 0);
  for (const Expr& factor : factors) {
    const std::string number = std::to_string(vars.size());
    const Iterator part{vars.emplace_back(renamed(loop->var, number)),
                        {start, analyzer.simplify(cast(dtype, factor))}};
    const Stmt nest = For{.var = part.var,
                          .min = start,
                          .extent = part.range.extent,
                          .body = clone(loop->body, {{loop->var, part.var}}),
                          .span = loop->span};
    parts.emplace_back(Block{.name = prefix + number + "_partition",
                             .body = simplify_bindings(analyzer, narrow(analyzer, nest, part))});
    start = analyzer.simplify(start + part.range.extent);
  }
  Draft draft(loop.func);
  draft.replace(loop, Block{.name = prefix + "_common", .body = seq(std::move(parts))});
  draft.commit(state);
  return vars;
}

}  // namespace tilewright::schedule
