#include "tilewright/tune/rules/gpu/chain.h"

#include <algorithm>
#include <unordered_map>

#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/tune/rules/gpu/matrix_tiles.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright::rules::gpu {
namespace {

using enum Product::Role;
using Link = Chain::Link;

/// Whether the operand has `shape`, perhaps without its last axis, and the nest's loops as indices.
bool is_in_place(const Nest& nest, const Operand& operand, const std::vector<Expr>& shape) {
  const size_t rank = operand.indices.size();
  if (rank + 1 < shape.size() || rank > nest.axes.size()) return false;
  for (size_t i = 0; i < rank; ++i) {
    if (!identical(operand.buffer->shape[i], shape[i]) ||
        (!operand.indices[i].is(nest.axes[i].loop.var) && !is_int(shape[i], 1)))
      return false;
  }
  return true;
}

/// Whether the block maps or reduces the rows of the chain's `[outer..., m, n]` results, and reads
/// them only at its own row and column.
bool works_on_rows(const Schedule& sch, const Member& member, const Chain& chain) {
  const Nest& nest = member.nest;
  const std::vector<Expr>& shape = chain.shape();
  const Stmt& body = sch.get(member.block).body;
  const size_t rank = nest.axes.size();
  if (rank + 1 < shape.size() || rank > shape.size() || !is_in_place(nest, nest.output, shape))
    return false;
  if (nest.is_reduction() ? rank != shape.size() || !nest.axes.back().is_reduction ||
                                nest.output.indices.size() == rank || !arith::match_update(body)
                          : !body.as<Store>() || nest.output.indices.size() != rank) {
    return false;
  }
  bool reads_whole_rows = rank < shape.size();
  for (const Operand& input : nest.inputs) {
    if (!chain.makes(input.buffer)) continue;
    if (!is_in_place(nest, input, shape)) return false;
    reads_whole_rows |= input.indices.size() == shape.size();
  }
  return reads_whole_rows;
}

/// The group as a batch of products over one axis each for M and N. So heads that share their keys
/// stay apart, as they are in the blocks along the rows.
std::optional<Product> batched_product(const Schedule& sch, const Group& group, const Gpu& gpu) {
  std::optional<Product> product = matrix_product(sch, group, gpu);
  if (!product) return product;
  const auto alone = [&](const Product::Digit& digit) {
    return Product::Index{{digit}, digit.extent, group.anchor.nest.axes[digit.axis].is_symbolic};
  };
  for (const Product::Role role : {kM, kN}) {
    const std::vector<Product::Digit> digits = product->indices[role].digits;
    std::transform(digits.begin(), digits.end() - 1, std::back_inserter(product->outer), alone);
    product->indices[role] = alone(digits.back());
  }
  std::ranges::sort(product->outer, {}, [](const Product::Index& index) {
    return std::pair(index.digits[0].axis, -index.digits[0].divisor);
  });
  return product;
}

/// Whether `index` of a product is the axis of `operand` that is `from_end` before its rank.
bool is_axis(const Link& link, const Operand& operand, Product::Role role, size_t from_end) {
  const Product::Index& index = link.product.indices[role];
  return link.product.outer_terms.empty() && index.digits.size() == 1 &&
         operand.indices.size() >= 2 &&
         operand.indices.end()[-static_cast<ptrdiff_t>(from_end)].is(
             link.group.anchor.nest.axes[index.digits[0].axis].loop.var);
}

bool reads(const Schedule& sch, const BlockRV& block, const Buffer& buffer) {
  return std::ranges::count(sch.get(block).reads, buffer, &BufferRegion::buffer) > 0;
}

bool is_parameter(const Schedule& sch, const Buffer& buffer) {
  return std::ranges::count(sch.func()->params, buffer, &Param::buffer) > 0;
}

void add_row(const Schedule& sch, const Member& member, Chain& chain) {
  chain.rows.push_back(member);
  for (const BufferRegion& written : sch.get(member.block).writes)
    chain.results.push_back(written.buffer);
}

/// Looks for the only reader of the second product, if that maps it with the help of the rows'
/// values, as where the program itself divides last. Those may come after the product.
void add_closing(Schedule& sch, const Blocks& rest, const Operand& factor, Chain& chain) {
  const Operand& sums = chain.second->group.anchor.nest.output;
  const auto row_of = [](const Operand& operand) {
    return std::vector(operand.indices.begin(), operand.indices.end() - 1);
  };
  const Blocks readers = *Schedule(sch).get_consumers(rest[0]);
  if (readers.size() != 1 || is_parameter(sch, sums.buffer) ||
      !identical(row_of(sums), row_of(factor)))
    return;
  Chain longer = chain;
  const auto is_made = [&](const Operand& input) { return longer.makes(input.buffer); };
  for (auto next = rest.begin() + 1; next != rest.end(); ++next) {
    const std::optional<Member> member = as_member(sch, *next, Bodies::kAnyUpdate);
    if (!member) return;
    const Nest& nest = member->nest;
    if (next->block != readers[0].block) {
      if (std::ranges::all_of(nest.inputs, is_made) && works_on_rows(sch, *member, longer))
        add_row(sch, *member, longer);
      continue;
    }
    const auto fits = [&](const Operand& input) {
      if (input.buffer == sums.buffer) return is_in_place(nest, input, sums.buffer->shape);
      return !is_made(input) || (input.indices.size() < sums.indices.size() &&
                                 is_in_place(nest, input, chain.shape()));
    };
    if (nest.is_reduction() || nest.axes.size() != sums.indices.size() ||
        !is_in_place(nest, nest.output, sums.buffer->shape) ||
        !std::ranges::all_of(nest.inputs, fits) || std::ranges::none_of(nest.inputs, is_made))
      return;
    longer.closing = member;
    chain = std::move(longer);
    return;
  }
}

void add_second(Schedule& sch, const Blocks& rest, const Gpu& gpu, Chain& chain) {
  const Groups sorted = sort_into_groups(sch, rest, {}, Bodies::kAnyUpdate);
  if (sorted.groups.empty() || sorted.groups[0].anchor.block.block != rest[0].block) return;
  Group group{sorted.groups[0].anchor, sorted.groups[0].epilogue};
  const auto is_made = [&](const Operand& input) { return chain.makes(input.buffer); };
  if (group.epilogue && std::ranges::any_of(group.epilogue->nest.inputs, is_made))
    group.epilogue.reset();
  const std::optional<Product> product = batched_product(sch, group, gpu);
  if (!product || product->indices[kN].is_symbolic) return;
  const size_t held = chain.makes(product->factors[0].buffer) ? 0 : 1;
  const Product::Factor& factor = product->factors[held];
  const Operand& read =
      *std::ranges::find(group.anchor.nest.inputs, factor.buffer, &Operand::buffer);
  const Link link{group, *product};
  if (factor.side != kM || factor.buffer->dtype.bits != 16 ||
      chain.makes(product->factors[1 - held].buffer) ||
      read.indices.size() != chain.shape().size() || !is_axis(link, read, kM, 2) ||
      !is_axis(link, read, kK, 1)) {
    return;
  }
  chain.second = link;
  chain.held = held;
  if (!group.epilogue) add_closing(sch, rest, read, chain);
}

}  // namespace

std::optional<Chain> Chain::of(Schedule& sch, const Blocks& blocks, const Gpu& gpu) {
  const std::optional<Member> head = as_member(sch, blocks[0]);
  const std::optional<Product> product = head ? batched_product(sch, {*head}, gpu) : std::nullopt;
  if (!product) return std::nullopt;
  Chain chain{.first = {{*head}, *product}, .results = {head->nest.output.buffer}};
  if (!is_axis(chain.first, head->nest.output, kM, 2) ||
      !is_axis(chain.first, head->nest.output, kN, 1))
    return std::nullopt;
  for (auto next = blocks.begin() + 1; next != blocks.end(); ++next) {
    if (std::ranges::none_of(chain.results,
                             [&](const Buffer& result) { return reads(sch, *next, result); }))
      continue;
    const std::optional<Member> member = as_member(sch, *next, Bodies::kAnyUpdate);
    if (!member || !works_on_rows(sch, *member, chain)) {
      add_second(sch, {next, blocks.end()}, gpu, chain);
      break;
    }
    add_row(sch, *member, chain);
  }
  const Blocks taken = chain.blocks();
  for (const Buffer& result : chain.results) {
    const auto needs_it = [&](const BlockRV& block) {
      return std::ranges::count(taken, block.block, &BlockRV::block) == 0 &&
             reads(sch, block, result);
    };
    if (is_parameter(sch, result) || std::ranges::any_of(blocks, needs_it))
      chain.leaving.push_back(result);
  }
  const bool reduces = std::ranges::any_of(
      chain.rows, [](const Member& member) { return member.nest.is_reduction(); });
  return reduces || chain.second ? std::optional(std::move(chain)) : std::nullopt;
}

Blocks Chain::blocks() const {
  Blocks all{first.group.anchor.block};
  for (const Member& member : rows) all.push_back(member.block);
  if (second) std::ranges::copy(blocks_of(second->group), std::back_inserter(all));
  if (closing) all.push_back(closing->block);
  return all;
}

Passes::Passes(const Schedule& sch, const Chain& chain, bool is_online)
    : of_rows(chain.rows.size()) {
  // The first pass in which each result can be read.
  std::unordered_map<Buffer, int> ready{{chain.results[0], 0}};
  std::vector<int> earliest;
  for (const Member& member : chain.rows) {
    int& pass = earliest.emplace_back(0);
    for (const Operand& input : member.nest.inputs) {
      if (chain.makes(input.buffer)) pass = std::max(pass, ready.at(input.buffer));
    }
    if (is_online && chain.is_along_row(member)) pass = 0;
    for (const BufferRegion& written : sch.get(member.block).writes)
      ready[written.buffer] = pass + (member.nest.is_reduction() ? 1 : 0);
  }
  std::unordered_map<Buffer, std::set<int>> wanted;
  for (const Buffer& buffer : chain.leaving) wanted[buffer].insert(ready.at(buffer));
  if (chain.second) {
    const Buffer& factor = chain.second->product.factors[chain.held].buffer;
    wanted[factor].insert(of_second = ready.at(factor));
  }
  for (size_t i = chain.rows.size(); i-- > 0;) {
    const Member& member = chain.rows[i];
    const bool is_map = chain.is_along_row(member) && !member.nest.is_reduction();
    if (is_map) of_rows[i] = wanted[member.nest.output.buffer];
    if (of_rows[i].empty()) of_rows[i] = {earliest[i]};
    for (const Operand& input : member.nest.inputs)
      wanted[input.buffer].insert(of_rows[i].begin(), of_rows[i].end());
  }
  of_first = wanted[chain.results[0]];
}

}  // namespace tilewright::rules::gpu
