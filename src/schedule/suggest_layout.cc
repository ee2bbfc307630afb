#include "tilewright/schedule/suggest_layout.h"

#include <algorithm>

#include "tilewright/ir/build.h"

namespace tilewright {
namespace {

struct Digit {
  size_t loop;
  int64_t divisor;
  int64_t extent;
  int64_t stride;
};

/// The digits of `offset`, if they count through `size` elements from 0 with no gap or overlap.
std::optional<std::vector<Digit>> digits_of(arith::Analyzer& analyzer, const Expr& offset,
                                            const std::vector<arith::Iterator>& loops,
                                            int64_t size) {
  arith::Sum sum = analyzer.sum(offset);
  if (sum.constant != 0 || sum.terms.empty()) return std::nullopt;
  std::ranges::sort(sum.terms, {}, &arith::Term::scale);
  std::vector<Digit> digits;
  int64_t span = 1;
  for (const arith::Term& term : sum.terms) {
    const auto loop = std::ranges::find(loops, Var::from(term.base), &arith::Iterator::var);
    const arith::Interval values = analyzer.bounds(arith::Sum{{term}});
    if (loop == loops.end() || term.scale != span || span >= size || values.lo != 0 ||
        !values.has_hi())
      return std::nullopt;
    const int64_t extent = values.hi / span + 1;
    digits.push_back({static_cast<size_t>(loop - loops.begin()), term.divisor, extent, span});
    if (__builtin_mul_overflow(span, extent, &span)) return std::nullopt;
  }
  return span >= size ? std::optional(digits) : std::nullopt;
}

Expr row_major(const std::vector<Expr>& shape, const std::vector<Expr>& indices) {
  Expr offset = integer(0);
  for (size_t i = 0; i < shape.size(); ++i) offset = offset * shape[i] + indices[i];
  return offset;
}

}  // namespace

std::optional<IndexMap> suggest_layout(const Buffer& buffer, const std::vector<Expr>& indices,
                                       const std::vector<arith::Iterator>& loops) {
  const std::vector<Expr>& shape = buffer->shape;
  if (indices.size() != shape.size()) {
    fail(ErrorKind::kArgument, "`{}` has {} axes, but there are {} indices",
         std::string(buffer->name), shape.size(), indices.size());
  }
  const std::optional<int64_t> size = constant_size(buffer);
  if (!size) return std::nullopt;
  arith::Analyzer analyzer;
  for (const auto& [var, values] : loops) analyzer.bind(var, values);
  auto digits = digits_of(analyzer, row_major(shape, indices), loops, *size);
  if (!digits) return std::nullopt;
  std::ranges::sort(*digits, {},
                    [](const Digit& digit) { return std::pair(digit.loop, -digit.divisor); });

  const DType dtype = shape[0].dtype();
  IndexMap map;
  for (const Expr& extent : shape) {
    map.inputs.emplace_back("i" + std::to_string(map.inputs.size()), dtype);
    analyzer.bind(map.inputs.back(), range(extent));
  }
  const Expr offset = row_major(shape, {map.inputs.begin(), map.inputs.end()});
  IndexMap inverse;
  Expr rest = integer(0);
  for (const Digit& digit : *digits) {
    map.outputs.push_back(
        analyzer.simplify(floormod(floordiv(offset, digit.stride), digit.extent)));
    inverse.inputs.emplace_back("i" + std::to_string(inverse.inputs.size()), dtype);
    analyzer.bind(inverse.inputs.back(), range(constant(dtype, digit.extent)));
    rest = rest + inverse.inputs.back() * digit.stride;
  }
  // The first axis takes no remainder, so that padding falls outside the buffer.
  inverse.outputs.resize(shape.size());
  for (size_t i = shape.size(); i-- > 0; rest = floordiv(rest, shape[i]))
    inverse.outputs[i] = analyzer.simplify(i == 0 ? rest : floormod(rest, shape[i]));
  map.given_inverse = std::make_shared<IndexMap>(std::move(inverse));
  return map;
}

}  // namespace tilewright
