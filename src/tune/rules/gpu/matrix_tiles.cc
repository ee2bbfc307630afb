// Products on the matrix units, as kernels that work on whole tiles.
#include "tilewright/tune/rules/gpu/matrix_tiles.h"

#include <algorithm>
#include <memory>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/tiles.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright::rules::gpu {
namespace {

namespace lowering = tilewright::gpu;
using enum Product::Role;

constexpr size_t kMostPlans = 400;

double gathering_cycles(double elements, int64_t element_bytes, const Gpu& gpu) {
  constexpr double kBytes = 8;  // In each cycle of a multiprocessor.
  constexpr double kElements = 3;
  return kLaunchCycles +
         elements * std::max(real(element_bytes) / kBytes, 1 / kElements) / gpu.multiprocessors;
}

std::vector<int64_t> knobs_of(const MatrixPlan& plan, int64_t padding) {
  return {4,
          plan.tile[kM],
          plan.tile[kN],
          plan.tile[kK],
          plan.warps[0],
          plan.warps[1],
          plan.resident,
          plan.cluster,
          plan.output_buffers,
          plan.splits,
          plan.gathers[kM],
          plan.gathers[kN],
          padding};
}

/// A factor that comes in small pieces may be worth gathering once, for all the tiles that read it.
void add_plans(MatrixProblem problem, const std::array<bool, 2>& gathers, const Group& group,
               const Gpu& gpu, std::vector<MatrixPlan>& plans) {
  constexpr double kMostGatheredBytes = 0x1p30;
  const Product::Index& k = problem.product.indices[kK];
  double cycles = 0;
  for (const Product::Factor& factor : problem.product.factors) {
    MatrixProblem::Source& source = problem.sources[factor.side];
    if (!gathers[factor.side]) continue;
    const double elements = problem.batch * problem.passes *
                            real(problem.product.indices[factor.side].extent) * real(k.extent);
    const double bytes = elements * real(problem.element_bytes);
    if (source.width == kVectorBytes || bytes > kMostGatheredBytes) return;
    source = {gpu.is_hopper() && !k.is_symbolic, kVectorBytes};
    problem.traffic += bytes;
    if (std::ranges::count(group.constants, factor.buffer) == 0)
      cycles += gathering_cycles(elements, problem.element_bytes, gpu);
  }
  for (MatrixPlan& plan : matrix_plans(problem, gpu)) {
    plan.gathers = gathers;
    plan.cycles += cycles;
    plans.push_back(plan);
  }
}

void apply(Schedule& sch, const Group& group, const Product& product, const MatrixPlan& plan,
           const Gpu& gpu) {
  Normalised blocks =
      normalise(sch, group, product, {plan.tile[kM], plan.tile[kN], plan.tile[kK] * plan.splits});
  BlockRV sums = blocks.product;
  BlockRV last = blocks.write_back;
  const LoopRV terms = (*sch.get_loops(sums)).back();
  if (!arith::Analyzer().proves_equal(floormod(sch.get(terms).extent, plan.tile[kK]), integer(0)))
    decline("the sum cannot be padded");
  for (size_t i = 0; i < blocks.copies.size(); ++i) {
    if (!plan.gathers[product.factors[i].side]) continue;
    const BlockRV gather = blocks.copies[i];
    *sch.set_scope(gather, 0, "global");
    blocks.copies[i] = cache_read(sch, sums, Buffer(sch.get(gather).writes[0].buffer), "shared");
    schedule_alone(sch, gather, std::nullopt, gpu);
  }
  if (plan.splits > 1) {
    sums = *sch.rfactor((*sch.split(terms, {plan.splits, std::nullopt}))[0], 0);
    schedule_alone(sch, blocks.product, last, gpu);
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
  const LoopRV step = fuse(sch, steps);
  for (const BlockRV& copy : blocks.copies) *sch.compute_at(copy, step, false, -1, kExtended);
  *sch.reverse_compute_at(last, tiles.back(), false, -1, kExtended);
  const LoopRV grid = fuse_grid(sch, tiles);
  describe_kernel(sch, grid, plan);
  *sch.annotate(is_int(sch.get(step).extent, 1) ? grid : step, lowering::kStages, plan.stages);
  *sch.decompose_reduction(sums, step);
}

/// The most promising first.
std::vector<MatrixPlan> plans_for(const Group& group, const Product& product, const Gpu& gpu) {
  const Nest& last = (group.epilogue ? *group.epilogue : group.anchor).nest;
  MatrixProblem problem{.product = product,
                        .element_bytes = product.factors[0].buffer->dtype.bytes(),
                        .output_bytes = last.output.buffer->dtype.bytes(),
                        .epilogue = group.epilogue ? last.operations : 0,
                        .traffic = traffic(group.anchor.nest)};
  if (group.epilogue)
    problem.traffic +=
        traffic(last) - 2 * group.anchor.nest.output.footprint(group.anchor.nest.whole());
  for (const Product::Index& index : product.outer) problem.batch *= real(index.extent);
  for (const Product::Index& index : product.outer_terms) problem.passes *= real(index.extent);
  for (const Product::Factor& factor : product.factors) {
    const int64_t width = problem.element_bytes != 2 && factor.dense != kK ? 1 : factor.width;
    problem.sources[factor.side] = {gpu.is_hopper() && is_box(group, product, factor),
                                    real(width * problem.element_bytes)};
  }
  std::vector<MatrixPlan> plans;
  for (const bool first : {false, true}) {
    for (const bool second : {false, true}) add_plans(problem, {first, second}, group, gpu, plans);
  }
  std::ranges::stable_sort(plans, {}, &MatrixPlan::cycles);
  plans.resize(std::min(plans.size(), kMostPlans));
  return plans;
}

/// Rounds the last axis of the sum up to a multiple, in copies of the factors. They are the
/// producers of the group that it returns.
Group with_padded_terms(Schedule& sch, const Group& group, size_t axis, int64_t multiple) {
  const BlockRV& block = group.anchor.block;
  std::vector<int64_t> padding;
  for (const IterVar& iter : sch.get(block).iters)
    padding.push_back(iter.binding.is(group.anchor.nest.axes[axis].loop.var) ? multiple : 1);
  *sch.run("pad_einsum", block, padding, kExtended);
  for (const Member& producer : group.producers) *sch.compute_inline(producer.block);
  const auto member_for = [&](const BlockRV& each) {
    std::optional<Member> member = as_member(sch, each);
    if (!member) decline("it is not in a plain nest");
    return *std::move(member);
  };
  Group padded{member_for(block), group.epilogue};
  for (const BlockRV& copy : *sch.get_producers(block))
    padded.producers.push_back(member_for(copy));
  return padded;
}

/// A window over a few channels comes in pieces too small for cp.async. Padding the channels once
/// is far less work than gathering every window.
void add_padded_options(const Schedule& sch, const Group& group, const Product& product,
                        const Gpu& gpu, Stage& stage) {
  const Product::Index& k = product.indices[kK];
  const int64_t bytes = product.factors[0].buffer->dtype.bytes();
  const size_t axis = k.digits.back().axis;
  const auto is_narrow = [&](const Product::Factor& factor) {
    return factor.dense == kK && factor.width * bytes < kVectorBytes / 2;
  };
  const auto has_axis = [&](const Operand& input) { return input.axes[axis]; };
  if (k.digits.size() < 2 || std::ranges::none_of(product.factors, is_narrow) ||
      !std::ranges::all_of(group.anchor.nest.inputs, has_axis))
    return;
  const auto shared = std::make_shared<Group>(group);
  for (const int64_t multiple : {kVectorBytes / 2 / bytes, kVectorBytes / bytes}) {
    Schedule trial = sch;
    std::optional<Group> padded;
    if (!trial.attempt([&] { padded = with_padded_terms(trial, group, axis, multiple); })) return;
    const std::vector<Member> copies = std::exchange(padded->producers, {});
    const std::optional<Product> wider = matrix_product(trial, *padded, gpu);
    if (!wider || copies.size() != 2) return;
    // A factor that is gathered anyway is padded on the way.
    const auto is_gathered = [](const Member& copy, const Product& whole, const MatrixPlan& plan) {
      return plan.gathers[std::ranges::find(whole.factors, copy.nest.output.buffer,
                                            &Product::Factor::buffer)
                              ->side];
    };
    for (MatrixPlan plan : plans_for(*padded, *wider, gpu)) {
      for (const Member& copy : copies) {
        if (!is_gathered(copy, *wider, plan))
          plan.cycles += gathering_cycles(copy.nest.points(), bytes, gpu);
      }
      stage.push_back({plan.cycles, knobs_of(plan, multiple), [=](Schedule& each) {
                         Group own = with_padded_terms(each, *shared, axis, multiple);
                         const std::vector<Member> pads = std::exchange(own.producers, {});
                         const Product whole = *matrix_product(each, own, gpu);
                         for (const Member& copy : pads) {
                           if (is_gathered(copy, whole, plan)) {
                             own.producers.push_back(copy);
                           } else {
                             schedule_alone(each, copy.block, std::nullopt, gpu);
                           }
                         }
                         apply(each, own, whole, plan, gpu);
                       }});
    }
  }
}

}  // namespace

std::optional<Product> matrix_product(const Schedule& sch, const Group& group, const Gpu& gpu) {
  const auto* update = sch.get(group.anchor.block).body.as<Store>();
  if (gpu.capability < 80 || !update || !lowering::matrix_factors(*update)) return std::nullopt;
  std::optional<Product> product = Product::of(sch, group);
  return product && product->factors.size() == 2 ? product : std::nullopt;
}

bool is_box(const Group& group, const Product& product, const Product::Factor& factor) {
  const Nest& nest = group.anchor.nest;
  const Operand& operand = *std::ranges::find(nest.inputs, factor.buffer, &Operand::buffer);
  const auto is_computed = [&](const Member& producer) {
    return producer.nest.output.buffer == factor.buffer;
  };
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
  return factor.width * bytes == kVectorBytes && (bytes == 2 || factor.dense == kK) &&
         std::ranges::none_of(group.producers, is_computed) &&
         is_even(product.indices[factor.side]) && is_even(product.indices[kK]);
}

void describe_kernel(Schedule& sch, const LoopRV& grid, const MatrixPlan& plan) {
  bind(sch, grid, "blockIdx.x");
  *sch.annotate(grid, lowering::kWarps, Value::List{plan.warps[0], plan.warps[1]});
  *sch.annotate(grid, lowering::kResidentBlocks, plan.resident);
  *sch.annotate(grid, lowering::kOutputBuffers, plan.output_buffers);
  if (plan.cluster > 1) *sch.annotate(grid, lowering::kCluster, plan.cluster);
}

Stage matrix_tiles(const Schedule& sch, const Group& group, const Gpu& gpu) {
  const std::optional<Product> product = matrix_product(sch, group, gpu);
  if (!product) return {};
  const auto shared = std::make_shared<std::pair<Group, Product>>(group, *product);
  Stage stage;
  for (const MatrixPlan& plan : plans_for(group, *product, gpu)) {
    stage.push_back({plan.cycles, knobs_of(plan, 1), [shared, plan, gpu](Schedule& each) {
                       apply(each, shared->first, shared->second, plan, gpu);
                     }});
  }
  add_padded_options(sch, group, *product, gpu, stage);
  return stage;
}

}  // namespace tilewright::rules::gpu
