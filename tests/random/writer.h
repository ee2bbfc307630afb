// The tensors of a random program, and its text.
#pragma once

#include <algorithm>
#include <deque>

#include <fmt/format.h>

#include "dice.h"
#include "programs.h"

namespace tilewright::random {

using Texts = std::vector<std::string>;

inline constexpr int64_t kMaxElements = 1500;

struct Extent {
  int64_t value = 1;
  bool is_symbolic = false;  // Then it is written as `n` plus a constant.
  friend bool operator==(const Extent&, const Extent&) = default;
};
using Shape = std::vector<Extent>;

inline int64_t size_of(const Shape& shape) {
  int64_t size = 1;
  for (const Extent& extent : shape) size *= std::max<int64_t>(extent.value, 1);
  return size;
}

struct Tensor {
  std::string name;
  DType dtype;
  Shape shape;
  double bound = kInputBound;  // On the magnitude of its elements.
  bool is_input = false;
  bool is_output = false;
  bool is_read = false;
};

/// The magnitude up to which a type holds every integer.
inline double exact_range(DType dtype) {
  if (dtype == kBFloat16) return 256;
  if (dtype == kFloat16) return 2048;
  if (dtype == kFloat32) return 1 << 24;
  return dtype.bits == 64 ? 0x1p53 : static_cast<double>((int64_t{1} << (dtype.bits - 1)) - 1);
}

inline std::string join(const Texts& texts, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(texts, separator));
}

inline Texts axis_names(size_t count, std::string_view prefix = "v") {
  Texts names;
  for (size_t i = 0; i < count; ++i) names.push_back(fmt::format("{}{}", prefix, i));
  return names;
}

inline std::string at(const Tensor& tensor, const Texts& indices) {
  return fmt::format("{}[{}]", tensor.name, indices.empty() ? "()" : join(indices));
}

inline std::string number(DType dtype, int64_t value) {
  return fmt::format("T.{}({})", dtype.name(), value);
}

/// A block under a loop for each axis. The axes are `v0`, `v1`, ..., the spatial ones first.
struct Stage {
  Shape spatial;
  Shape reduced;
  Texts init;
  Texts body;
  std::string where;  // In terms of the loops, `i0`, `i1`, ...
};

class Writer {
 protected:
  explicit Writer(uint64_t seed) : dice_(seed) {}

  // ------------------------------------------------------------------------------------ Tensors

  /// One more extent for `shape`.
  Extent extent(const Shape& shape) {
    if (dice_.percent(2)) return {0};
    for (;;) {
      const int64_t value =
          dice_.percent(12)
              ? dice_.pick({31, 32, 33, 48, 63, 64, 65, 97})
              : dice_.pick({1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 15, 16, 16, 17});
      if (value == 1 || size_of(shape) * value <= kMaxElements) return {value};
    }
  }

  DType any_type() {
    return dice_.pick({kFloat32, kFloat64, kFloat16, kBFloat16, kInt8, kInt16, kInt32, kInt64});
  }

  Tensor& add(DType dtype, Shape shape, double bound) {
    return tensors_.emplace_back(Tensor{fmt::format("X{}", tensors_.size()), dtype,
                                        std::move(shape), bound, false, dice_.percent(12)});
  }

  Tensor& input(DType dtype, Shape shape) {
    Tensor& tensor = add(dtype, std::move(shape), kInputBound);
    tensor.is_input = true;
    return tensor;
  }

  /// A tensor whose type holds integers up to `bound`, and is often that of `like`.
  Tensor& result(const Tensor& like, Shape shape, double bound) {
    DType dtype = dice_.percent(85) ? like.dtype : any_type();
    while (dtype.bits < 64 && exact_range(dtype) < bound) dtype = any_type();
    return add(dtype, std::move(shape), bound);
  }

  /// The same, but often the 32-bit type in which narrow numbers are added up.
  Tensor& sum_of_products(const Tensor& like, Shape shape, double bound) {
    const DType wide = like.dtype.is_float() ? kFloat32 : kInt32;
    const bool widens = like.dtype.bits < 32 && bound <= exact_range(wide) &&
                        dice_.percent(like.dtype.is_float() ? 30 : 85);
    return widens ? add(wide, std::move(shape), bound) : result(like, std::move(shape), bound);
  }

  /// An element, in the type of `reader`.
  static std::string read(Tensor& tensor, const Texts& indices, const Tensor& reader) {
    tensor.is_read = true;
    if (tensor.dtype == reader.dtype) return at(tensor, indices);
    return fmt::format("T.Cast(\"{}\", {})", reader.dtype.name(), at(tensor, indices));
  }

  // --------------------------------------------------------------------------------------- Text

  std::string text(const Extent& extent) {
    if (extent.is_symbolic) return fmt::format("(n + {})", extent.value - symbol_);
    return dice_.percent(wide_percent_) ? number(kInt64, extent.value)
                                        : std::to_string(extent.value);
  }

  void line(size_t depth, const std::string& code) {
    body_ += std::string(4 * depth, ' ') + code + "\n";
  }

  void assign(const Tensor& out, const std::string& value) {
    emit({.spatial = out.shape, .body = {at(out, axis_names(out.shape.size())) + " = " + value}});
  }

  static void accumulate(Stage& stage, const Tensor& out, std::string_view op,
                         const std::string& term) {
    const std::string total = at(out, axis_names(out.shape.size()));
    if (op == "sum") {
      stage.init.push_back(total + " = " + number(out.dtype, 0));
      stage.body.push_back(fmt::format("{0} = {0} + {1}", total, term));
    } else {
      stage.init.push_back(fmt::format("{} = T.{}_value(\"{}\")", total,
                                       op == "max" ? "min" : "max", out.dtype.name()));
      stage.body.push_back(fmt::format("{0} = T.{1}({0}, {2})", total, op, term));
    }
  }

  /// The same stage with no block. Its init is in the nest, or has a nest of its own.
  void emit_plain(const Stage& stage) {
    ++blocks_;
    size_t depth = 1;
    const auto open = [&](const Shape& axes, size_t first) {
      for (const int64_t i : dice_.permutation(axes.size()))
        line(depth++, fmt::format("for v{} in range({}):", first + i, text(axes[i])));
    };
    open(stage.spatial, 0);
    for (const std::string& code : stage.init) line(depth, code);
    const bool starts_apart = !stage.init.empty() && dice_.percent(50);
    const bool sums_outside = starts_apart && dice_.percent(30);
    if (starts_apart) depth = 1;
    if (sums_outside) open(stage.reduced, stage.spatial.size());
    if (starts_apart) open(stage.spatial, 0);
    if (!sums_outside) open(stage.reduced, stage.spatial.size());
    for (const std::string& code : stage.body) line(depth, code);
  }

  void emit(const Stage& stage, size_t depth = 1) {
    if (is_plain_) return emit_plain(stage);
    Shape axes = stage.spatial;
    axes.insert(axes.end(), stage.reduced.begin(), stage.reduced.end());
    std::vector<int64_t> order = dice_.permutation(axes.size());
    if (dice_.percent(85)) std::ranges::sort(order);
    for (const int64_t i : order)
      line(depth++, fmt::format("for i{} in range({}):", i, text(axes[i])));
    line(depth++, fmt::format("with T.block(\"b{}\"):", blocks_++));
    for (size_t i = 0; i < axes.size(); ++i) {
      line(depth, fmt::format("v{0} = T.axis.remap(\"{1}\", [i{0}])", i,
                              i < stage.spatial.size() ? 'S' : 'R'));
    }
    if (!stage.where.empty()) line(depth, "T.where(" + stage.where + ")");
    if (!stage.init.empty()) line(depth, "with T.init():");
    for (const std::string& code : stage.init) line(depth + 1, code);
    for (const std::string& code : stage.body) line(depth, code);
  }

  Program finish() {
    Program program;
    Texts params;
    std::string head;
    std::string temporaries;
    if (std::ranges::any_of(tensors_[0].shape, &Extent::is_symbolic))
      head = fmt::format("    n = T.{}()  # {}\n", symbol_type_, symbol_);
    for (const Tensor& tensor : tensors_) {
      std::string layout = "(";
      Operand operand{tensor.dtype, {}, tensor.is_input};
      for (const Extent& extent : tensor.shape) {
        layout += text(extent) + ",";
        operand.shape.push_back(extent.value);
      }
      layout += "), \"" + tensor.dtype.name() + "\"";
      if (tensor.is_input || tensor.is_output || !tensor.is_read) {
        params.push_back(fmt::format("p{}: T.handle", tensor.name));
        head += fmt::format("    {0} = T.match_buffer(p{0}, {1})\n", tensor.name, layout);
        program.operands.push_back(std::move(operand));
      } else {
        temporaries += fmt::format("    {} = T.alloc_buffer({})\n", tensor.name, layout);
      }
    }
    program.text =
        fmt::format("@T.prim_func\ndef main({}):\n{}{}{}", join(params), head, temporaries, body_);
    return program;
  }

  Dice dice_;
  int64_t symbol_ = 0;
  std::string symbol_type_;
  size_t wide_percent_ = 0;   // Of the extents, that are written as int64.
  size_t plain_percent_ = 0;  // Of the stages, that are written without blocks.
  bool is_plain_ = false;     // Whether the present one is.
  std::deque<Tensor> tensors_;
  std::string body_;
  int blocks_ = 0;
};

}  // namespace tilewright::random
