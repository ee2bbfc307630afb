// Checks arguments against a signature.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "tilewright/runtime/signature.h"
#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"
#include "tilewright/support/small_array.h"

namespace tilewright::runtime {
namespace {

using Kind = Argument::Kind;

int64_t stride_of(const DLTensor& tensor, size_t axis) {
  if (tensor.strides) return tensor.strides[axis];
  int64_t stride = 1;
  while (++axis < static_cast<size_t>(tensor.ndim)) stride *= tensor.shape[axis];
  return stride;
}

int64_t element_bytes(const DLTensor& tensor) {
  return int64_t{tensor.dtype.bits} / 8 * tensor.dtype.lanes;
}

bool is_empty(const DLTensor& tensor) {
  return std::find(tensor.shape, tensor.shape + tensor.ndim, 0) != tensor.shape + tensor.ndim;
}

/// How many elements the axes with strides below `period` span, the axis `except` aside.
int64_t span_below(const DLTensor& tensor, int64_t period, int except = -1) {
  int64_t span = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t stride = std::abs(stride_of(tensor, axis));
    if (axis != except && stride < period) span += (tensor.shape[axis] - 1) * stride;
  }
  return span;
}

bool may_repeat_elements(const DLTensor& tensor) {
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t stride = std::abs(stride_of(tensor, axis));
    if (tensor.shape[axis] > 1 && stride < span_below(tensor, stride + 1, axis)) return true;
  }
  return false;
}

/// The bytes that `tensor` covers modulo `period`, as a length from the start of its footprint.
int64_t length_modulo(const DLTensor& tensor, int64_t period) {
  int64_t length = element_bytes(tensor);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t step = std::abs(stride_of(tensor, axis)) * element_bytes(tensor);
    if (step % period != 0) length += (tensor.shape[axis] - 1) * step;
  }
  return length;
}

/// Whether the two take turns without touching, as the left and right halves of a matrix do.
bool are_interleaved(const DLTensor& a, const DLTensor& b) {
  const auto distance = static_cast<int64_t>(footprint(b).begin - footprint(a).begin);
  for (int axis = 0; axis < a.ndim; ++axis) {
    const int64_t period = std::abs(stride_of(a, axis)) * element_bytes(a);
    if (period == 0) continue;
    const int64_t gap = floor_mod(distance, period);
    if (length_modulo(a, period) <= gap && gap + length_modulo(b, period) <= period) return true;
  }
  return false;
}

bool fits(const Argument& argument, DType dtype) {
  const int64_t value = argument.integer;
  if (value < 0 && argument.is_unsigned) return dtype == kUInt64;
  if (dtype.is_bool()) return value == 0 || value == 1;
  if (dtype.is_unsigned()) return value >= 0 && (dtype.bits == 64 || value >> dtype.bits == 0);
  return value >> (dtype.bits - 1) == 0 || value >> (dtype.bits - 1) == -1;
}

double rounded(double value, DType dtype) {
  if (dtype.bits == 16) return from_half_bits(to_half_bits(value, dtype), dtype);
  return dtype.bits == 32 ? static_cast<float>(value) : value;
}

/// The number in a tensor of rank 0, whose type is known.
Argument number_in(const DLTensor& tensor) {
  const DType dtype = from_dlpack(tensor.dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, first_element(tensor), dtype.element().bytes());
  if (dtype == kFloat64) return std::bit_cast<double>(bits);
  if (dtype == kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype.is_float()) return from_half_bits(bits, dtype);
  if (!dtype.is_signed()) return bits;
  return static_cast<int64_t>(bits << (64 - dtype.bits)) >> (64 - dtype.bits);
}

/// Binds one call. Parameters whose argument is null are passed over. With no device, arrays may be
/// anywhere.
class Binder {
 public:
  Binder(const Signature& signature, std::span<const Argument* const> arguments, Slot* slots,
         std::optional<DLDevice> device)
      : signature_(signature),
        device_(device),
        parameters_(signature.parameters),
        arguments_(arguments),
        slots_(slots),
        symbols_(slots + parameters_.size()),
        is_bound_(signature.symbols.size()) {}

  /// `open_symbol` is the value of a symbol that no argument determines.
  void bind(int64_t open_symbol) {
    std::ranges::fill(is_bound_, false);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!arguments_[i]) continue;
      parameters_[i].is_array ? check_type(i) : bind_scalar(i);
    }
    if (!is_bound_.empty()) solve_symbols(open_symbol);
    for_each_array([&](size_t i) { bind_array(i); });
    check_overlaps();
  }

  /// After `bind`, for a parameter that had no argument.
  Layout layout_for(size_t i) const {
    const Parameter& parameter = parameters_[i];
    Layout layout{parameter.dtype.element()};
    layout.shape.reserve(parameter.shape.size() + 1);
    for (const Formula& extent : parameter.shape) {
      for (size_t symbol = 0; symbol < is_bound_.size(); ++symbol) {
        if (!is_bound_[symbol] && extent.mentions(static_cast<int64_t>(symbol)))
          refuse(i, "must be given, since no input tells what `{}` is",
                 signature_.symbols[symbol].name);
      }
      layout.shape.push_back(extent.evaluate(symbols_));
      if (layout.shape.back() < 0)
        refuse(i, "would have the extent {} = {}", signature_.text(extent), layout.shape.back());
    }
    if (parameter.dtype.is_vector()) layout.shape.push_back(parameter.dtype.lanes);
    return layout;
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(size_t i, fmt::format_string<Args...> format, Args&&... args) const {
    fail(ErrorKind::kArgument, "{}: {} `{}` {}", signature_.name,
         parameters_[i].is_constant ? "constant" : "argument", parameters_[i].name,
         fmt::vformat(format, fmt::make_format_args(args...)));
  }

  template <class F>
  void for_each_array(const F& f) const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (arguments_[i] && parameters_[i].is_array) f(i);
    }
  }

  const DLTensor& tensor_of(size_t i) const { return arguments_[i]->tensor; }

  /// How many of the argument's elements make one of the parameter's.
  int64_t packing(size_t i) const {
    return tensor_of(i).dtype.lanes == 1 ? parameters_[i].dtype.lanes : 1;
  }

  void bind_scalar(size_t i) {
    const Parameter& parameter = parameters_[i];
    const DType dtype = parameter.dtype;
    Argument argument = *arguments_[i];
    if (argument.kind == Kind::kArray) {
      if (dtype.is_handle()) {
        check_device(i);
        slots_[i].pointer = first_element(argument.tensor);
        return;
      }
      if (argument.tensor.ndim != 0 || from_dlpack(argument.tensor.dtype).is_void()) {
        refuse(i, "must be a number ({}), not an array", dtype.name());
      }
      require_on(i, kHost);
      argument = number_in(argument.tensor);
    }
    if (dtype.is_float()) {
      const double whole = argument.is_unsigned
                               ? static_cast<double>(static_cast<uint64_t>(argument.integer))
                               : static_cast<double>(argument.integer);
      slots_[i].real = rounded(argument.kind == Kind::kReal ? argument.real : whole, dtype);
    } else {
      if (argument.kind == Kind::kReal) {
        refuse(i, "must be an integer ({}), not {}", dtype.name(), argument.real);
      }
      if (!fits(argument, dtype)) refuse(i, "is out of range for {}", dtype.name());
      slots_[i].integer = argument.integer;
      if (parameter.symbol >= 0) bind_symbol(i, parameter.symbol, argument.integer);
    }
  }

  void check_device(size_t i) const {
    if (device_ && !parameters_[i].is_constant) require_on(i, *device_);
  }

  void require_on(size_t i, DLDevice device) const {
    if (!is_on(tensor_of(i), device))
      refuse(i, "must be on {}, not on {}", device_text(device), device_text(tensor_of(i).device));
  }

  void check_type(size_t i) const {
    const Parameter& parameter = parameters_[i];
    if (arguments_[i]->kind != Kind::kArray) {
      refuse(i, "must be an array of {}, not a number", parameter.dtype.name());
    }
    check_device(i);
    const DLTensor& tensor = tensor_of(i);
    const DType dtype = from_dlpack(tensor.dtype);
    if (dtype != parameter.dtype && dtype != parameter.dtype.element()) {
      refuse(i, "must have dtype {}, not {}", parameter.dtype.name(),
             dtype.is_void() ? "one that kernels do not support" : dtype.name());
    }
    const size_t rank = parameter.shape.size();
    const bool is_packed = packing(i) > 1;
    if (static_cast<size_t>(tensor.ndim) != rank + (is_packed ? 1 : 0) ||
        (is_packed && tensor.shape[rank] != packing(i))) {
      refuse_shape(i, false);
    }
    if (parameter.is_written && arguments_[i]->read_only) refuse(i, "is written, but is read-only");
  }

  [[noreturn]] void refuse_shape(size_t i, bool with_values) const {
    std::string expected;
    std::vector<int64_t> values;
    for (const Formula& extent : parameters_[i].shape) {
      expected += (values.empty() ? "" : ", ") + signature_.text(extent);
      values.push_back(with_values ? extent.evaluate(symbols_) : 0);
    }
    if (packing(i) > 1) {
      expected += (values.empty() ? "" : ", ") + std::to_string(packing(i));
      values.push_back(packing(i));
    }
    expected = "(" + expected + (values.size() == 1 ? ",)" : ")");
    if (with_values && shape_text(values) != expected) expected += " = " + shape_text(values);
    const DLTensor& tensor = tensor_of(i);
    refuse(i, "must have shape {}, not {}", expected,
           shape_text({tensor.shape, tensor.shape + tensor.ndim}));
  }

  void bind_symbol(size_t i, int64_t symbol, int64_t value) {
    const Symbol& about = signature_.symbols[symbol];
    if (value > about.limit || value < -about.limit) {
      refuse(i, "makes `{}` {}, which is beyond its limit of {}", about.name, value, about.limit);
    }
    symbols_[symbol].integer = value;
    is_bound_[symbol] = true;
  }

  /// Binds the one open symbol in `formula`, if it has just one and a straight line through it
  /// gives `value`.
  bool solve(size_t i, const Formula& formula, int64_t value) {
    int64_t open = -1;
    for (const Formula::Step& step : formula.steps) {
      if (step.op != Formula::Op::kSymbol || is_bound_[step.value]) continue;
      if (open >= 0 && open != step.value) return false;
      open = step.value;
    }
    if (open < 0) return false;
    const auto at = [&](int64_t x) {
      symbols_[open].integer = x;
      return static_cast<__int128>(formula.evaluate(symbols_));
    };
    const __int128 slope = at(1) - at(0);
    if (slope == 0) return false;
    bind_symbol(i, open, static_cast<int64_t>((value - at(0)) / slope));
    return true;
  }

  void solve_symbols(int64_t open_symbol) {
    // Bare symbols come first: `n` says exactly what `(n + 1) // 2` only hints at.
    for_each_array([&](size_t i) {
      for (size_t axis = 0; axis < parameters_[i].shape.size(); ++axis) {
        const std::vector<Formula::Step>& steps = parameters_[i].shape[axis].steps;
        if (steps.size() == 1 && steps[0].op == Formula::Op::kSymbol &&
            !is_bound_[steps[0].value]) {
          bind_symbol(i, steps[0].value, tensor_of(i).shape[axis]);
        }
      }
    });
    for (bool progress = true; progress && std::ranges::count(is_bound_, false) > 0;) {
      progress = false;
      for_each_array([&](size_t i) {
        const Parameter& parameter = parameters_[i];
        const DLTensor& tensor = tensor_of(i);
        for (size_t axis = 0; axis < parameter.shape.size(); ++axis) {
          progress |= solve(i, parameter.shape[axis], tensor.shape[axis]);
          if (!parameter.strides.empty() && tensor.shape[axis] > 1 && !is_empty(tensor)) {
            progress |= solve(i, parameter.strides[axis], stride_of(tensor, axis) / packing(i));
          }
        }
      });
    }
    for (size_t symbol = 0; symbol < is_bound_.size(); ++symbol) {
      if (!is_bound_[symbol]) symbols_[symbol].integer = open_symbol;
    }
  }

  void bind_array(size_t i) {
    const Parameter& parameter = parameters_[i];
    const DLTensor& tensor = tensor_of(i);
    for (size_t axis = 0; axis < parameter.shape.size(); ++axis) {
      if (parameter.shape[axis].evaluate(symbols_) != tensor.shape[axis]) refuse_shape(i, true);
    }
    std::byte* first = first_element(tensor);
    if (!is_empty(tensor)) {
      check_strides(i);
      const uintptr_t alignment = parameter.dtype.element().bytes();
      if (!first) refuse(i, "has no data");
      if ((reinterpret_cast<uintptr_t>(first) & (alignment - 1)) != 0) {
        refuse(i, "must be aligned to {} bytes", alignment);
      }
    }
    slots_[i].pointer = first - parameter.offset.evaluate(symbols_) * parameter.dtype.bytes();
  }

  void check_strides(size_t i) const {
    const Parameter& parameter = parameters_[i];
    const DLTensor& tensor = tensor_of(i);
    SmallArray<int64_t> expected(tensor.ndim);
    bool matches = true;
    int64_t compact = 1;
    for (size_t axis = expected.size(); axis-- > 0;) {
      expected[axis] = axis < parameter.strides.size()
                           ? parameter.strides[axis].evaluate(symbols_) * packing(i)
                           : compact;
      matches &= tensor.shape[axis] == 1 || stride_of(tensor, axis) == expected[axis];
      compact *= tensor.shape[axis];
    }
    if (!matches) {
      std::vector<int64_t> actual(expected.size());
      for (size_t axis = 0; axis < actual.size(); ++axis) actual[axis] = stride_of(tensor, axis);
      refuse(i, "must {}have strides {} in elements, not {}",
             parameter.strides.empty() ? "be contiguous and " : "", shape_text(expected),
             shape_text(actual));
    }
    if (parameter.is_written && !parameter.strides.empty() && may_repeat_elements(tensor)) {
      refuse(i, "is written, but its strides make its elements overlap");
    }
  }

  void check_overlaps() const {
    SmallArray<AddressRange> ranges(parameters_.size());
    for_each_array([&](size_t i) { ranges[i] = footprint(tensor_of(i)); });
    for_each_array([&](size_t i) {
      if (!parameters_[i].is_written) return;
      for (size_t j = 0; j < ranges.size(); ++j) {
        const bool meet =
            std::max(ranges[i].begin, ranges[j].begin) < std::min(ranges[i].end, ranges[j].end);
        if (meet && j != i && !are_interleaved(tensor_of(i), tensor_of(j))) {
          refuse(i, "is written, so it must not overlap `{}`", parameters_[j].name);
        }
      }
    });
  }

  const Signature& signature_;
  std::optional<DLDevice> device_;
  const std::vector<Parameter>& parameters_;
  std::span<const Argument* const> arguments_;
  Slot* slots_;
  Slot* symbols_;
  SmallArray<bool> is_bound_;
};

/// The argument for each parameter.
struct Lineup {
  Lineup(const Signature& signature, std::span<const Argument> given,
         std::span<const Array> constants, bool has_outputs)
      : bound(constants.size()), arguments(signature.parameters.size()) {
    for (size_t i = 0, taken = 0, constant = 0; i < arguments.size(); ++i) {
      const Parameter& parameter = signature.parameters[i];
      if (parameter.is_constant) {
        bound[constant] = constants[constant];
        arguments[i] = &bound[constant++];
      } else {
        arguments[i] = has_outputs || !parameter.is_written ? &given[taken++] : nullptr;
      }
    }
  }

  SmallArray<Argument, 4> bound;
  SmallArray<const Argument*> arguments;
};

/// Checks the arrays that are given, and returns the slots.
std::vector<Slot> bind_some(const Signature& signature, const NamedArrays& arrays,
                            int64_t open_symbol) {
  const std::vector<Parameter>& parameters = signature.parameters;
  std::vector<Argument> given(parameters.size());
  std::vector<const Argument*> arguments(parameters.size());
  for (const auto& [name, array] : arrays) {
    const size_t i = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (i == parameters.size()) {
      fail(ErrorKind::kArgument, "`{}` is not a parameter of {}", name, signature.text());
    }
    given[i] = array;
    arguments[i] = &given[i];
  }
  std::vector<Slot> slots(signature.slot_count());
  Binder(signature, arguments, slots.data(), std::nullopt).bind(open_symbol);
  return slots;
}

}  // namespace

void bind_arguments(const Signature& signature, std::span<const Argument> arguments, Slot* slots,
                    std::span<const Array> constants, DLDevice device) {
  const std::vector<Parameter>& parameters = signature.parameters;
  if (const size_t count = parameters.size() - constants.size(); arguments.size() != count) {
    fail(ErrorKind::kArgument, "{} takes {} argument{}, not {}", signature.text(), count,
         count == 1 ? "" : "s", arguments.size());
  }
  const Lineup all(signature, arguments, constants, true);
  Binder(signature, all.arguments, slots, device).bind(0);
}

std::vector<Layout> output_layouts(const Signature& signature, std::span<const Argument> inputs,
                                   std::span<const Array> constants) {
  if (inputs.size() != signature.input_count())
    fail(ErrorKind::kArgument, "{} has {} inputs, not {}", signature.text(),
         signature.input_count(), inputs.size());
  const Lineup given(signature, inputs, constants, false);
  SmallArray<Slot, 32> slots(signature.slot_count());
  Binder binder(signature, given.arguments, slots.data(), std::nullopt);
  binder.bind(0);
  std::vector<Layout> layouts;
  for (size_t i = 0; i < given.arguments.size(); ++i) {
    if (!given.arguments[i]) layouts.push_back(binder.layout_for(i));
  }
  return layouts;
}

std::vector<Array> ordered_constants(const Signature& signature, const NamedArrays& constants) {
  std::vector<Array> ordered;
  for (const Parameter& parameter : signature.parameters) {
    const auto found = constants.find(parameter.name);
    if (parameter.is_constant != (found != constants.end())) {
      fail(ErrorKind::kArgument, "{}: `{}` {}", signature.name, parameter.name,
           parameter.is_constant ? "is a constant, but has no array" : "is not a constant");
    }
    if (parameter.is_constant) ordered.push_back(found->second);
  }
  bind_some(signature, constants, 0);
  return ordered;
}

std::vector<Slot> infer_symbols(const Signature& signature, const NamedArrays& arrays,
                                int64_t otherwise) {
  const std::vector<Slot> slots = bind_some(signature, arrays, otherwise);
  return {slots.end() - std::ssize(signature.symbols), slots.end()};
}

}  // namespace tilewright::runtime
