// Winograd's minimal filtering. A tile of m x m results is a product of polynomials, found from
// their values at 0, at infinity and at m / 2 pairs of points +p and -p. A pair shares the even and
// the odd half of each sum, which halves the work of the transforms.
#include <span>

#include "tilewright/ir/equal.h"
#include "tilewright/schedule/cache.h"
#include "tilewright/schedule/convolution.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

using Exprs = std::vector<Expr>;
using Numbers = std::vector<double>;
/// A linear map, as the expressions of its results.
using Transform = Exprs (*)(const Numbers& points, const Exprs& values);

/// The `p` of each pair. They are exact in binary. For tiles of 4, these have less than half the
/// error of the usual 1 and 2.
Numbers points_for(int64_t tile) {
  if (tile != 2 && tile != 4 && tile != 6) refuse("the tile is {}, but must be 2, 4 or 6", tile);
  return tile == 2 ? Numbers{1} : tile == 4 ? Numbers{0.625, 1.5} : Numbers{0.5, 1, 2};
}

/// A sum of multiples of values, which never multiplies by 0 or by 1.
Expr combination(std::vector<std::pair<double, Expr>> terms) {
  std::erase_if(terms, [](const auto& term) { return term.first == 0; });
  std::ranges::stable_partition(terms, [](const auto& term) { return term.first == 1; });
  Expr sum;
  for (const auto& [factor, value] : terms) {
    const Expr scaled = factor == 1 ? value : value * float_constant(value.dtype(), factor);
    sum = !sum ? scaled : factor == -1 ? sum - value : sum + scaled;
  }
  return sum;
}

/// The coefficients, lowest first, of the product of `y - p * p` over the points but `left_out`.
Numbers vanishing(const Numbers& points, double left_out = 0) {
  Numbers product{1};
  for (const double p : points) {
    if (p == left_out) continue;
    product.insert(product.begin(), 0);
    for (size_t i = 0; i + 1 < product.size(); ++i) product[i] -= p * p * product[i + 1];
  }
  return product;
}

Exprs transform_data(const Numbers& points, const Exprs& values) {
  const auto alternate = [&](const Numbers& factors, size_t first) {
    std::vector<std::pair<double, Expr>> terms;
    for (size_t i = 0; i < factors.size(); ++i)
      terms.emplace_back(factors[i], values[first + 2 * i]);
    return combination(std::move(terms));
  };
  Exprs results{alternate(vanishing(points), 0)};
  for (const double p : points) {
    const Numbers others = vanishing(points, p);
    for (const double x : {p, -p})
      results.push_back(combination({{1, alternate(others, 2)}, {x, alternate(others, 1)}}));
  }
  results.push_back(alternate(vanishing(points), 1));
  return results;
}

/// It takes all the divisions, since it runs only once.
Exprs transform_weights(const Numbers& points, const Exprs& values) {
  Exprs results{combination({{1 / vanishing(points)[0], values[0]}})};
  for (const double p : points) {
    double scale = 2 * p * p;
    for (const double other : points) scale *= other == p ? 1 : p * p - other * other;
    for (const double x : {p, -p}) {
      results.push_back(combination(
          {{1 / scale, combination({{1, values[0]}, {p * p, values[2]}, {x, values[1]}})}}));
    }
  }
  results.push_back(values[2]);
  return results;
}

Exprs transform_products(const Numbers& points, const Exprs& values) {
  Exprs results;
  Numbers powers(points.size(), 1);
  for (size_t i = 0; i < 2 * points.size(); ++i) {
    std::vector<std::pair<double, Expr>> terms{{i == 0 ? 1 : 0, values.front()},
                                               {i + 1 == 2 * points.size() ? 1 : 0, values.back()}};
    for (size_t j = 0; j < points.size(); ++j) {
      const Expr& plus = values[2 * j + 1];
      const Expr& minus = values[2 * j + 2];
      terms.emplace_back(powers[j], i % 2 == 0 ? plus + minus : plus - minus);
      powers[j] *= points[j];
    }
    results.push_back(combination(std::move(terms)));
  }
  return results;
}

/// Several axes that are counted as one, the last fastest.
struct Digits {
  std::vector<Var> vars;
  Exprs extents;

  Digits(const Block& block, std::span<const size_t> axes) {
    for (const size_t axis : axes) add(block.iters[axis].var, block.iters[axis].domain.extent);
  }
  void add(const Var& var, const Expr& extent) {
    vars.push_back(var);
    extents.push_back(extent);
  }
  Expr extent() const {
    Expr count = integer(1);
    for (const Expr& each : extents) count = count * (as_int(each) ? each : cast(kInt64, each));
    return count;
  }
  Expr join(const VarMap& values) const {
    Expr position = integer(0);
    for (size_t i = 0; i < vars.size(); ++i) position = position * extents[i] + values.at(vars[i]);
    return position;
  }
  void take_apart(Expr position, VarMap& values) const {
    for (size_t i = vars.size(); i-- > 0; position = floordiv(position, extents[i]))
      values[vars[i]] = i == 0 ? position : floormod(position, extents[i]);
  }
};

class Rewriter {
 public:
  Rewriter(Analyzer& analyzer, const Block& block, const Convolution& convolution, int64_t tile)
      : analyzer_(analyzer),
        block_(block),
        convolution_(convolution),
        points_(points_for(tile)),
        tile_(tile),
        side_(integer(tile + Convolution::kTaps - 1)),
        dtype_(convolution.data.dtype()),
        tiles_(block, convolution.batch),
        channels_(block, convolution.channels),
        filters_(block, convolution.filters) {
    for (const Convolution::Window& window : convolution.windows)
      tiles_.add(axis(window.axis).var, ceildiv(axis(window.axis).domain.extent, integer(tile)));
  }

  /// Adds the stages, and returns the nest of the block itself.
  Stmt rewrite() {
    const Buffer weights = both_ways(weight_squares(), transform_weights, side_, "weights");
    const Buffer data = both_ways(data_squares(padded_data()), transform_data, side_, "data");
    const Buffer products = multiply(data, weights);
    return gather(both_ways(products, transform_products, integer(tile_), "sums"));
  }

  std::vector<Stmt> stages;
  std::vector<Buffer> buffers;

 private:
  const IterVar& axis(size_t position) const { return block_.iters[position]; }

  Buffer add_buffer(const std::string& role, DType dtype, const Exprs& shape) {
    return buffers.emplace_back(
        make_buffer(block_.name + ("_" + role), dtype, simplify_all(analyzer_, shape)));
  }

  Buffer add_stage(const std::string& role, DType dtype, const Exprs& shape,
                   FunctionRef<Expr(const Exprs&)> value_at) {
    const Buffer buffer = add_buffer(role, dtype, shape);
    Nest nest;
    Exprs at;
    for (const Expr& extent : buffer->shape) at.push_back(nest.axis(extent));
    stages.push_back(
        nest.finish(analyzer_, {.name = buffer->name, .body = store(buffer, at, value_at(at))}));
    return buffer;
  }

  /// They are transformed in float64, and so rounded only once.
  Buffer weight_squares() {
    const Expr taps = integer(Convolution::kTaps);
    return add_stage("taps", kFloat64, {taps, taps, channels_.extent(), filters_.extent()},
                     [&](const Exprs& at) {
                       VarMap values{{axis(convolution_.windows[0].tap).var, at[0]},
                                     {axis(convolution_.windows[1].tap).var, at[1]}};
                       channels_.take_apart(at[2], values);
                       filters_.take_apart(at[3], values);
                       return substitute(convolution_.weight, values);
                     });
  }

  /// The data with its channels last, and with zeros up to the end of the last tile.
  Buffer padded_data() {
    Exprs shape = tiles_.extents;
    const size_t first = convolution_.batch.size();
    for (size_t i = first; i < shape.size(); ++i) shape[i] = (shape[i] - 1) * tile_ + side_;
    shape.push_back(channels_.extent());
    return add_stage("padded", dtype_, shape, [&](const Exprs& at) {
      VarMap values;
      for (size_t i = 0; i < tiles_.vars.size(); ++i) values[tiles_.vars[i]] = at[i];
      channels_.take_apart(at.back(), values);
      Expr inside = boolean(true);
      for (size_t i = 0; i < convolution_.windows.size(); ++i) {
        const int64_t length = *as_int(axis(convolution_.windows[i].axis).domain.extent);
        if (length % tile_ != 0)
          inside = logical_and(inside, lt(at[first + i], length + Convolution::kTaps - 1));
      }
      return if_then_else(inside, substitute(convolution_.data, values), constant(dtype_, 0));
    });
  }

  Buffer data_squares(const Buffer& padded) {
    return add_stage("patches", dtype_, {side_, side_, tiles_.extent(), channels_.extent()},
                     [&](const Exprs& at) {
                       VarMap values;
                       tiles_.take_apart(at[2], values);
                       Exprs from =
                           substitute_all({tiles_.vars.begin(), tiles_.vars.end()}, values);
                       from.end()[-2] = from.end()[-2] * tile_ + at[0];
                       from.end()[-1] = from.end()[-1] * tile_ + at[1];
                       from.push_back(at[3]);
                       return load(padded, from);
                     });
  }

  /// Transforms the first axis of `source`, and then the second. Each result is chosen by its
  /// index, so unrolling leaves only the arithmetic.
  Buffer both_ways(Buffer source, Transform transform, const Expr& side, const std::string& role) {
    for (const size_t along : {0, 1}) {
      const auto results_at = [&](Exprs at) {
        Exprs line;
        for (int64_t i = 0; i < *as_int(source->shape[along]); ++i) {
          at[along] = integer(i);
          line.push_back(load(source, at));
        }
        return transform(points_, line);
      };
      Exprs shape = source->shape;
      shape[along] = side;
      source = add_stage(along == 0 ? role + "_half" : role, along == 0 ? source->dtype : dtype_,
                         shape, [&](const Exprs& at) {
                           const Exprs results = results_at(at);
                           Expr chosen = results.back();
                           for (auto i = std::ssize(results) - 1; i-- > 0;)
                             chosen = select(eq(at[along], i), results[i], chosen);
                           return chosen;
                         });
    }
    return source;
  }

  /// One matrix product for each point of the square.
  Buffer multiply(const Buffer& data, const Buffer& weights) {
    const Buffer products =
        add_buffer("products", dtype_, {side_, side_, tiles_.extent(), filters_.extent()});
    Nest nest;
    Exprs at;
    for (const Expr& extent : products->shape) at.push_back(nest.axis(extent));
    const Var channel = nest.axis(range(data->shape[3]), range(data->shape[3]), IterKind::kReduce);
    const Expr term =
        load(data, {at[0], at[1], at[2], channel}) * load(weights, {at[0], at[1], channel, at[3]});
    stages.push_back(
        nest.finish(analyzer_, {.name = products->name,
                                .init = store(products, at, constant(dtype_, 0)),
                                .body = store(products, at, load(products, at) + term)}));
    return products;
  }

  Stmt gather(const Buffer& sums) {
    Nest nest;
    VarMap own;
    for (const IterVar& iter : block_.iters) {
      if (iter.kind == IterKind::kSpatial) own[iter.var] = nest.axis(iter.domain.extent);
    }
    VarMap tile = own;
    Exprs at;
    for (const Convolution::Window& window : convolution_.windows) {
      Expr& position = tile.at(axis(window.axis).var);
      at.push_back(floormod(position, tile_));
      position = floordiv(position, tile_);
    }
    at.insert(at.end(), {tiles_.join(tile), filters_.join(own)});
    const Store& init = *block_.init.as<Store>();
    const Expr total =
        is_zero(init.value) ? load(sums, at) : substitute(init.value, own) + load(sums, at);
    return nest.finish(analyzer_, {.name = block_.name,
                                   .id = block_.id,
                                   .body = store(init.buffer, substitute_all(init.indices, own),
                                                 total, {}, init.span),
                                   .span = block_.span});
  }

  Analyzer& analyzer_;
  const Block& block_;
  const Convolution& convolution_;
  Numbers points_;
  int64_t tile_;
  Expr side_;  // Of a transformed tile.
  DType dtype_;
  Digits tiles_;
  Digits channels_;
  Digits filters_;
};

}  // namespace

std::vector<Id> winograd(State& state, const BlockAt& block, int64_t tile) {
  const Dataflow flow(block.scope());
  const Place nest = require_lone_reduction(flow, block);
  if (std::ranges::any_of(flow.stages(), [&](const Stage& other) {
        return other.is_within(nest.stmt()) && !other.stmt().is(block.stmt());
      }))
    refuse("{} shares its loops with another statement", block);
  Analyzer analyzer = nest.context();
  const std::optional<Convolution> convolution = Convolution::of(analyzer, *block);
  if (!convolution) refuse("{} is not a 3x3 convolution of stride 1, in one group", block);
  const Store& update = *block->body.as<Store>();
  if (update.buffer->dtype != kFloat32 && update.buffer->dtype != kFloat64)
    refuse("{} does not add up in float32 or float64", block);
  const auto* init = block->init.as<Store>();
  const auto is_in_init = [&](const IterVar& iter) {
    return iter.kind == IterKind::kReduce && uses(block->init, iter.var);
  };
  if (!init || init->predicate || !identical(init->indices, update.indices) ||
      touches_of(block->init).reads_from(update.buffer) ||
      std::ranges::any_of(block->iters, is_in_init))
    refuse("the init of {} does not simply set the element that it updates", block);

  Rewriter rewriter(analyzer, *block, *convolution, tile);
  const Stmt last = rewriter.rewrite();
  Draft draft(block.func);
  draft.replace(nest, seq({seq(rewriter.stages), last}));
  for (const Buffer& buffer : rewriter.buffers) draft.allocate(flow.scope(), buffer);
  draft.commit(state);
  std::vector<Id> blocks;
  for (const Stmt& stage : rewriter.stages) blocks.push_back(innermost_block(stage).id);
  return blocks;
}

}  // namespace tilewright::schedule
