// A product whose rows go through more blocks before they leave the registers.
#include <algorithm>
#include <cmath>
#include <memory>

#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/tiles.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/matrix_tiles.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright::rules::gpu {
namespace {

namespace lowering = tilewright::gpu;
using enum Product::Role;

/// Every extent of a matrix instruction divides this.
constexpr int64_t kUnit = 16;
/// The registers that a thread can give to fragments, and those that it needs besides.
constexpr int64_t kMostHeld = 200;
constexpr int64_t kSpareRegisters = 40;
/// A longer sum goes through a pipeline of its own, this many bytes at a time.
constexpr int64_t kWholeDepthBytes = 256;
constexpr int64_t kStepBytes = 128;
constexpr int64_t kKilobyte = 1024;

struct Link {
  Group group;
  Product product;
};

struct Chain {
  Link first;
  std::vector<Member> rows;
  std::optional<Link> second;
  size_t held = 0;              // The factor of the second product that the chain makes.
  std::vector<Buffer> results;  // Of the first product and of the rows.
  std::vector<Buffer> leaving;  // Those that something outside reads.

  const std::vector<Expr>& shape() const { return results[0]->shape; }
  bool makes(const Buffer& buffer) const { return std::ranges::count(results, buffer) > 0; }
};

/// Whether the block maps or reduces the rows of the chain's `[outer..., m, n]` results, and reads
/// them only at its own row and column.
bool works_on_rows(const Schedule& sch, const Member& member, const Chain& chain) {
  const Nest& nest = member.nest;
  const std::vector<Expr>& shape = chain.shape();
  const auto is_in_place = [&](const Operand& operand) {
    const size_t rank = operand.indices.size();
    if (rank + 1 < shape.size() || rank > nest.axes.size()) return false;
    for (size_t i = 0; i < rank; ++i) {
      if (!identical(operand.buffer->shape[i], shape[i]) ||
          (!operand.indices[i].is(nest.axes[i].loop.var) && !is_int(shape[i], 1)))
        return false;
    }
    return true;
  };
  const Stmt& body = sch.get(member.block).body;
  const size_t rank = nest.axes.size();
  if (rank + 1 < shape.size() || rank > shape.size() || !is_in_place(nest.output)) return false;
  if (nest.is_reduction() ? rank != shape.size() || !nest.axes.back().is_reduction ||
                                nest.output.indices.size() == rank || !arith::match_update(body)
                          : !body.as<Store>() || nest.output.indices.size() != rank) {
    return false;
  }
  bool reads_whole_rows = rank < shape.size();
  for (const Operand& input : nest.inputs) {
    if (!chain.makes(input.buffer)) continue;
    if (!is_in_place(input)) return false;
    reads_whole_rows |= input.indices.size() == shape.size();
  }
  return reads_whole_rows;
}

/// Whether `index` of a product is the axis of `operand` that is `from_end` before its rank.
bool is_axis(const Link& link, const Operand& operand, Product::Role role, size_t from_end) {
  const Product::Index& index = link.product.indices[role];
  return link.product.outer_terms.empty() && index.digits.size() == 1 &&
         operand.indices.size() >= 2 &&
         operand.indices.end()[-static_cast<ptrdiff_t>(from_end)].is(
             link.group.anchor.nest.axes[index.digits[0].axis].loop.var);
}

bool add_second(Schedule& sch, const Blocks& rest, const Gpu& gpu, Chain& chain) {
  const Groups sorted = sort_into_groups(sch, rest, {}, Bodies::kAnyUpdate);
  if (sorted.groups.empty() || sorted.groups[0].anchor.block.block != rest[0].block) return false;
  const Group group{sorted.groups[0].anchor, sorted.groups[0].epilogue};
  const std::optional<Product> product = matrix_product(sch, group, gpu);
  if (!product || product->indices[kN].is_symbolic) return false;
  const size_t held = chain.makes(product->factors[0].buffer) ? 0 : 1;
  const Product::Factor& factor = product->factors[held];
  const Operand& read =
      *std::ranges::find(group.anchor.nest.inputs, factor.buffer, &Operand::buffer);
  const Link link{group, *product};
  const auto is_made = [&](const Operand& input) { return chain.makes(input.buffer); };
  if (factor.side != kM || factor.buffer->dtype.bits != 16 ||
      chain.makes(product->factors[1 - held].buffer) ||
      read.indices.size() != chain.shape().size() || !is_axis(link, read, kM, 2) ||
      !is_axis(link, read, kK, 1) ||
      (group.epilogue && std::ranges::any_of(group.epilogue->nest.inputs, is_made))) {
    return false;
  }
  chain.second = link;
  chain.held = held;
  return true;
}

std::optional<Chain> find_chain(Schedule& sch, const Blocks& blocks, const Gpu& gpu,
                                Blocks& taken) {
  const std::optional<Member> head = as_member(sch, blocks[0]);
  const std::optional<Product> product = head ? matrix_product(sch, {*head}, gpu) : std::nullopt;
  if (!product || product->indices[kN].is_symbolic) return std::nullopt;
  Chain chain{.first = {{*head}, *product}, .results = {head->nest.output.buffer}};
  if (!is_axis(chain.first, head->nest.output, kM, 2) ||
      !is_axis(chain.first, head->nest.output, kN, 1))
    return std::nullopt;
  taken = {blocks[0]};
  const auto is_taken = [&](const BlockRV& block) {
    return std::ranges::count(taken, block.block, &BlockRV::block) > 0;
  };
  const auto reads = [&](const BlockRV& block, const Buffer& buffer) {
    return std::ranges::count(sch.get(block).reads, buffer, &BufferRegion::buffer) > 0;
  };
  for (auto next = blocks.begin() + 1; next != blocks.end(); ++next) {
    if (std::ranges::none_of(chain.results,
                             [&](const Buffer& result) { return reads(*next, result); }))
      continue;
    const std::optional<Member> member = as_member(sch, *next, Bodies::kAnyUpdate);
    if (!member || !works_on_rows(sch, *member, chain)) {
      if (add_second(sch, {next, blocks.end()}, gpu, chain))
        std::ranges::copy(blocks_of(chain.second->group), std::back_inserter(taken));
      break;
    }
    taken.push_back(chain.rows.emplace_back(*member).block);
    for (const BufferRegion& written : sch.get(*next).writes)
      chain.results.push_back(written.buffer);
  }
  for (const Buffer& result : chain.results) {
    const auto needs_it = [&](const BlockRV& block) {
      return !is_taken(block) && reads(block, result);
    };
    if (std::ranges::count(sch.func()->params, result, &Param::buffer) > 0 ||
        std::ranges::any_of(blocks, needs_it))
      chain.leaving.push_back(result);
  }
  const bool reduces = std::ranges::any_of(
      chain.rows, [](const Member& member) { return member.nest.is_reduction(); });
  return reduces || chain.second ? std::optional(std::move(chain)) : std::nullopt;
}

/// Tiles the rows of each block alike, and merges the loops over the tiles.
class Builder {
 public:
  Builder(Schedule& sch, const Chain& chain, const MatrixPlan& plan)
      : sch_(sch), chain_(chain), plan_(plan) {}

  void apply() {
    const auto& [rows, columns, depth] = plan_.tile;
    const Normalised first = normalise(sch_, chain_.first.group, chain_.first.product, plan_.tile);
    std::optional<Normalised> second;
    if (chain_.second)
      second =
          normalise(sch_, chain_.second->group, chain_.second->product, {rows, kUnit, columns});

    for (const Member& member : chain_.rows) readers_.push_back(member.block);
    if (second) readers_.push_back(second->copies[chain_.held]);

    const size_t outer = chain_.first.product.outer.size();
    add(first.product, outer);
    const Loops tile = loops_inside(sch_, first.product, grids_[0]);
    const Loops k = split(sch_, tile[2], {depth});
    *sch_.reorder({k[0], tile[0], tile[1], k[1]});
    inits_[0].second = k[0];
    add(first.write_back, outer);
    for (const Member& member : chain_.rows) add(member.block, chain_.shape().size() - 2);
    if (second) {
      const size_t own = chain_.second->product.outer.size();
      add(second->copies[chain_.held], own);
      add(second->product, own);
      tile_rows(second->write_back, own);
    }
    const auto grid = *sch_.run<LoopRV>("merge", grids_);
    const LoopRV step = (*sch_.get_loops(first.product))[1];
    for (const BlockRV& copy : first.copies) *sch_.compute_at(copy, step, false, -1, kExtended);
    if (second) *sch_.compute_at(second->copies[1 - chain_.held], grid, false, -1, kExtended);
    describe_kernel(sch_, grid, plan_);
    *sch_.annotate(is_int(sch_.get(step).extent, 1) ? grid : step, lowering::kStages, plan_.stages);
    for (const auto& [block, loop] : inits_) *sch_.decompose_reduction(block, loop);
  }

 private:
  /// Returns the loop over one tile's rows.
  LoopRV tile_rows(const BlockRV& block, size_t outer) {
    Loops loops = *sch_.get_loops(block);
    const Loops rows = split(sch_, loops.at(outer), {plan_.tile[kM]});
    loops.resize(outer);
    grids_.push_back(fuse(sch_, joined({loops, {rows[0]}})));
    return rows[1];
  }

  /// The block writes fragments, and what has to leave is copied from them.
  void add(const BlockRV& block, size_t outer) {
    Blocks copies;
    for (int i = 0; i < std::ssize(sch_.get(block).writes); ++i) {
      if (std::ranges::count(chain_.leaving, sch_.get(block).writes[i].buffer) > 0) {
        copies.insert(copies.begin(),
                      *sch_.cache_write(block, i, lowering::kFragmentScope, readers_));
      } else {
        *sch_.set_scope(block, i, lowering::kFragmentScope);
      }
    }
    const LoopRV rows = tile_rows(block, outer);
    if (sch_.get(block).init) inits_.emplace_back(block, rows);
    for (const BlockRV& copy : copies) tile_rows(copy, chain_.shape().size() - 2);
  }

  Schedule& sch_;
  const Chain& chain_;
  const MatrixPlan& plan_;
  Blocks readers_;  // Of the fragments.
  Loops grids_;
  std::vector<std::pair<BlockRV, LoopRV>> inits_;
};

/// Fills in the stages and the estimate. False if the plan does not fit.
bool complete(MatrixPlan& plan, const Chain& chain, const Gpu& gpu) {
  const Product& first = chain.first.product;
  const int64_t bytes = first.factors[0].buffer->dtype.bytes();
  const int64_t terms = first.indices[kK].extent;
  const bool is_whole = terms * bytes <= kWholeDepthBytes && !first.indices[kK].is_symbolic;
  const int64_t columns = plan.tile[kN] = round_up(first.indices[kN].extent, kUnit);
  plan.tile[kK] = is_whole ? round_up(terms, 2 * kUnit / bytes) : kStepBytes / bytes;
  const int64_t width =
      chain.second ? round_up(chain.second->product.indices[kN].extent, kUnit) : 0;
  // A thread holds its share of the first result, and then half of that beside the second.
  const int64_t held = std::max(columns / 2, columns / 4 + width / 2);
  const int64_t registers = (held + kSpareRegisters) * plan.warps[0] * gpu.warp_size +
                            lowering::kIssuerRegisters * lowering::kWarpGroup;
  if (held > kMostHeld || registers * plan.resident > gpu.registers_per_multiprocessor)
    return false;

  const int64_t step_bytes = (plan.tile[kM] + columns) * plan.tile[kK] * bytes;
  const int64_t second_bytes = 2 * columns * width;
  const int64_t stage = step_bytes + (is_whole ? second_bytes : 0);
  const int64_t room =
      std::min(gpu.shared_per_block, gpu.shared_per_multiprocessor / plan.resident - kKilobyte) -
      kKilobyte - (is_whole ? 0 : second_bytes);
  plan.stages = std::min<int64_t>(room / stage, gpu.is_hopper() || !is_whole ? 4 : 1);
  if (plan.stages < 1) return false;
  const int64_t outputs = std::ssize(chain.leaving) + (chain.second ? 1 : 0);
  plan.output_buffers =
      room - plan.stages * stage >= outputs * plan.warps[0] * 2 * kKilobyte ? 1 : 0;

  double operations = 1;
  for (const Member& member : chain.rows)
    operations += member.nest.axes.size() == chain.shape().size() ? member.nest.operations : 0;
  double count = tiles(first.indices[kM].extent, plan.tile[kM]);
  for (const Product::Index& index : first.outer) count *= real(index.extent);
  const double points = real(plan.tile[kM] * columns);
  const double products = product_cycles(points, 1, real(terms * bytes + 2 * width), gpu);
  const double others = points / lowering::kWarpGroup * operations;
  const double fetching =
      (real(step_bytes) * tiles(terms, plan.tile[kK]) + real(second_bytes)) / 40;
  const double working =
      plan.warps[0] * plan.resident > 4 ? std::max(products, others) : products + others;
  const double tile = plan.stages * plan.resident > 1 ? std::max(working, fetching) + fetching / 8
                                                      : working + fetching;
  plan.cycles = kLaunchCycles + std::ceil(count / gpu.multiprocessors) * tile;
  // A few long tiles leave most of the GPU idle, which separate kernels would not.
  return 2 * count >= gpu.multiprocessors || tile <= 8 * kLaunchCycles;
}

}  // namespace

Stage product_chain(Schedule& sch, const Blocks& blocks, const Gpu& gpu, Blocks& taken) {
  std::optional<Chain> found = find_chain(sch, blocks, gpu, taken);
  if (!found) return {};
  const auto chain = std::make_shared<Chain>(*std::move(found));
  Stage stage;
  for (const int64_t warps : {4, 8, 12}) {
    for (const int64_t resident : {1, 2, 3}) {
      MatrixPlan plan{.tile = {kUnit * warps}, .warps = {warps, 1}, .resident = resident};
      if (!complete(plan, *chain, gpu)) continue;
      stage.push_back({plan.cycles, {5, warps, resident}, [chain, plan](Schedule& each) {
                         Builder(each, *chain, plan).apply();
                       }});
    }
  }
  return stage;
}

}  // namespace tilewright::rules::gpu
