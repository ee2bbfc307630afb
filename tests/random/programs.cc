#include "programs.h"

#include "writer.h"

namespace tilewright::random {
namespace {

/// With tiles of 2, Winograd's sums are this much larger, counted in the quarters that they hold.
constexpr double kWinogradGrowth = 64;

/// Draws the stages.
class Author : Writer {
 public:
  explicit Author(uint64_t seed) : Writer(seed) {}

  Program write(int stages) {
    symbol_ = dice_.pick<int64_t>({0, 1, 2, 3, 5, 7, 8, 9, 12, kSymbolBound});
    symbol_type_ = dice_.pick({"int32", "int64"});
    wide_percent_ = dice_.pick({0, 0, 0, 50, 100});
    plain_percent_ = dice_.pick({0, 0, 0, 0, 0, 0, 0, 0, 50, 100});
    Shape shape;
    for (int rank = dice_.pick({1, 2, 2, 2, 3}); rank > 0; --rank) shape.push_back(extent(shape));
    if (dice_.percent(20)) shape[dice_.below(shape.size())] = {symbol_, true};
    input(dice_.percent(50) ? kFloat32 : any_type(), shape);
    using Rule = void (Author::*)(Tensor&);
    while (blocks_ < stages) {
      const Rule rule = dice_.pick<Rule>(
          {&Author::elementwise, &Author::elementwise, &Author::elementwise, &Author::pad,
           &Author::stencil, &Author::window, &Author::rearrange, &Author::reduce, &Author::reduce,
           &Author::contract, &Author::contract, &Author::update, &Author::recur, &Author::nested,
           &Author::narrow_product, &Author::convolve, &Author::softmax, &Author::overwrite,
           &Author::spread});
      Tensor& source = dice_.percent(75) ? tensors_.back() : tensors_[dice_.below(tensors_.size())];
      const bool is_tame = source.bound < 1e11 && size_of(source.shape) < 4 * kMaxElements;
      is_plain_ = dice_.percent(plain_percent_);
      const Rule chosen = is_plain_ && dice_.percent(25) ? &Author::rows : rule;
      (this->*chosen)(is_tame ? source : input(kFloat32, shape));
    }
    return finish();
  }

 private:
  // ------------------------------------------------------------------------------------- Stages

  void elementwise(Tensor& x) {
    const Texts v = axis_names(x.shape.size());
    std::vector<Tensor*> peers;
    for (Tensor& tensor : tensors_) {
      if (tensor.shape == x.shape && tensor.bound < 1e11) peers.push_back(&tensor);
    }
    const size_t dropped = dice_.percent(30) ? dice_.below(v.size() + 1) : 0;
    Tensor& y =
        dropped == 0 && dice_.percent(60)
            ? *dice_.pick(peers)
            : input(x.dtype, Shape(x.shape.begin() + std::ptrdiff_t(dropped), x.shape.end()));
    const std::string formula = dice_.pick(
        {"{0} + {1}", "{0} + {1}", "{0} + {1}", "{0} - {1}", "{0} * {2} + {1}", "T.max({0}, {1})",
         "T.min({0}, {2})", "T.Select({0} < {1}, {0}, {1} + {2})", "T.abs({0})", "{0}"});
    const Tensor& out = result(x, x.shape, 2 * x.bound + y.bound + 2);
    const std::string a = read(x, v, out);
    const std::string b = read(y, Texts(v.begin() + std::ptrdiff_t(dropped), v.end()), out);
    assign(out, fmt::format(fmt::runtime(formula), a, b, number(out.dtype, 2)));
  }

  void pad(Tensor& x) {
    if (x.shape.empty()) return;
    Shape shape = x.shape;
    Texts indices = axis_names(shape.size());
    Texts inside;
    for (size_t i = shape.size(); i-- > 0;) {
      if (!inside.empty() && dice_.percent(50)) continue;
      const int64_t before = dice_.between(0, 2);
      shape[i].value += before + dice_.between(0, 2);
      inside.push_back(
          fmt::format("{0} <= v{1} and v{1} < {2} + {0}", before, i, text(x.shape[i])));
      indices[i] += fmt::format(" - {}", before);
    }
    const Tensor& out = result(x, shape, x.bound);
    const std::string value = read(x, indices, out);
    assign(out, fmt::format("T.if_then_else({}, {}, {})", join(inside, " and "), value,
                            number(out.dtype, dice_.pick({0, 0, -3}))));
  }

  void stencil(Tensor& x) {
    if (x.shape.empty()) return;
    const size_t axis = dice_.below(x.shape.size());
    const int64_t reach = dice_.between(1, 2);
    Shape shape = x.shape;
    if (shape[axis].value <= reach) return;
    const bool clamps = dice_.percent(25);
    if (!clamps) shape[axis].value -= reach;
    const Tensor& out = result(x, shape, 2 * x.bound);
    const Texts near = axis_names(shape.size());
    Texts far = near;
    far[axis] = fmt::format(fmt::runtime(clamps ? "T.max(v{} - {}, 0)" : "v{} + {}"), axis, reach);
    assign(out, read(x, near, out) + " - " + read(x, far, out));
  }

  /// A pooling or a convolution.
  void window(Tensor& x) {
    Stage stage{.spatial = x.shape};
    Texts indices = axis_names(x.shape.size());
    Texts taps;
    for (size_t i = 0; i < x.shape.size(); ++i) {
      const int64_t width = dice_.between(2, 3);
      if (x.shape[i].value < width || taps.size() == 2 || dice_.percent(30)) continue;
      const int64_t stride = x.shape[i].is_symbolic ? 1 : dice_.pick({1, 1, 2});
      stage.spatial[i].value = (x.shape[i].value - width) / stride + 1;
      taps.push_back(fmt::format("v{}", x.shape.size() + taps.size()));
      indices[i] += fmt::format(" * {} + {}", stride, taps.back());
      stage.reduced.push_back({width});
    }
    if (taps.empty()) return;
    if (dice_.percent(40)) {
      const Tensor& out = result(x, stage.spatial, x.bound);
      accumulate(stage, out, "max", read(x, indices, out));
    } else {
      Tensor& weights = input(x.dtype, stage.reduced);
      const double room = size_of(stage.reduced) == 9 ? kWinogradGrowth : 1;
      const Tensor& out = sum_of_products(x, stage.spatial, x.bound * kInputBound * 9 * room);
      accumulate(stage, out, "sum", read(x, indices, out) + " * " + read(weights, taps, out));
    }
    emit(stage);
  }

  /// A 3x3 convolution from channels to channels, which come first or last.
  void convolve(Tensor& source) {
    const size_t channel = dice_.pick({0, 2});
    const size_t height = channel == 0 ? 1 : 0;
    const auto is_long = [](const Extent& extent) { return extent.value >= 3; };
    const auto side = [&] { return Extent{dice_.between(3, 7)}; };
    const bool suits = source.shape.size() == 3 && size_of(source.shape) <= kMaxElements / 3 &&
                       std::ranges::all_of(source.shape, is_long) && source.bound < 1e6;
    Tensor& x = suits ? source : input(kFloat32, {side(), side(), side()});
    Stage stage{.spatial = x.shape, .reduced = {{3}, {3}, x.shape[channel]}};
    stage.spatial[channel] = {dice_.between(1, 5)};
    Texts indices(3, "v5");
    for (const size_t i : {0, 1}) {
      stage.spatial[height + i].value -= 2;
      indices[height + i] = fmt::format("v{} + v{}", height + i, 3 + i);
    }
    Tensor& weights = input(x.dtype, {stage.spatial[channel], {3}, {3}, x.shape[channel]});
    const double terms = static_cast<double>(size_of(stage.reduced));
    const Tensor& out =
        sum_of_products(x, stage.spatial, x.bound * kInputBound * terms * kWinogradGrowth);
    const std::string weight = read(weights, {fmt::format("v{}", channel), "v3", "v4", "v5"}, out);
    accumulate(stage, out, "sum", read(x, indices, out) + " * " + weight);
    emit(stage);
  }

  /// A transposed convolution along the last axis.
  void spread(Tensor& x) {
    if (x.shape.empty() || x.shape.back().is_symbolic || x.shape.back().value < 3 ||
        size_of(x.shape) > kMaxElements / 3)
      return;
    const int64_t stride = dice_.between(2, 3);
    const int64_t width = dice_.between(2, 5);
    Stage stage{.spatial = x.shape, .reduced = {{width}}};
    stage.spatial.back().value = x.shape.back().value * stride - width + 1;
    Texts indices = axis_names(x.shape.size());
    const std::string tap = fmt::format("v{}", x.shape.size());
    const std::string place = fmt::format("({} + {})", indices.back(), tap);
    indices.back() = fmt::format("{} // {}", place, stride);
    Tensor& weights = input(x.dtype, stage.reduced);
    const Tensor& out = sum_of_products(x, stage.spatial, x.bound * kInputBound * 5);
    accumulate(stage, out, "sum",
               fmt::format("T.if_then_else({} % {} == 0, {}, {}) * {}", place, stride,
                           read(x, indices, out), number(out.dtype, 0), read(weights, {tap}, out)));
    emit(stage);
  }

  /// A transposition, a reversal, a flattening or a repetition.
  void rearrange(Tensor& x) {
    if (x.shape.empty()) return;
    Shape shape = x.shape;
    Texts indices = axis_names(shape.size());
    const size_t last = shape.size() - 1;
    const size_t kind = dice_.below(6);
    if (kind == 0) {
      indices[last] = fmt::format("{} - 1 - v{}", text(shape[last]), last);
    } else if (kind == 1 && !shape[last].is_symbolic) {
      shape[last].value *= 2;
      indices[last] += " // 2";
    } else if (kind == 2 && last > 0 && !shape[last].is_symbolic && !shape[last - 1].is_symbolic &&
               shape[last].value > 0) {
      indices[last] = fmt::format("v{} % {}", last - 1, shape[last].value);
      indices[last - 1] += fmt::format(" // {}", shape[last].value);
      shape[last - 1].value *= shape[last].value;
      shape.pop_back();
    } else {
      const std::vector<int64_t> order = dice_.permutation(shape.size());
      for (size_t i = 0; i <= last; ++i) {
        shape[i] = x.shape[order[i]];
        indices[order[i]] = fmt::format("v{}", i);
      }
    }
    const Tensor& out = result(x, shape, x.bound);
    assign(out, read(x, indices, out));
  }

  /// An empty reduction never runs its init, so it has no result to compare.
  void reduce(Tensor& x) {
    Stage stage;
    std::vector<bool> is_reduced;
    for (const Extent& extent : x.shape) {
      is_reduced.push_back(extent.value > 0 && dice_.percent(55));
      (is_reduced.back() ? stage.reduced : stage.spatial).push_back(extent);
    }
    if (stage.reduced.empty()) return;
    Texts indices;
    size_t next[2] = {0, stage.spatial.size()};
    for (const bool reduces : is_reduced) indices.push_back(fmt::format("v{}", next[reduces]++));
    const double total = x.bound * static_cast<double>(size_of(stage.reduced));
    const Tensor& out = result(x, stage.spatial, total);
    const std::string term = read(x, indices, out);
    const size_t kind = dice_.below(7);
    if (kind == 0) {
      arg_max(stage, out, term);
    } else {
      accumulate(stage, out, dice_.pick({"sum", "sum", "sum", "max", "min"}), term);
    }
    if (kind == 1) {
      const Tensor& second = result(x, stage.spatial, x.bound);
      accumulate(stage, second, "max", read(x, indices, second));
    }
    emit(stage);
  }

  /// Ties go to the least index, so that the order does not matter.
  void arg_max(Stage& stage, const Tensor& best, const std::string& term) {
    const Texts v = axis_names(stage.spatial.size());
    const std::string value = at(best, v);
    const std::string index = at(add(kInt32, stage.spatial, 4 * kMaxElements), v);
    const std::string here = fmt::format("T.Cast(\"int32\", v{})", v.size());
    stage.init = {index + " = -1",
                  fmt::format("{} = T.min_value(\"{}\")", value, best.dtype.name())};
    stage.body = {
        fmt::format("where: T.int32 = T.Select({0} > {1} or ({0} == {1} and {2} < {3}), {2}, {3})",
                    value, term, index, here),
        fmt::format("most: T.{2} = T.Select({0} > {1}, {0}, {1})", value, term, best.dtype.name()),
        index + " = where", value + " = most"};
  }

  void contract(Tensor& x) {
    if (x.shape.empty() || x.shape.back().value == 0) return;
    Stage stage{.spatial = Shape(x.shape.begin(), x.shape.end() - 1), .reduced = {x.shape.back()}};
    stage.spatial.push_back(extent(stage.spatial));
    if (size_of(x.shape) * stage.spatial.back().value > 12 * kMaxElements) return;
    Texts left = axis_names(x.shape.size());
    Texts right = {fmt::format("v{}", left.size()), left.back()};
    Shape shape = {x.shape.back(), stage.spatial.back()};
    left.back() = right[0];
    if (dice_.percent(30)) {
      std::ranges::reverse(right);
      std::ranges::reverse(shape);
    }
    Tensor& weights = input(x.dtype, shape);
    const double terms = static_cast<double>(x.shape.back().value);
    Tensor& out = sum_of_products(x, stage.spatial, (x.bound * terms + 1) * kInputBound);
    accumulate(stage, out, "sum", read(x, left, out) + " * " + read(weights, right, out));
    emit(stage);
    if (dice_.percent(60)) return;
    const Texts v = axis_names(out.shape.size());
    const std::string bias = read(input(out.dtype, {out.shape.back()}), {v.back()}, out);
    assign(add(out.dtype, out.shape, out.bound), read(out, v, out) + " + " + bias);
  }

  /// The weighted sum of a softmax so steep that each exponential is exactly 0 or 1.
  void softmax(Tensor& x) {
    if (x.shape.empty() || x.shape.back().value == 0 || x.bound > 1e4) return;
    const Shape rows(x.shape.begin(), x.shape.end() - 1);
    const Texts v = axis_names(x.shape.size());
    const Tensor& peak = add(kFloat32, rows, 1e11);  // Too large for any other stage.
    const std::string score = read(x, v, peak) + " * " + number(kFloat32, 1024);
    Stage highest{.spatial = rows, .reduced = {x.shape.back()}};
    Stage total = highest;
    accumulate(highest, peak, "max", score);
    emit(highest);
    tensors_.back().is_read = true;
    std::string power = fmt::format("T.exp({} - {})", score, at(peak, axis_names(rows.size())));
    if (dice_.percent(50)) {
      Tensor& powers = add(kFloat32, x.shape, 1);
      assign(powers, power);
      power = read(powers, v, powers);
    }
    const std::string weight = read(input(kFloat32, total.reduced), {v.back()}, peak);
    const double bound = static_cast<double>(x.shape.back().value * kInputBound);
    accumulate(total, add(kFloat32, rows, bound), "sum", power + " * " + weight);
    emit(total);
  }

  /// Clamps to a type that dot-product instructions take, and multiplies in it.
  void narrow_product(Tensor& x) {
    Tensor& small = add(dice_.pick({kInt8, kInt8, kFloat16, kBFloat16}), x.shape, 2);
    const std::string value = read(x, axis_names(x.shape.size()), x);
    assign(small, fmt::format("T.Cast(\"{}\", T.min(T.max({}, {}), {}))", small.dtype.name(), value,
                              number(x.dtype, -2), number(x.dtype, 2)));
    dice_.percent(70) ? contract(small) : window(small);
  }

  void update(Tensor& x) {
    if (x.bound + kInputBound > exact_range(x.dtype)) return;
    const Texts v = axis_names(x.shape.size());
    const std::string change = read(input(x.dtype, x.shape), v, x);
    Stage stage{.spatial = x.shape};
    stage.body = {at(x, v) + " = " + (dice_.percent(70) ? at(x, v) + " + " : "") + change};
    if (!v.empty() && dice_.percent(60)) {
      const size_t axis = dice_.below(v.size());
      const std::string guard = dice_.pick({"{}{} < 3", "{}{} % 2 == 0", "2 <= {}{}"});
      if (!is_plain_ && dice_.percent(50)) {
        stage.where = fmt::format(fmt::runtime(guard), "i", axis);
      } else {
        stage.body = {"if " + fmt::format(fmt::runtime(guard), "v", axis) + ":",
                      "    " + stage.body[0]};
      }
    }
    x.bound += kInputBound;
    x.is_read = false;
    emit(stage);
  }

  /// A result that is read only after what it was made from has changed.
  void overwrite(Tensor& x) {
    elementwise(x);
    Tensor& stale = tensors_.back();
    update(x);
    elementwise(stale);
  }

  /// Each element takes in a neighbour, which may already have changed, under spatial axes.
  void recur(Tensor& x) {
    const double bound = x.bound * static_cast<double>(size_of(x.shape) + 1);
    if (x.shape.empty() || bound > exact_range(x.dtype)) return;
    const Texts v = axis_names(x.shape.size());
    Texts neighbour;
    Texts inside;
    for (size_t i = 0; i < v.size(); ++i) {
      neighbour.push_back(fmt::format("v{} + {}", i, dice_.between(-1, 1)));
      inside.push_back(fmt::format("0 <= {0} and {0} < {1}", neighbour[i], text(x.shape[i])));
    }
    x.bound = bound;
    x.is_read = false;
    assign(x, fmt::format("{} + T.if_then_else({}, {}, {})", at(x, v), join(inside, " and "),
                          at(x, neighbour), number(x.dtype, 1)));
  }

  /// A block for each row, which holds two blocks and the temporary between them.
  void nested(Tensor& x) {
    if (x.shape.size() != 2 || x.shape[1].value == 0) return;
    is_plain_ = false;
    const bool sums = dice_.percent(50);
    const Tensor& out = result(x, sums ? Shape{x.shape[0]} : x.shape,
                               (x.bound + 1) * static_cast<double>(x.shape[1].value));
    const std::string width = text(x.shape[1]);
    const Tensor row{out.name + "_row", out.dtype, {x.shape[1]}};
    line(1, fmt::format("for r in range({}):", text(x.shape[0])));
    line(2, fmt::format("with T.block(\"b{}\"):", blocks_++));
    line(3, "vr = T.axis.remap(\"S\", [r])");
    line(3, fmt::format("{} = T.alloc_buffer(({},), \"{}\")", row.name, width, row.dtype.name()));
    emit({.spatial = row.shape,
          .body = {at(row, {"v0"}) + " = " + read(x, {"vr", "v0"}, out) + " + " +
                   number(out.dtype, 1)}},
         3);
    const std::string total = at(out, {"vr"});
    emit(sums ? Stage{.reduced = row.shape,
                      .init = {total + " = " + number(out.dtype, 0)},
                      .body = {total + " = " + total + " + " + at(row, {"v0"})}}
              : Stage{.spatial = row.shape,
                      .body = {at(out, {"vr", "v0"}) + " = " + at(row, {width + " - 1 - v0"})}},
         3);
  }

  /// Plain loops over each row, which pass a scalar from one to the next: a sum, a running sum, or
  /// the place of an extreme.
  void rows(Tensor& x) {
    if (x.shape.empty()) return;
    const double length = static_cast<double>(x.shape.back().value);
    const Tensor& out = result(x, x.shape, (x.bound + 1) * (length + 1));
    const Texts v = axis_names(x.shape.size());
    const std::string term = read(x, v, out);
    // The scalars start afresh for each row, or go on from the row before.
    const bool is_carried = v.size() > 1 && dice_.percent(20);
    const std::string kept = fmt::format("kept{}", blocks_);
    const std::string place = fmt::format("place{}", blocks_++);
    const size_t kind = is_carried ? 2 : dice_.below(4);
    const auto start = [&](size_t depth) {
      line(depth, fmt::format("{} = {}", kept, number(out.dtype, dice_.pick({0, 0, 1}))));
      if (kind >= 2) line(depth, fmt::format("{} = {}", place, number(out.dtype, -1)));
    };
    size_t depth = 1;
    if (is_carried) start(depth);
    for (size_t i = 0; i + 1 < v.size(); ++i)
      line(depth++, fmt::format("for {} in range({}):", v[i], text(x.shape[i])));
    if (!is_carried) start(depth);
    const std::string along = fmt::format("for {} in range({}):", v.back(), text(x.shape.back()));
    line(depth, along);
    if (kind >= 2) {
      line(depth + 1, fmt::format("if {} {} {}:", term, dice_.pick({"<", "<=", ">", ">="}), kept));
      line(depth + 2, fmt::format("{} = {}", kept, term));
      line(depth + 2, fmt::format("{} = T.Cast(\"{}\", {})", place, out.dtype.name(), v.back()));
    } else {
      line(depth + 1, fmt::format("{0} = {0} + {1}", kept, term));
    }
    if (kind != 1) line(depth, along);
    line(depth + 1, fmt::format("{} = {} - {}", at(out, v), kind >= 2 ? place : term, kept));
  }
};

}  // namespace

Program random_program(uint64_t seed, int stages) { return Author(seed).write(stages); }

}  // namespace tilewright::random
