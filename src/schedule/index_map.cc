#include "tilewright/schedule/index_map.h"

#include "tilewright/schedule/legality.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

using namespace schedule;

void require_rank(const IndexMap& map, size_t rank) {
  if (map.inputs.size() != rank) {
    fail(ErrorKind::kArgument, "the index map takes {} indices, but there are {}",
         map.inputs.size(), rank);
  }
}

/// Fresh variables over `ranges`, and the map's outputs at them.
struct Image {
  Image(const IndexMap& map, const std::vector<Range>& ranges) {
    require_rank(map, ranges.size());
    std::vector<Expr> point;
    for (size_t i = 0; i < ranges.size(); ++i) {
      const Var var(map.inputs[i].name(), ranges[i].extent.dtype());
      iterators.push_back({var, ranges[i]});
      point.push_back(var);
    }
    outputs = map(point);
    for (const auto& [var, span] : iterators) {
      if (!span.extent.as<IntImm>()) analyzer.assume(gt(span.extent, 0));
      analyzer.bind(var, span);
    }
  }

  Analyzer analyzer;
  std::vector<Iterator> iterators;
  std::vector<Expr> outputs;
};

/// Says "`value` is outside `span`" by its digits where it has them, as in `a == 3 and 2 <= b`.
Expr outside(Analyzer& analyzer, const Expr& value, const Range& span) {
  const arith::Sum sum = analyzer.sum(value);
  const auto by_digits = [&](const Expr& general, const Expr& bound, bool is_above) {
    if (analyzer.check(general) == arith::Truth::kDisproved) return boolean(false);
    const std::optional<int64_t> edge = as_int(bound);
    if (!edge || sum.terms.size() != 2) return analyzer.simplify(general);
    const bool is_sorted = sum.terms[0].scale > sum.terms[1].scale;
    const arith::Term& high = sum.terms[is_sorted ? 0 : 1];
    const arith::Term& low = sum.terms[is_sorted ? 1 : 0];
    const arith::Interval highs = analyzer.bounds(high.base);
    const int64_t row = is_above ? highs.hi : highs.lo;
    if (!high.is_whole() || !low.is_whole() || low.scale != 1 || !highs.has_lo() ||
        !highs.has_hi() || !analyzer.bounds(low.base).within(0, high.scale - 1)) {
      return analyzer.simplify(general);
    }
    const int64_t column = *edge - sum.constant - row * high.scale;
    if (column < 0 || column > high.scale) return analyzer.simplify(general);
    return logical_and(eq(high.base, row), is_above ? le(column, low.base) : lt(low.base, column));
  };
  const Expr end = span.min + span.extent;
  return logical_or(by_digits(lt(value, span.min), span.min, false),
                    by_digits(le(end, value), end, true));
}

}  // namespace

std::vector<Expr> IndexMap::operator()(const std::vector<Expr>& indices) const {
  require_rank(*this, indices.size());
  // The map is written in one type and used in whichever the indices have.
  const bool is_wide = std::ranges::any_of(indices, [](auto& i) { return i.dtype().bits == 64; });
  const DType dtype = is_wide ? kInt64 : kInt32;
  std::vector<Expr> result;
  for (const Expr& output : outputs) {
    const auto retype = [&](const Expr& node) {
      const auto input = std::ranges::find(inputs, Var::from(node));
      if (input != inputs.end()) return indices[input - inputs.begin()];
      if (const auto* widened = node.as<Cast>();
          widened && node.dtype() == kInt64 && widened->value.dtype() == kInt32) {
        return widened->value;
      }
      return node.as<IntImm>() && node.dtype().is_index() ? integer(*as_int(node)) : node;
    };
    const Expr value = rewrite(output, retype);
    result.push_back(value.as<IntImm>() && value.dtype() == kInt32 ? cast(dtype, value) : value);
  }
  return result;
}

std::vector<Expr> IndexMap::map_indices(const std::vector<Expr>& indices) const {
  Analyzer analyzer;
  return simplify_all(analyzer, (*this)(indices));
}

std::vector<Range> IndexMap::map_ranges(const std::vector<Range>& ranges) const {
  Image image(*this, ranges);
  std::vector<Range> result;
  for (const Expr& output : image.outputs) {
    // A remainder of something that varies is given its full range, so that tiles come out whole.
    const Analyzer::Scope scope(image.analyzer);
    std::vector<Iterator> iterators = image.iterators;
    const Expr padded = rewrite(output, [&](const Expr& node) -> Expr {
      const Binary* remainder = as_binary(node, BinaryOp::kFloorMod);
      if (!remainder || as_int(remainder->b).value_or(0) <= 0) return node;
      const arith::Sum dividend = image.analyzer.sum(remainder->a);
      const bool is_offset =
          std::ranges::any_of(ranges, [](const Range& r) { return !is_int(r.min, 0); });
      if (is_offset || dividend.stride() > 1 ||
          (dividend.is_constant() && !remainder->a.as<Variable>()))
        return node;
      iterators.push_back({Var("digit", node.dtype()), range(remainder->b)});
      image.analyzer.bind(iterators.back().var, iterators.back().range);
      return iterators.back().var;
    });
    std::optional<Range> span = arith::relax(image.analyzer, {padded, integer(1)}, iterators);
    if (!span) {
      const arith::Interval bounds = image.analyzer.bounds(padded);
      if (!bounds.within(0, INT32_MAX - 1))
        fail(ErrorKind::kArgument, "cannot bound `{}`", to_script(output));
      span = {integer(bounds.lo), integer(bounds.hi - bounds.lo + 1)};
    }
    const DType dtype =
        common_type(output.dtype(), integer(as_int(span->extent).value_or(0)).dtype());
    result.push_back({cast(dtype, span->min), cast(dtype, span->extent)});
  }
  return result;
}

std::vector<Expr> IndexMap::map_shape(const std::vector<Expr>& shape) const {
  std::vector<Range> ranges;
  for (const Expr& extent : shape) ranges.push_back(range(extent));
  std::vector<Expr> result;
  Analyzer analyzer;
  for (const Range& span : map_ranges(ranges)) {
    if (!analyzer.proves(ge(span.min, 0))) {
      fail(ErrorKind::kArgument, "the index map may give a negative index, {}",
           to_script(span.min));
    }
    result.push_back(analyzer.simplify(span.min + span.extent));
  }
  return result;
}

std::pair<IndexMap, Expr> IndexMap::padded_inverse(const std::vector<Range>& ranges) const {
  Image image(*this, ranges);
  Analyzer& analyzer = image.analyzer;
  IndexMap result;
  const std::vector<Range> box = map_ranges(ranges);
  for (size_t i = 0; i < box.size(); ++i) {
    const Var kept = Var::from(outputs[i]);
    result.inputs.emplace_back(kept ? kept.name() : "axis" + std::to_string(i),
                               box[i].extent.dtype());
    analyzer.bind(result.inputs[i], range(box[i].min + box[i].extent));
  }
  const std::vector<Expr> element(result.inputs.begin(), result.inputs.end());
  if (given_inverse) {
    result.outputs = (*given_inverse)(element);
    require_rank(*this, result.outputs.size());
  } else {
    const VarMap guess = arith::guess_inverse(analyzer, image.outputs, image.iterators, element);
    for (size_t i = 0; i < ranges.size(); ++i) {
      const auto kept =
          std::ranges::find_if(outputs, [&](auto& output) { return output.is(inputs[i]); });
      result.outputs.push_back(kept == outputs.end()
                                   ? analyzer.simplify(guess.at(image.iterators[i].var))
                                   : element[kept - outputs.begin()]);
    }
  }

  const std::vector<Expr> back = result(image.outputs);
  const std::vector<Expr> forth = (*this)(result.outputs);
  Expr is_padding = boolean(false);
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (!given_inverse && !analyzer.proves_equal(back[i], image.iterators[i].var)) {
      fail(ErrorKind::kArgument, "cannot prove that `{}` is one to one in `{}`", python(),
           inputs[i].name());
    }
    is_padding = logical_or(is_padding, outside(analyzer, result.outputs[i], ranges[i]));
  }
  for (size_t i = 0; i < forth.size() && !given_inverse; ++i) {
    const Analyzer::Scope scope(analyzer);
    for (size_t j = 0; j < ranges.size(); ++j)
      analyzer.assume(within(analyzer, result.outputs[j], ranges[j]));
    if (!analyzer.proves_equal(forth[i], element[i]))
      is_padding = logical_or(is_padding, ne(analyzer.simplify(forth[i]), element[i]));
  }
  return {std::move(result), is_padding};
}

IndexMap IndexMap::inverse(const std::vector<Range>& ranges) const {
  if (given_inverse) return *given_inverse;
  auto [result, is_padding] = padded_inverse(ranges);
  if (!is_int(is_padding, 0)) {
    fail(ErrorKind::kArgument, "`{}` has no inverse: nothing maps to where `{}`", python(),
         to_script(is_padding));
  }
  return std::move(result);
}

bool IndexMap::is_equivalent_to(const IndexMap& other) const {
  if (inputs.size() != other.inputs.size()) return false;
  Analyzer analyzer;
  const std::vector<Expr> point(inputs.begin(), inputs.end());
  return std::ranges::equal((*this)(point), other(point),
                            [&](auto& a, auto& b) { return analyzer.proves_equal(a, b); });
}

std::string IndexMap::python(bool as_ranges) const {
  std::vector<Expr> point;
  std::vector<std::string> names;
  std::string text = "lambda";
  for (const Var& input : inputs) {
    std::string name = input.name();
    std::ranges::replace_if(name, [](unsigned char c) { return !std::isalnum(c); }, '_');
    if (name.empty() || std::isdigit(name[0]) != 0) name.insert(0, "i");
    while (contains(names, name)) name += "_";
    text += (names.empty() ? " " : ", ") + name;
    names.push_back(name);
    point.push_back(Var(name));
  }
  text += ": (";
  const std::vector<Expr> values = (*this)(point);
  for (size_t i = 0; i < values.size(); ++i) {
    const bool opens = as_ranges && i % 2 == 0;
    text += fmt::format("{}{}{}{},", i > 0 ? " " : "", opens ? "(" : "", to_script(values[i]),
                        as_ranges && !opens ? ")" : "");
  }
  return text + ")";
}

}  // namespace tilewright
