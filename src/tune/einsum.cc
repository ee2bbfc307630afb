#include "tilewright/tune/einsum.h"

#include <algorithm>
#include <map>
#include <optional>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/te.h"

namespace tilewright {
namespace {

/// A letter, or for an axis under the ellipsis its distance from the end, as a negative number.
using Label = int;
using Labels = std::vector<Label>;
using Strides = std::map<Label, int64_t>;

constexpr size_t kMaxOperands = 64;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::kArgument, "einsum: {}", fmt::vformat(format, fmt::make_format_args(args...)));
}

std::string name_of(Label label) {
  return label < 0 ? fmt::format("e{}", -label) : std::string(1, static_cast<char>(label));
}

bool has(const Labels& labels, Label label) { return std::ranges::count(labels, label) > 0; }

/// The subscripts of one array.
struct Term {
  explicit Term(std::string_view from) : text(from) {
    for (size_t at = 0; at < text.size(); ++at) {
      const char letter = text[at];
      if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
        letters.push_back(letter);
      } else if (text.substr(at, 3) == "..." && !ellipsis) {
        ellipsis = std::ssize(letters);
        at += 2;
      } else if (letter != ' ') {
        refuse("`{}` may hold only letters and one `...`", text);
      }
    }
  }

  Labels with_ellipsis(int64_t axes) const {
    Labels labels = letters;
    for (Label label = -1; label >= -axes; --label)
      labels.insert(labels.begin() + ellipsis.value_or(0), label);
    return labels;
  }

  std::string_view text;
  Labels letters;
  std::optional<int64_t> ellipsis;
};

/// NumPy's promotion, and PyTorch's for bfloat16.
DType promoted(DType a, DType b) {
  if (a == b || b.is_bool()) return a;
  if (a.is_bool() || (b.is_float() && !a.is_float()) || (a.is_unsigned() && b.is_signed()))
    return promoted(b, a);
  if (a.code == b.code) return a.bits > b.bits ? a : b;
  const int bits = std::max<int>(a.bits, b.is_float() ? std::max<int>(b.bits, 32) : 2 * b.bits);
  if (bits == a.bits && !b.is_float()) return a;
  return bits > 64 ? kFloat64
                   : DType{a.is_float() ? TypeCode::kFloat : a.code, static_cast<uint8_t>(bits)};
}

/// How every array moves with every label whose extent is not 1. The result is the last array.
struct Geometry {
  Geometry(std::string_view subscripts, std::span<const DLTensor> operands, bool may_permute) {
    const size_t arrow = subscripts.find("->");
    std::vector<Term> terms;
    for (std::string_view rest = subscripts.substr(0, arrow);;
         rest.remove_prefix(rest.find(',') + 1)) {
      terms.emplace_back(rest.substr(0, rest.find(',')));
      if (rest.find(',') == std::string_view::npos) break;
    }
    if (terms.size() != operands.size())
      refuse("`{}` is for {} operands, and there are {}", subscripts, terms.size(),
             operands.size());
    if (terms.size() > kMaxOperands) refuse("there may be up to {} operands", kMaxOperands);

    std::map<Label, int> uses;
    int64_t spare_axes = 0;
    for (size_t i = 0; i < terms.size(); ++i) {
      const int64_t spare = operands[i].ndim - std::ssize(terms[i].letters);
      if (spare < 0 || (spare > 0 && !terms[i].ellipsis))
        refuse("operand {} has {} axes, which `{}` does not match", i, operands[i].ndim,
               terms[i].text);
      add_operand(i, terms[i].with_ellipsis(spare), operands[i]);
      spare_axes = std::max(spare_axes, spare);
      for (const Label letter : terms[i].letters) ++uses[letter];
    }

    Term output(arrow == std::string_view::npos ? "..." : subscripts.substr(arrow + 2));
    for (const auto& [letter, count] : uses) {
      if (arrow == std::string_view::npos && count == 1) output.letters.push_back(letter);
    }
    if (spare_axes > 0 && !output.ellipsis)
      refuse("the operands have axes under `...`, and the output has no `...`");
    const Labels asked = output.with_ellipsis(spare_axes);
    const Labels stored = may_permute ? in_memory_order(asked) : asked;
    add_result(stored);
    for (size_t i = 0; stored != asked && i < asked.size(); ++i)
      axes.push_back(std::ranges::find(stored, asked[i]) - stored.begin());
    std::erase_if(extents, [](const auto& entry) { return entry.second == 1; });
    while (join_two_labels()) continue;
  }

  void add_operand(size_t position, const Labels& labels, const DLTensor& tensor) {
    Strides& strides = arrays.emplace_back();
    std::map<Label, int64_t> own;
    int64_t compact = 1;
    for (size_t axis = labels.size(); axis-- > 0; compact *= tensor.shape[axis]) {
      const Label label = labels[axis];
      const int64_t extent = tensor.shape[axis];
      int64_t& known = extents.emplace(label, 1).first->second;
      if (own.emplace(label, extent).first->second != extent ||
          (extent != 1 && known != 1 && known != extent)) {
        refuse("axis {} of operand {} has extent {}, but {} has {} elsewhere", axis, position,
               extent, label < 0 ? "that axis of `...`" : "`" + name_of(label) + "`",
               own[label] != extent ? own[label] : known);
      }
      if (extent == 1) continue;
      known = extent;
      strides[label] += tensor.strides ? tensor.strides[axis] : compact;
    }
  }

  /// That of an operand which has every label, if none is summed.
  Labels in_memory_order(const Labels& output) const {
    Labels moving = output;
    std::erase_if(moving,
                  [&](Label label) { return extents.contains(label) && extents.at(label) == 1; });
    const auto is_summed = [&](const auto& entry) {
      return entry.second != 1 && !has(output, entry.first);
    };
    for (size_t i = 0; std::ranges::none_of(extents, is_summed) && i < arrays.size(); ++i) {
      const Labels labels = labels_of(i);
      if (!std::ranges::is_permutation(labels, moving)) continue;
      Labels ordered = output;
      for (auto next = labels.begin(); Label& label : ordered)
        label = has(moving, label) ? *next++ : label;
      return ordered;
    }
    return output;
  }

  void add_result(const Labels& labels) {
    for (const Label label : labels) {
      if (!extents.contains(label)) refuse("the output's `{}` is in no operand", name_of(label));
      if (std::ranges::count(labels, label) > 1)
        refuse("the output has `{}` twice", name_of(label));
      shape.push_back(extents[label]);
    }
    Strides& strides = arrays.emplace_back();
    int64_t compact = 1;
    for (size_t axis = labels.size(); axis-- > 0;) {
      if (shape[axis] != 1) strides[labels[axis]] = compact;
      if (__builtin_mul_overflow(compact, std::max<int64_t>(shape[axis], 1), &compact))
        refuse("the result would have the shape {}, which is too large",
               runtime::shape_text(shape));
    }
  }

  /// Makes one label of two that run on from each other in every array.
  bool join_two_labels() {
    for (const auto& outer : extents) {
      for (auto& inner : extents) {
        const auto runs_on = [&](const Strides& strides) {
          if (strides.contains(outer.first) != strides.contains(inner.first)) return false;
          return !strides.contains(outer.first) ||
                 strides.at(outer.first) == strides.at(inner.first) * inner.second;
        };
        if (outer.first == inner.first || !std::ranges::all_of(arrays, runs_on)) continue;
        const Label gone = outer.first;
        inner.second *= outer.second;
        for (Strides& strides : arrays) strides.erase(gone);
        extents.erase(gone);
        return true;
      }
    }
    return false;
  }

  /// An array's labels, the one with the longest stride first.
  Labels labels_of(size_t array) const {
    Labels labels;
    for (const auto& [label, stride] : arrays[array]) labels.push_back(label);
    std::ranges::stable_sort(labels, std::greater(),
                             [&](Label label) { return std::abs(arrays[array].at(label)); });
    return labels;
  }

  runtime::Layout view_of(size_t array, DType dtype) const {
    runtime::Layout view{dtype};
    for (const Label label : labels_of(array)) {
      view.shape.push_back(extents.at(label));
      view.strides.push_back(arrays[array].at(label));
    }
    if (view.shape.empty()) return {dtype, {1}};
    bool is_compact = true;
    int64_t compact = 1;
    for (size_t axis = view.shape.size(); axis-- > 0; compact *= view.shape[axis])
      is_compact &= view.strides[axis] == compact;
    if (is_compact || compact == 0) view.strides.clear();
    return view;
  }

  std::map<Label, int64_t> extents;
  std::vector<Strides> arrays;
  std::vector<int64_t> shape;  // The result's.
  std::vector<int64_t> axes;   // As in `Einsum`.
};

/// A tensor with no labels has one axis, of extent 1.
struct Factor {
  te::Tensor tensor;
  Labels labels;
};

std::vector<Expr> integers(const std::vector<int64_t>& values) {
  std::vector<Expr> exprs(values.size());
  std::ranges::transform(values, exprs.begin(), integer);
  return exprs;
}

class Contractor {
 public:
  Contractor(const Geometry& geometry, DType dtype)
      : geometry_(geometry),
        dtype_(dtype),
        sum_type_(dtype.is_bool()                        ? kUInt8
                  : dtype.is_float() && dtype.bits == 16 ? kFloat32
                                                         : dtype) {}

  te::Tensor contract(std::vector<Factor> factors, const ContractionPath& path) {
    const Labels output = geometry_.labels_of(factors.size());
    if (std::ranges::any_of(geometry_.extents, [](const auto& entry) { return entry.second == 0; }))
      return te::compute(shape_of(output), "Out", [&](const auto&) { return constant(dtype_, 0); });
    for (std::vector<size_t> positions : path) {
      std::vector<Factor> taken;
      std::ranges::sort(positions, std::greater());
      for (const size_t position : positions) {
        if (position >= factors.size()) refuse("the path names an operand that is not there");
        taken.insert(taken.begin(), factors[position]);
        factors.erase(factors.begin() + static_cast<std::ptrdiff_t>(position));
      }
      if (factors.empty()) return step(taken, output, "Out").tensor;
      factors.push_back(step(taken, needed(taken, factors, output), next_name()));
    }
    return step(factors, output, "Out").tensor;
  }

 private:
  std::string next_name() { return fmt::format("Part{}", parts_++); }

  std::vector<Expr> shape_of(const Labels& labels) const {
    std::vector<int64_t> shape;
    for (const Label label : labels) shape.push_back(geometry_.extents.at(label));
    return integers(shape.empty() ? std::vector<int64_t>{1} : shape);
  }

  /// The labels of `taken` that the other factors or the output have, those that several share
  /// first.
  static Labels needed(const std::vector<Factor>& taken, const std::vector<Factor>& others,
                       const Labels& output) {
    const auto holders = [](const std::vector<Factor>& factors, Label label) {
      return std::ranges::count_if(factors,
                                   [&](const Factor& factor) { return has(factor.labels, label); });
    };
    Labels labels;
    for (const Factor& factor : taken) {
      for (const Label label : factor.labels) {
        if (!has(labels, label) && (has(output, label) || holders(others, label) > 0))
          labels.push_back(label);
      }
    }
    std::ranges::stable_sort(labels, std::greater(),
                             [&](Label label) { return holders(taken, label); });
    return labels;
  }

  /// First it sums each factor over the labels that are its alone.
  Factor step(std::vector<Factor> factors, const Labels& output, const std::string& name) {
    for (size_t i = 0; factors.size() > 1 && i < factors.size(); ++i) {
      std::vector<Factor> others = factors;
      others.erase(others.begin() + static_cast<std::ptrdiff_t>(i));
      const Labels kept = needed({factors[i]}, others, output);
      if (kept.size() < factors[i].labels.size())
        factors[i] = product({factors[i]}, kept, next_name());
    }
    return product(factors, output, name);
  }

  Factor product(const std::vector<Factor>& factors, const Labels& output,
                 const std::string& name) const {
    std::map<Label, Expr> indices;
    te::Operation operation{.name = name};
    for (const Label label : output) {
      operation.axes.push_back(
          te::spatial_axis(integer(geometry_.extents.at(label)), name_of(label)));
      indices[label] = operation.axes.back().var;
    }
    if (output.empty()) operation.axes.push_back(te::spatial_axis(integer(1), "unit"));
    std::vector<IterVar> summed;
    Expr value;
    for (const auto& [tensor, labels] : factors) {
      std::vector<Expr> at;
      for (const Label label : labels) {
        if (!indices.contains(label)) {
          summed.push_back(
              te::reduce_axis(range(integer(geometry_.extents.at(label))), name_of(label)));
          indices[label] = summed.back().var;
        }
        at.push_back(indices[label]);
      }
      const Expr element = cast(sum_type_, load(tensor, at.empty() ? std::vector{integer(0)} : at));
      value = value ? value * element : element;
    }
    if (summed.empty() || sum_type_ == dtype_) {
      operation.body = {summed.empty() ? cast(dtype_, value) : te::sum(value, summed)};
      return {te::compute(std::move(operation))[0], output};
    }
    const BinaryOp op = dtype_.is_bool() ? BinaryOp::kMax : BinaryOp::kAdd;
    operation.name += "Sum";
    operation.body = te::reduce({te::reducer_for(op, sum_type_), summed, {value}});
    const te::Tensor sums = te::compute(std::move(operation))[0];
    const auto narrowed = [&](const std::vector<Expr>& at) { return cast(dtype_, load(sums, at)); };
    return {te::compute(sums->shape, name, narrowed), output};
  }

  const Geometry& geometry_;
  DType dtype_;
  DType sum_type_;
  int parts_ = 0;
};

}  // namespace

Einsum::Einsum(std::string_view subscripts, std::span<const DLTensor> operands,
               const std::function<ContractionPath()>& order, bool may_permute) {
  const Geometry geometry(subscripts, operands, may_permute);
  axes = geometry.axes;
  result = {kBool, geometry.shape};
  std::vector<Factor> factors;
  std::vector<std::variant<te::Tensor, Var>> parameters;
  for (size_t i = 0; i < operands.size(); ++i) {
    const DType dtype = runtime::from_dlpack(operands[i].dtype);
    if (dtype.is_void() || dtype.is_handle() || dtype.is_vector())
      refuse("operand {} must hold real numbers, integers or bools", i);
    result.dtype = promoted(result.dtype, dtype);
    const runtime::Layout& view = views.emplace_back(geometry.view_of(i, dtype));
    const te::Tensor tensor = te::placeholder(integers(view.shape), dtype, fmt::format("X{}", i));
    factors.push_back({tensor, geometry.labels_of(i)});
    parameters.emplace_back(tensor);
  }
  views.push_back(geometry.view_of(operands.size(), result.dtype));

  ContractionPath path = operands.size() > 2 && order ? order() : ContractionPath{};
  for (size_t left = operands.size(); !order && left > 2; --left)
    path.push_back({0, path.empty() ? 1 : left - 1});
  parameters.emplace_back(Contractor(geometry, result.dtype).contract(std::move(factors), path));
  FunctionFields fields = *te::create_prim_func(parameters);
  fields.name = "einsum";
  BufferMap strided;
  for (size_t i = 0; i < operands.size(); ++i) {
    Buffer& buffer = fields.params[i].buffer;
    BufferFields edited = *buffer;
    edited.strides = integers(views[i].strides);
    buffer = strided[buffer] = Buffer(std::move(edited));
  }
  fields.body = replace_buffers(fields.body, strided);
  program = PrimFunc(std::move(fields));
}

}  // namespace tilewright
