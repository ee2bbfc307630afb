// Products and chains of them on the matrix units, as kernels that work on whole tiles.
#include <algorithm>
#include <cmath>
#include <memory>

#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/tiles.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/matrix_model.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {
namespace {

namespace lowering = tilewright::gpu;
using enum Product::Role;

constexpr size_t kMostPlans = 400;
/// Every matrix instruction's extents divide this.
constexpr int64_t kUnit = 16;

std::optional<Product> matrix_product(const Schedule& sch, const Group& group, const Gpu& gpu) {
  const auto* update = sch.get(group.anchor.block).body.as<Store>();
  if (gpu.capability < 80 || !update || !lowering::matrix_factors(*update)) return std::nullopt;
  std::optional<Product> product = Product::of(sch, group);
  return product && product->factors.size() == 2 ? product : std::nullopt;
}

/// Whether the factor is a plain matrix in memory, as a tensor map needs.
bool is_box(const Group& group, const Product& product, const Product::Factor& factor) {
  const Nest& nest = group.anchor.nest;
  const Operand& operand = *std::ranges::find(nest.inputs, factor.buffer, &Operand::buffer);
  const auto is_computed = [&](const Member& producer) { return producer.nest.output.buffer == factor.buffer; };
  const auto is_even = [&](const Product::Index& index) {
    std::optional<int64_t> next;
    for (auto digit = index.digits.rbegin(); digit != index.digits.rend(); ++digit) {
      const std::optional<int64_t> stride = nest.stride(operand, digit->axis, digit->extent);
      if (!stride || (next && *stride != *next)) return false;
      next = *stride * digit->extent;
    }
    return true;
  };
  const int64_t bytes = factor.buffer->dtype.bytes();
  return factor.width * bytes == kVectorBytes && (bytes == 2 || factor.dense == kK) && std::ranges::none_of(group.producers, is_computed) &&
         is_even(product.indices[factor.side]) && is_even(product.indices[kK]);
}

void describe_kernel(Schedule& sch, const LoopRV& grid, const MatrixPlan& plan) {
  bind(sch, grid, "blockIdx.x");
  *sch.annotate(grid, lowering::kWarps, Value::List{plan.warps[0], plan.warps[1]});
  *sch.annotate(grid, lowering::kResidentBlocks, plan.resident);
  *sch.annotate(grid, lowering::kOutputBuffers, plan.output_buffers);
  if (plan.cluster > 1) *sch.annotate(grid, lowering::kCluster, plan.cluster);
}

void apply(Schedule& sch, const Group& group, const Product& product, const MatrixPlan& plan, const Gpu& gpu) {
  const Normalised blocks = normalise(sch, group, product, {plan.tile[kM], plan.tile[kN], plan.tile[kK] * plan.splits});
  BlockRV sums = blocks.product;
  BlockRV last = blocks.write_back;
  const LoopRV terms = (*sch.get_loops(sums)).back();
  if (!arith::Analyzer().proves_equal(floormod(sch.get(terms).extent, plan.tile[kK]), integer(0))) decline("the sum cannot be padded");
  if (plan.splits > 1) {
    sums = *sch.rfactor((*sch.split(terms, {plan.splits, std::nullopt}))[0], 0);
    combine_partial_sums(sch, blocks.product, last, gpu);
    last = *sch.cache_write(sums, 0, lowering::kFragmentScope);
  } else {
    set_scope(sch, sums, lowering::kFragmentScope);
  }

  const Loops loops = *sch.get_loops(sums);
  const auto sides = loops.begin() + std::ssize(product.outer);
  Loops outer(loops.begin(), sides);
  if (plan.splits > 1) outer.insert(outer.begin(), loops.end()[-2]);
  const Loops m = split(sch, sides[0], {plan.group, plan.tile[kM]});
  const Loops n = split(sch, sides[1], {plan.tile[kN]});
  const Loops k = split(sch, loops.back(), {plan.tile[kK]});
  const Loops steps = joined({{sides + 2, sides + 2 + std::ssize(product.outer_terms)}, {k[0]}});
  const Loops tiles = joined({outer, {m[0], n[0], m[1]}});
  *sch.reorder(joined({tiles, steps, {m[2], n[1], k[1]}}));
  const LoopRV grid = fuse(sch, tiles);
  const LoopRV step = fuse(sch, steps);
  for (const BlockRV& copy : blocks.copies) *sch.compute_at(copy, step, false, -1, kExtended);
  *sch.reverse_compute_at(last, grid, false, -1, kExtended);
  describe_kernel(sch, grid, plan);
  *sch.annotate(is_int(sch.get(step).extent, 1) ? grid : step, lowering::kStages, plan.stages);
  *sch.decompose_reduction(sums, step);
}

/// Whether the block maps or reduces the rows of a `[outer..., m, n]` array that `chain` makes,
/// and reads the chain's other results only at its own row and column.
bool works_on_rows(const Schedule& sch, const Member& member, const std::vector<Buffer>& chain) {
  const Nest& nest = member.nest;
  const std::vector<Expr>& shape = chain[0]->shape;
  const auto is_in_place = [&](const Operand& operand) {
    if (operand.indices.size() + 1 < shape.size() || operand.indices.size() > nest.axes.size()) return false;
    for (size_t i = 0; i < operand.indices.size(); ++i) {
      if (!operand.indices[i].is(nest.axes[i].loop.var) && !is_int(shape[i], 1)) return false;
    }
    return true;
  };
  const std::optional<arith::Update> update = arith::match_update(sch.get(member.block).body);
  if (nest.axes.size() + 1 < shape.size() || nest.axes.size() > shape.size() || !sch.get(member.block).body.as<Store>() ||
      (nest.is_reduction() && (!update || nest.axes.size() != shape.size())) ||
      nest.output.indices.size() != nest.axes.size() - (nest.is_reduction() ? 1 : 0) || !is_in_place(nest.output)) {
    return false;
  }
  for (size_t i = 0; i < nest.axes.size(); ++i) {
    if (!identical(sch.get(nest.axes[i].loop).extent, shape[i]) || (nest.axes[i].is_reduction && i + 1 < shape.size())) return false;
  }
  return std::ranges::all_of(nest.inputs, [&](const Operand& input) { return std::ranges::count(chain, input.buffer) == 0 || is_in_place(input); });
}

struct Chain {
  Group first;
  Product scores;
  std::vector<Member> rows;
  Group second;
  Product mixture;
  size_t held = 0;  // The factor of the second product that the chain makes.
};

void apply(Schedule& sch, const Chain& chain, const MatrixPlan& plan) {
  const size_t rank = chain.first.anchor.nest.output.indices.size();
  const Normalised first = normalise(sch, chain.first, chain.scores, {plan.tile[kM], plan.tile[kN], kUnit});
  const Normalised second = normalise(sch, chain.second, chain.mixture, {plan.tile[kM], kUnit, plan.tile[kN]});
  Loops grids;
  const auto tile_rows = [&](const BlockRV& block, size_t outer, bool is_kept) {
    Loops loops = *sch.get_loops(block);
    const Loops rows = split(sch, loops[outer], {plan.tile[kM]});
    loops.resize(outer);
    grids.push_back(fuse(sch, joined({loops, {rows[0]}})));
    if (is_kept) set_scope(sch, block, lowering::kFragmentScope);
    return rows[1];
  };
  std::vector<std::pair<BlockRV, LoopRV>> reductions{{first.product, tile_rows(first.product, chain.scores.outer.size(), true)}};
  tile_rows(first.write_back, chain.scores.outer.size(), true);
  for (const Member& member : chain.rows) {
    const LoopRV rows = tile_rows(member.block, rank - 2, true);
    if (member.nest.is_reduction()) reductions.emplace_back(member.block, rows);
  }
  tile_rows(second.copies[chain.held], chain.mixture.outer.size(), true);
  reductions.emplace_back(second.product, tile_rows(second.product, chain.mixture.outer.size(), true));
  tile_rows(second.write_back, chain.mixture.outer.size(), false);
  const auto grid = *sch.run<LoopRV>("merge", grids);
  for (const BlockRV& copy : {first.copies[0], first.copies[1], second.copies[1 - chain.held]})
    *sch.compute_at(copy, grid, false, -1, kExtended);
  describe_kernel(sch, grid, plan);
  *sch.annotate(grid, lowering::kStages, plan.stages);
  for (const auto& [block, rows] : reductions) *sch.decompose_reduction(block, rows);
}

std::optional<Chain> as_chain(const Schedule& sch, const Group& first, const std::vector<Member>& rows, const Group& second, const Gpu& gpu) {
  const std::optional<Product> scores = matrix_product(sch, first, gpu);
  const std::optional<Product> mixture = matrix_product(sch, second, gpu);
  std::vector<Buffer> results{first.anchor.nest.output.buffer};
  const std::vector<Expr> shape = results[0]->shape;
  if (!scores || !mixture || shape.size() < 2) return std::nullopt;
  for (const Member& member : rows) {
    if (!works_on_rows(sch, member, results)) return std::nullopt;
    results.push_back(member.nest.output.buffer);
  }
  const auto is_made = [&](const Product::Factor& factor) { return factor.buffer == results.back(); };
  const size_t held = std::ranges::find_if(mixture->factors, is_made) - mixture->factors.begin();
  const auto is_last_axis = [&](const Group& group, const Operand& operand, const Product::Index& index, size_t from_end) {
    return index.digits.size() == 1 && operand.indices.size() == shape.size() &&
           operand.indices[shape.size() - from_end].is(group.anchor.nest.axes[index.digits[0].axis].loop.var);
  };
  if (held > 1 || mixture->factors[held].side != kM || results.back()->dtype.bits != 16) return std::nullopt;
  const Operand& written = first.anchor.nest.output;
  const Operand& read = *std::ranges::find(second.anchor.nest.inputs, results.back(), &Operand::buffer);
  const bool are_fixed = !scores->indices[kN].is_symbolic && !scores->indices[kK].is_symbolic && !mixture->indices[kN].is_symbolic;
  if (!are_fixed || !scores->outer_terms.empty() || !mixture->outer_terms.empty() || !is_last_axis(first, written, scores->indices[kM], 2) ||
      !is_last_axis(first, written, scores->indices[kN], 1) || !is_last_axis(second, read, mixture->indices[kM], 2) ||
      !is_last_axis(second, read, mixture->indices[kK], 1)) {
    return std::nullopt;
  }
  return Chain{first, *scores, rows, second, *mixture, held};
}

}  // namespace

Stage matrix_tiles(const Schedule& sch, const Group& group, const Gpu& gpu) {
  const std::optional<Product> product = matrix_product(sch, group, gpu);
  if (!product) return {};
  const Nest& last = (group.epilogue ? *group.epilogue : group.anchor).nest;
  MatrixProblem problem{.product = *product,
                        .element_bytes = product->factors[0].buffer->dtype.bytes(),
                        .output_bytes = last.output.buffer->dtype.bytes(),
                        .epilogue = group.epilogue ? last.operations : 0,
                        .traffic = traffic(group.anchor.nest)};
  if (group.epilogue) problem.traffic += traffic(last) - 2 * group.anchor.nest.output.footprint(group.anchor.nest.whole());
  for (const Product::Index& index : product->outer) problem.batch *= real(index.extent);
  for (const Product::Index& index : product->outer_terms) problem.passes *= real(index.extent);
  for (const Product::Factor& factor : product->factors) {
    const int64_t width = problem.element_bytes == 1 && factor.dense != kK ? 1 : factor.width;
    problem.sources[factor.side] = {gpu.is_hopper() && is_box(group, *product, factor), real(width * problem.element_bytes)};
  }
  std::vector<MatrixPlan> plans = matrix_plans(problem, gpu);
  std::ranges::stable_sort(plans, {}, &MatrixPlan::cycles);
  plans.resize(std::min(plans.size(), kMostPlans));
  const auto shared = std::make_shared<std::pair<Group, Product>>(group, *product);
  Stage stage;
  for (const MatrixPlan& plan : plans) {
    stage.push_back({plan.cycles,
                     {4, plan.tile[kM], plan.tile[kN], plan.tile[kK], plan.warps[0], plan.warps[1], plan.resident, plan.cluster, plan.output_buffers, plan.splits},
                     [shared, plan, gpu](Schedule& each) { apply(each, shared->first, shared->second, plan, gpu); }});
  }
  return stage;
}

Stage product_chain(const Schedule& sch, const Group& first, const std::vector<Member>& rows, const Group& second, const Gpu& gpu) {
  const std::optional<Chain> found = as_chain(sch, first, rows, second, gpu);
  if (!found) return {};
  const auto chain = std::make_shared<Chain>(*found);
  const int64_t columns = round_up(chain->scores.indices[kN].extent, kUnit);
  const int64_t depth = round_up(chain->scores.indices[kK].extent, 2 * kUnit / chain->scores.factors[0].buffer->dtype.bytes());
  const int64_t width = round_up(chain->mixture.indices[kN].extent, kUnit);
  // A thread holds its share of the scores, and then half of that beside its share of the results.
  constexpr int64_t kMostHeld = 200;
  const int64_t held = std::max(columns / 2, columns / 4 + width / 2);
  if (held > kMostHeld || chain->scores.factors[0].buffer->dtype.bits != 16) return {};
  double operations = 1;
  for (const Member& member : rows) operations += member.nest.points() < first.anchor.nest.points() / real(depth) / 2 ? 0 : member.nest.operations;
  double batch = 1;
  for (const Product::Index& index : chain->scores.outer) batch *= real(index.extent);

  Stage stage;
  for (const int64_t warps : {4, 8, 12}) {
    for (const int64_t resident : {1, 2}) {
      MatrixPlan plan{.tile = {kUnit * warps, columns}, .warps = {warps, 1}, .resident = resident};
      const int64_t threads = warps * gpu.warp_size;
      if (((held + 40) * threads + lowering::kIssuerRegisters * lowering::kWarpGroup) * resident > gpu.registers_per_multiprocessor) continue;
      const int64_t room = std::min(gpu.shared_per_block, gpu.shared_per_multiprocessor / resident - 1024) - 1024;
      const int64_t tile_bytes = 2 * ((plan.tile[kM] + columns) * depth + columns * width);
      plan.stages = std::min<int64_t>(room / tile_bytes, gpu.is_hopper() ? 2 : 1);
      if (plan.stages == 0) continue;
      plan.output_buffers = room - plan.stages * tile_bytes >= warps * 2048 ? 1 : 0;
      const double points = real(plan.tile[kM] * columns);
      const double products = product_cycles(points, 1, real(2 * (depth + width)), gpu);
      const double others = points / lowering::kWarpGroup * operations;
      const double tile = (warps * resident > 4 ? std::max(products, others) : products + others) + (plan.stages * resident > 1 ? 0 : real(tile_bytes) / 20);
      const double count = batch * tiles(chain->scores.indices[kM].extent, plan.tile[kM]);
      stage.push_back({kLaunchCycles + std::ceil(count / gpu.multiprocessors) * (tile + real(tile_bytes) / 200), {5, warps, resident},
                       [chain, plan](Schedule& each) { apply(each, *chain, plan); }});
    }
  }
  return stage;
}

}  // namespace tilewright::rules::gpu
