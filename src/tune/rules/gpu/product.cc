#include "tilewright/tune/rules/gpu/product.h"

#include <algorithm>
#include <numeric>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {
namespace {

using Digit = Product::Digit;
using Index = Product::Index;

/// The largest number by which the operand divides the axis wherever it uses it.
int64_t divisor_in(const Nest& nest, const Operand& operand, size_t axis) {
  const Var& var = nest.axes[axis].loop.var;
  int64_t divisor = 0;
  for (const Expr& index : operand.indices) {
    for (const arith::Term& term : arith::Analyzer().sum(index).terms) {
      if (uses(term.base, var)) divisor = std::gcd(divisor, term.base.is(var) ? term.divisor : 1);
    }
  }
  return divisor;
}

bool moves_with(const Nest& nest, const Operand& operand, const Digit& digit) {
  return operand.axes[digit.axis] &&
         divisor_in(nest, operand, digit.axis) < digit.divisor * digit.extent;
}

/// The digits of every axis that is longer than 1.
std::vector<Digit> digits_of(const Nest& nest) {
  std::vector<Digit> digits;
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    const int64_t extent = nest.axes[axis].extent;
    int64_t low = extent;
    for (const Operand& input : nest.inputs) {
      const int64_t divisor = divisor_in(nest, input, axis);
      if (divisor > 1 && extent % divisor == 0 && !nest.axes[axis].is_symbolic) low = divisor;
    }
    if (low < extent) digits.push_back({axis, low, extent / low});
    if (low > 1) digits.push_back({axis, 1, low});
  }
  return digits;
}

/// Fuses as many of the last digits as have a fixed weight, and leaves the others to `rest`.
Index fuse_digits(const Nest& nest, std::vector<Digit> digits, std::vector<Index>& rest) {
  Index index;
  for (; !digits.empty() && !index.is_symbolic; digits.pop_back()) {
    index.digits.insert(index.digits.begin(), digits.back());
    index.extent *= digits.back().extent;
    index.is_symbolic = nest.axes[digits.back().axis].is_symbolic;
  }
  for (const Digit& digit : digits)
    rest.push_back({{digit}, digit.extent, nest.axes[digit.axis].is_symbolic});
  return index;
}

int64_t step_along(const Nest& nest, const Operand& operand, const Index& index) {
  const Digit& last = index.digits.back();
  if (!moves_with(nest, operand, last) || last.divisor > 1) return INT64_MAX;
  return std::abs(nest.stride(operand, last.axis, last.extent).value_or(INT64_MAX));
}

int64_t width_along(const Nest& nest, const Operand& operand, const Index& index) {
  const Digit& last = index.digits.back();
  const Var& var = nest.axes[last.axis].loop.var;
  if (step_along(nest, operand, index) != 1) return 1;
  // A window that slides along the row leaves vectors at any alignment.
  arith::Sum rest = arith::Analyzer().sum(operand.indices.back());
  rest.add(arith::Term{var}, -rest.scale_of(var));
  return std::gcd(std::gcd(vector_width(nest, operand, last.axis), last.extent),
                  std::gcd(rest.stride(), rest.constant));
}

IndexMap map_for(const Schedule& sch, const Member& anchor, const Product& product) {
  const std::vector<IterVar>& iters = sch.get(anchor.block).iters;
  std::vector<Index> order = product.outer;
  order.insert(order.end(), {product.indices[Product::kM], product.indices[Product::kN]});
  order.insert(order.end(), product.outer_terms.begin(), product.outer_terms.end());
  order.push_back(product.indices[Product::kK]);
  return IndexMap::from(
      iters.size(),
      [&](const std::vector<Expr>& axes) {
        std::vector<Expr> outputs;
        for (const Index& index : order) {
          Expr value = integer(0);
          for (const Digit& digit : index.digits) {
            const Axis& axis = anchor.nest.axes[digit.axis];
            const auto iter = std::ranges::find_if(
                iters, [&](const IterVar& each) { return each.binding.is(axis.loop.var); });
            if (iter == iters.end()) decline("a loop of the product is not one of its axes");
            const Expr shifted = floordiv(axes[iter - iters.begin()], digit.divisor);
            value = value * digit.extent + (digit.divisor * digit.extent < axis.extent
                                                ? floormod(shifted, digit.extent)
                                                : shifted);
          }
          outputs.push_back(value);
        }
        return outputs;
      },
      iters[0].var.dtype());
}

}  // namespace

std::optional<Product> Product::of(const Schedule& sch, const Group& group) {
  const Nest& nest = group.anchor.nest;
  if (nest.inputs.size() < 2 || !sch.get(group.anchor.block).body.as<Store>()) return std::nullopt;
  // The spatial digits fall into classes, by the inputs that they move.
  std::vector<Digit> terms, both;
  std::vector<std::pair<uint64_t, std::vector<Digit>>> sides;
  for (const Digit& digit : digits_of(nest)) {
    if (nest.axes[digit.axis].is_reduction) {
      terms.push_back(digit);
      continue;
    }
    uint64_t moved = 0;
    for (size_t i = 0; i < nest.inputs.size(); ++i)
      moved |= uint64_t{moves_with(nest, nest.inputs[i], digit)} << i % 64;
    auto side = std::ranges::find(sides, moved, [](const auto& each) { return each.first; });
    if (side == sides.end()) side = sides.insert(side, {moved, {}});
    side->second.push_back(digit);
  }
  // N has the last axis that leaves an input still, and M moves none of N's inputs.
  const uint64_t all = (uint64_t{1} << std::min<size_t>(nest.inputs.size(), 63)) - 1;
  std::ranges::stable_sort(sides, {}, [&](const auto& each) {
    return each.second.back().axis == nest.dense_axis(nest.output)
               ? 0
               : kMaxAxes - each.second.back().axis;
  });
  std::array<std::vector<Digit>, 2> chosen;
  std::array<uint64_t, 2> moved{};
  for (const auto& [inputs, digits] : sides) {
    const Role role = moved[kN] == 0 ? kN : kM;
    if (inputs == all || inputs == 0 || moved[role] != 0 || (inputs & moved[kN]) != 0) {
      both.insert(both.end(), digits.begin(), digits.end());
    } else {
      moved[role] = inputs;
      chosen[role] = digits;
    }
  }
  if (terms.empty() || moved[kM] == 0) return std::nullopt;

  Product product;
  for (const Digit& digit : both)
    product.outer.push_back(fuse_digits(nest, {digit}, product.outer));
  for (const Role role : {kM, kN})
    product.indices[role] = fuse_digits(nest, chosen[role], product.outer);
  product.indices[kK] = fuse_digits(nest, terms, product.outer_terms);
  product.output_width = width_along(nest, nest.output, product.indices[kN]);
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    const Operand& input = nest.inputs[i];
    const auto is_term = [&](const Digit& digit) { return moves_with(nest, input, digit); };
    const auto has_term = [&](const Index& index) { return is_term(index.digits[0]); };
    if (!std::ranges::all_of(product.outer_terms, has_term) ||
        ((moved[kM] | moved[kN]) >> i % 64 & 1) == 0 ||
        std::ranges::none_of(product.indices[kK].digits, is_term))
      return std::nullopt;
    const Role side = (moved[kM] >> i % 64 & 1) != 0 ? kM : kN;
    const int64_t along_side = step_along(nest, input, product.indices[side]);
    const bool slides =
        std::ranges::any_of(input.dimensions, [&](const Operand::Dimension& dimension) {
          return dimension.axes[product.indices[side].digits.back().axis] &&
                 dimension.axes[product.indices[kK].digits.back().axis];
        });
    const Role dense =
        slides || along_side <= step_along(nest, input, product.indices[kK]) ? side : kK;
    product.factors.push_back(
        {input.buffer, side, dense, width_along(nest, input, product.indices[dense])});
  }
  return product;
}

Normalised normalise(Schedule& sch, const Group& group, const Product& product,
                     const std::array<int64_t, 3>& tile) {
  const BlockRV& block = group.anchor.block;
  *sch.run("transform_block_layout", block, map_for(sch, group.anchor, product));
  Normalised result{block};
  Blocks gathers;
  for (const Product::Factor& factor : product.factors)
    gathers.push_back(*sch.run<BlockRV>(
        "reindex", block, read_buffer(read_index(sch, block, factor.buffer)), kExtended));
  result.write_back = *sch.run<BlockRV>("reindex", block, write_buffer(0));
  if (group.epilogue) *sch.reverse_compute_inline(group.epilogue->block);

  std::vector<int64_t> padding(sch.get(block).iters.size(), 1);
  padding[product.outer.size()] = tile[Product::kM];
  padding[product.outer.size() + 1] = tile[Product::kN];
  padding.back() = tile[Product::kK];
  if (!sch.run("pad_einsum", block, padding)) {
    padding.back() = 1;
    *sch.run("pad_einsum", block, padding);
  }
  for (const BlockRV& gather : gathers) {
    const BlockRV next = (*sch.get_consumers(gather))[0];
    const bool is_padded = next.block != block.block;
    result.copies.push_back(
        cache_read(sch, block, sch.get(is_padded ? next : gather).writes[0].buffer, "shared"));
    if (is_padded) *sch.compute_inline(next);
    *sch.compute_inline(gather);
  }
  for (const Member& producer : group.producers) *sch.compute_inline(producer.block);
  if (const BlockRV next = (*sch.get_consumers(block))[0]; next.block != result.write_back.block)
    *sch.compute_inline(next);
  return result;
}

}  // namespace tilewright::rules::gpu
