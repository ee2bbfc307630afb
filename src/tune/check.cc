#include "tilewright/tune/check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>

#include "tilewright/ir/build.h"
#include "tilewright/ir/estimate.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/machine/foreign.h"
#include "tilewright/schedule/plain_loops.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/hints.h"
#include "tilewright/tune/space.h"

namespace tilewright {
namespace {

using runtime::Array;
using runtime::Formula;
using runtime::Layout;

/// Every output gets `kFewSamples`. It gets up to `kEnoughSamples` while the reference has taken
/// under `kManySteps` loop iterations, and more still while it has taken under `kFewSteps`.
constexpr int64_t kFewSamples = 8;
constexpr int64_t kEnoughSamples = 256;
constexpr int64_t kFewSteps = 250'000;
constexpr int64_t kManySteps = 800'000;
constexpr int64_t kStepsPerSample = 16;  // What a sample costs beyond its loops.
/// Of the elements that still look poisoned after a call, this many are evaluated.
constexpr int64_t kSuspects = 32;
/// The rest of a larger array is made of runs of these, from random places, which is far quicker.
constexpr int64_t kMostDrawn = 1 << 18;
constexpr int64_t kShortestRun = 128;

/// A rewrite's error is a multiple of the plain program's, and also comes from neighbouring
/// outputs. So the tolerance that it adds is kept between two shares of a typical output. One term
/// of a sum of 65,536 is as large as the greater.
constexpr double kAlgebraFactor = 32;
constexpr double kLeastAlgebraShare = 0x1p-12;
constexpr double kMostAlgebraShare = 0x1p-8;

class Random {
 public:
  explicit Random(uint64_t seed) : seed_(hash_combine(seed, 0)) {}
  uint64_t bits() { return hash_combine(seed_, count_++); }
  int64_t below(int64_t limit) { return static_cast<int64_t>(bits() % limit); }

  /// Floats are in [-1, 1), and integers are within a byte's range.
  Scalar value(DType dtype) {
    const auto drawn = static_cast<int64_t>(bits());
    if (dtype.is_float()) return {.f = static_cast<double>(drawn) * 0x1p-63};
    return {.i = dtype.is_signed() ? drawn >> 56 : drawn & (dtype.is_bool() ? 1 : 0xff)};
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

/// Whether a stride is the caller's choice, because no shape or scalar fixes some symbol in it.
bool is_free(const runtime::Signature& signature, const Formula& stride) {
  return std::ranges::any_of(stride.steps, [&](const Formula::Step& step) {
    const auto fixes = [&](const runtime::Parameter& parameter) {
      return parameter.symbol == step.value ||
             std::ranges::any_of(parameter.shape, [&](const Formula& extent) {
               return extent.mentions(step.value);
             });
    };
    return step.op == Formula::Op::kSymbol && std::ranges::none_of(signature.parameters, fixes);
  });
}

Layout layout_of(const runtime::Signature& signature, const runtime::Parameter& parameter,
                 const runtime::Slot* symbols) {
  Layout layout{parameter.dtype};
  for (const Formula& extent : parameter.shape) layout.shape.push_back(extent.evaluate(symbols));
  if (std::ranges::any_of(layout.shape, [](int64_t extent) { return extent < 0; })) {
    fail(ErrorKind::kArgument, "`{}` would have the shape {}; give the tuner `inputs`",
         parameter.name, runtime::shape_text(layout.shape));
  }
  const auto is_open = [&](const Formula& stride) { return is_free(signature, stride); };
  if (std::ranges::any_of(parameter.strides, is_open)) return layout;
  for (const Formula& stride : parameter.strides)
    layout.strides.push_back(stride.evaluate(symbols));
  return layout;
}

/// A flat array of scalars, large enough for the layout.
Array storage_for(const Layout& layout) {
  const DType element = layout.dtype.element();
  return {element, {layout.bytes() / element.bytes()}};
}

Array made_up_value(const runtime::Parameter& parameter, const Layout& layout,
                    const runtime::Slot* symbols, Random& random) {
  if (!parameter.is_array && parameter.dtype.is_handle()) {
    fail(ErrorKind::kArgument, "the tuner cannot make up what `{}` points to; give it in `inputs`",
         parameter.name);
  }
  Array array = storage_for(layout);
  const DType dtype = array.dtype();
  if (!parameter.is_array && dtype.is_integer()) {
    // It may be a count or an index.
    write_scalar(array.data(), dtype,
                 {.i = parameter.symbol < 0 ? 2 : symbols[parameter.symbol].integer});
    return array;
  }
  const int64_t drawn = std::min(array.size(), kMostDrawn);
  for (int64_t i = 0; i < drawn; ++i)
    write_scalar(array.data() + i * dtype.bytes(), dtype, random.value(dtype));
  for (int64_t at = drawn; at < array.size();) {
    const int64_t count = std::min(kShortestRun + random.below(kShortestRun), array.size() - at);
    std::memcpy(array.data() + at * dtype.bytes(),
                array.data() + random.below(drawn - count) * dtype.bytes(), count * dtype.bytes());
    at += count;
  }
  return array;
}

/// The first two are the first and last scalars. In the rest, each index is often at or near an
/// edge.
int64_t edgy_position(const Layout& layout, int64_t sample, Random& random) {
  const int64_t lanes = layout.dtype.lanes;
  int64_t position = sample < 2 ? sample * (lanes - 1) : random.below(lanes);
  int64_t compact = 1;
  for (size_t axis = layout.shape.size(); axis-- > 0;) {
    const int64_t extent = layout.shape[axis];
    const int64_t choice = sample < 2 ? sample : random.below(8);
    const int64_t index = choice == 0   ? 0
                          : choice == 1 ? extent - 1
                          : choice == 2 ? extent - 1 - random.below(std::min<int64_t>(extent, 16))
                                        : random.below(extent);
    position += index * lanes * (layout.strides.empty() ? compact : layout.strides[axis]);
    compact *= extent;
  }
  return position;
}

/// A step that visits all of `count` positions, and scatters the first ones evenly.
int64_t scattering_step(int64_t count) {
  auto step = static_cast<int64_t>(static_cast<double>(count) * 0.6180339887);
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

template <class Bits>
std::vector<int64_t> find_bits(const std::byte* data, int64_t count, int byte) {
  Bits pattern{};
  std::memset(&pattern, byte, sizeof(pattern));
  std::vector<int64_t> found;
  const auto matches = [&](int64_t i) {
    return std::memcmp(data + i * sizeof(Bits), &pattern, sizeof(Bits)) == 0;
  };
  constexpr int64_t kStretch = 128;  // A whole one is searched with vectors.
  for (int64_t start = 0; start < count; start += kStretch) {
    Bits hits = count - start < kStretch ? 1 : 0;
    if (hits == 0) {
      for (int64_t i = 0; i < kStretch; ++i) hits |= matches(start + i) ? 1 : 0;
    }
    for (int64_t i = start; hits != 0 && i < std::min(start + kStretch, count); ++i) {
      if (matches(i)) found.push_back(i);
    }
  }
  return found;
}

std::vector<int64_t> find_poison(const std::byte* data, int64_t count, DType dtype) {
  const int byte = machine::poison_byte(dtype);
  switch (dtype.bits) {
    case 8: return find_bits<uint8_t>(data, count, byte);
    case 16: return find_bits<uint16_t>(data, count, byte);
    case 32: return find_bits<uint32_t>(data, count, byte);
    default: return find_bits<uint64_t>(data, count, byte);
  }
}

std::string mismatch(Scalar value, const Estimate& estimate, DType dtype) {
  if (!dtype.is_float()) return fmt::format("is {}, not {}", value.i, estimate.computed.i);
  return fmt::format("is {:.9g}, not within {:.2g} of {:.9g}", value.f, estimate.tolerance,
                     estimate.exact);
}

/// A reference evaluation, over its own copy of the outputs.
struct Reference {
  std::vector<Array> arrays;
  std::unique_ptr<Estimator> estimator;
};

struct Sample {
  size_t parameter;
  int64_t position;
  Estimate estimate;
};

/// A workload's parameters, once their symbols are bound.
struct Shapes {
  explicit Shapes(const Workload& workload) : given(workload.constants) {
    std::vector<std::string> names;
    names.reserve(given.size());
    for (const auto& [name, array] : given) names.push_back(name);
    given.insert(workload.inputs.begin(), workload.inputs.end());
    const PrimFunc& func = workload.module.functions.at(workload.entry);
    signature = signature_of(func, names);
    symbols = runtime::infer_symbols(signature, given, kDefaultSymbolValue);
    const VarMap typical = rules::typical_sizes(func);
    const VarMap fixed = typical.empty() ? typical : sizes_fixed_by(given, func);
    for (size_t i = 0; const Var& symbol : symbols_of(func)) {
      if (typical.contains(symbol) && !fixed.contains(symbol))
        symbols[i].integer = as_int(typical.at(symbol)).value_or(0);
      ++i;
    }
  }

  runtime::NamedArrays given;
  runtime::Signature signature;
  std::vector<runtime::Slot> symbols;
};

}  // namespace

Module reference_for(const Module& module, const std::string& entry) {
  constexpr double kMostFlopsAsWritten = 1e6;
  const PrimFunc& func = module.functions.at(entry);
  if ((symbols_of(func).empty() && rules::count_flops(func) <= kMostFlopsAsWritten) ||
      is_scheduled(func) || !schedule::has_plain_loops(func))
    return module;
  Schedule analysed(module);
  *analysed.run("make_blocks", entry);
  return analysed.mod();
}

VarMap sizes_fixed_by(const runtime::NamedArrays& arrays, const PrimFunc& func) {
  const runtime::Signature signature = signature_of(func);
  const std::vector<runtime::Slot> values = runtime::infer_symbols(signature, arrays, 1);
  const std::vector<runtime::Slot> others = runtime::infer_symbols(signature, arrays, 2);
  VarMap fixed;
  for (size_t i = 0; const Var& symbol : symbols_of(func)) {
    if (values[i].integer == others[i].integer) fixed[symbol] = integer(values[i].integer);
    ++i;
  }
  return fixed;
}

int64_t operand_bytes(const Workload& workload) {
  const Shapes shapes(workload);
  int64_t bytes = 0;
  for (const runtime::Parameter& parameter : shapes.signature.parameters) {
    Layout layout = layout_of(shapes.signature, parameter, shapes.symbols.data());
    layout.strides.clear();
    bytes += layout.bytes();
  }
  return bytes;
}

struct Checker::State : Shapes {
  explicit State(Workload from) : Shapes(from), workload(std::move(from)), random(workload.seed) {
    for (const runtime::Parameter& parameter : signature.parameters) {
      if (const auto found = given.find(parameter.name); found != given.end()) {
        const Array& array = found->second;
        const bool is_packed = parameter.is_array && parameter.dtype.is_vector();
        layouts.push_back(is_packed ? layout_of(signature, parameter, symbols.data())
                                    : Layout{array.dtype(), array.shape()});
        const Array& copy = initial.emplace_back(storage_for(layouts.back()));
        std::memcpy(copy.data(), array.data(), array.bytes());
      } else {
        layouts.push_back(layout_of(signature, parameter, symbols.data()));
        initial.push_back(made_up_value(parameter, layouts.back(), symbols.data(), random));
      }
      if (parameter.is_written) outputs.push_back(initial.size() - 1);
    }
  }

  Reference start_reference() const {
    Reference reference{initial};
    for (const size_t i : outputs) reference.arrays[i] = initial[i].clone();
    std::vector<runtime::Argument> arguments;
    arguments.reserve(layouts.size());
    for (size_t i = 0; i < layouts.size(); ++i) {
      arguments.emplace_back(layouts[i].tensor_at(reference.arrays[i].data()));
    }
    reference.estimator =
        std::make_unique<Estimator>(workload.module, workload.entry, arguments, workload.poll);
    return reference;
  }

  void sample_output(Estimator& estimator, size_t parameter) {
    const int64_t count = initial[parameter].size();
    if (count == 0) return;
    int64_t taken = 0;
    const auto take = [&](int64_t position) {
      samples.push_back({parameter, position, estimator.element(parameter, position)});
      ++taken;
    };
    // The first sample may pay for work that all the others share.
    take(0);
    const int64_t start = estimator.steps();
    const auto can_go_on = [&] {
      const int64_t cost =
          (estimator.steps() - start + taken * kStepsPerSample) * std::ssize(outputs);
      return taken < kFewSamples || cost < (taken < kEnoughSamples ? kManySteps : kFewSteps);
    };
    while (count > kEnoughSamples && taken < kEnoughSamples / 2 && can_go_on()) {
      take(edgy_position(layouts[parameter], taken, random));
    }
    const int64_t step = scattering_step(count);
    for (int64_t position = step % count; position != 0 && can_go_on();
         position = (position + step) % count) {
      take(position);
    }
  }

  /// The samples of an output that are floats with a known value.
  auto numbers_of(size_t parameter) {
    return std::views::filter(samples, [this, parameter](const Sample& sample) {
      return sample.parameter == parameter && initial[parameter].dtype().is_float() &&
             sample.estimate.is_written && std::isfinite(sample.estimate.exact) &&
             std::isfinite(sample.estimate.tolerance);
    });
  }

  void allow_for_algebra(size_t parameter) {
    double energy = 0;
    double count = 0;
    for (const Sample& sample : numbers_of(parameter)) {
      energy += sample.estimate.exact * sample.estimate.exact;
      ++count;
    }
    const double typical = std::sqrt(energy / std::max(count, 1.0));
    const double precision = initial[parameter].dtype().bits == 64 ? 0x1p-29 : 1;
    for (Sample& sample : numbers_of(parameter)) {
      double& tolerance = sample.estimate.tolerance;
      tolerance += std::clamp(kAlgebraFactor * tolerance, kLeastAlgebraShare * precision * typical,
                              kMostAlgebraShare * typical);
    }
  }

  double error_in(size_t parameter, const std::byte* after) {
    const DType dtype = initial[parameter].dtype();
    double largest = 0;
    double worst = 0;
    for (const Sample& sample : numbers_of(parameter)) {
      const double gap =
          read_scalar(after + sample.position * dtype.bytes(), dtype).f - sample.estimate.exact;
      worst = std::max(worst, std::isnan(gap) ? HUGE_VAL : std::abs(gap));
      largest = std::max(largest, std::abs(sample.estimate.exact));
    }
    return largest > 0 ? worst / largest : worst;
  }

  void evaluate() {
    const Reference reference = start_reference();
    Estimator& estimator = *reference.estimator;
    for (const size_t i : outputs) {
      sample_output(estimator, i);
      if (rules::allows_algebra(workload.module.functions.at(workload.entry))) allow_for_algebra(i);
    }
    if (!signature.result.is_void()) result = estimator.result();
    close_calls = estimator.close_calls();
    for (const size_t i : outputs) {
      if (estimator.reads_initial_value(i)) continue;
      std::memset(initial[i].data(), machine::poison_byte(initial[i].dtype()), initial[i].bytes());
    }
  }

  std::string element_name(size_t parameter, int64_t position) const {
    const Layout& layout = layouts[parameter];
    const std::string& name = signature.parameters[parameter].name;
    if (!layout.strides.empty()) return fmt::format("scalar {} of `{}`", position, name);
    std::string indices;
    position /= layout.dtype.lanes;
    for (size_t axis = layout.shape.size(); axis-- > 0; position /= layout.shape[axis]) {
      indices.insert(0, fmt::format("{}{}", axis == 0 ? "" : ", ", position % layout.shape[axis]));
    }
    return fmt::format("`{}[{}]`", name, indices);
  }

  std::optional<std::string> compare(const Sample& sample, const std::byte* after) const {
    const auto& [parameter, position, estimate] = sample;
    const DType dtype = initial[parameter].dtype();
    const int64_t offset = position * dtype.bytes();
    const Scalar value = read_scalar(after + offset, dtype);
    const auto is_unchanged = [&] {
      return std::memcmp(after + offset, initial[sample.parameter].data() + offset,
                         dtype.bytes()) == 0;
    };
    if (estimate.is_written ? estimate.admits(value, dtype) : is_unchanged()) return std::nullopt;
    const std::string problem = !estimate.is_written ? "was written, and should not be"
                                : is_unchanged()     ? "was not written"
                                                     : mismatch(value, estimate, dtype);
    return element_name(parameter, position) + " " + problem;
  }

  /// Samples of the elements that still look poisoned.
  std::vector<Sample> suspects(std::span<const std::byte* const> after) {
    std::vector<Sample> found;
    for (const size_t i : outputs) {
      const std::vector<int64_t> positions =
          find_poison(after[i], initial[i].size(), initial[i].dtype());
      const int64_t count = std::min(std::ssize(positions), kSuspects);
      if (count > 0 && !poisoned.estimator) poisoned = start_reference();
      for (int64_t k = 0; k < count; ++k) {
        const int64_t position =
            positions[k * (std::ssize(positions) - 1) / std::max<int64_t>(count - 1, 1)];
        found.push_back({i, position, poisoned.estimator->element(i, position)});
      }
    }
    return found;
  }

  Workload workload;
  Random random;
  std::vector<Layout> layouts;
  std::vector<Array> initial;
  std::vector<size_t> outputs;

  std::vector<Sample> samples;
  std::optional<Estimate> result;
  int64_t close_calls = 0;
  double error = 0;
  Reference poisoned;  // Started from the poisoned outputs, once a suspect needs it.
};

Checker::Checker(const Workload& workload) : state_(std::make_unique<State>(workload)) {
  try {
    if (!workload.is_only_timed) state_->evaluate();
  } catch (const Error& error) {
    const bool may_be_the_data =
        error.kind() == ErrorKind::kProgram || error.kind() == ErrorKind::kRuntime;
    if (!may_be_the_data || !workload.inputs.empty()) throw;
    fail_at(error.span(), error.kind(), "{} (on random inputs; if they do not suit, give `inputs`)",
            error.message());
  }
}

Checker::~Checker() = default;

const runtime::Signature& Checker::signature() const { return state_->signature; }
const std::vector<Layout>& Checker::layouts() const { return state_->layouts; }
const std::vector<Array>& Checker::initial() const { return state_->initial; }
double Checker::error() const { return state_->error; }

std::optional<std::string> Checker::judge(std::span<const std::byte* const> after,
                                          runtime::Slot result) {
  State& state = *state_;
  state.error = 0;
  for (const size_t i : state.outputs)
    state.error = std::max(state.error, state.error_in(i, after[i]));
  for (size_t i = 0; i < after.size(); ++i) {
    const runtime::Parameter& parameter = state.signature.parameters[i];
    const Array& initial = state.initial[i];
    if (!parameter.is_written && !parameter.dtype.is_handle() &&
        std::memcmp(after[i], initial.data(), initial.bytes()) != 0) {
      return fmt::format("the input `{}` was changed", parameter.name);
    }
  }
  const auto returned = std::bit_cast<Scalar>(result);
  if (state.result && !state.result->admits(returned, state.signature.result)) {
    return "the result " + mismatch(returned, *state.result, state.signature.result);
  }
  int64_t excuses = state.close_calls;
  const auto first_fault = [&](const std::vector<Sample>& samples) -> std::optional<std::string> {
    for (const Sample& sample : samples) {
      std::optional<std::string> fault = state.compare(sample, after[sample.parameter]);
      if (fault && excuses-- <= 0) return fault;
    }
    return std::nullopt;
  };
  const std::optional<std::string> fault = first_fault(state.samples);
  return fault ? fault : first_fault(state.suspects(after));
}

}  // namespace tilewright
