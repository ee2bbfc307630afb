#include "tilewright/tune/variants.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include <fmt/ranges.h>

#include "tilewright/arith/analyzer.h"
#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/interface.h"
#include "tilewright/script/specialize.h"
#include "tilewright/tune/build.h"
#include "tilewright/tune/check.h"
#include "tilewright/tune/kernel_cache.h"
#include "tilewright/tune/rules/hints.h"
#include "tilewright/tune/space.h"

namespace tilewright {
namespace {

using Region = Variants::Region;
using Sizes = std::vector<int64_t>;

/// The product of the sizes is cut at most this often, and each cut is at least this many times the
/// last. The first is where the work begins to be worth sharing among threads.
constexpr int kMostCuts = 3;
constexpr double kLeastRatio = 8;
/// However large its other sides, a result with so few columns cannot fill a vector, and one with
/// so few rows cannot repay the packing of an operand.
constexpr int64_t kFewColumns = 8;
constexpr int64_t kFewRows = 32;
constexpr size_t kMostThinVariants = 2;
/// Beyond these, larger sizes want no other schedule, and only take longer to measure.
constexpr double kMostCycles = 3e8;
constexpr double kMostBytes = 1 << 28;

bool in_shape(const Buffer& buffer, const Var& symbol) {
  return buffer && std::ranges::any_of(buffer->shape,
                                       [&](const Expr& extent) { return uses(extent, symbol); });
}

bool is_size(const PrimFunc& func, const Var& symbol) {
  return std::ranges::any_of(func->params,
                             [&](const Param& param) { return in_shape(param.buffer, symbol); });
}

/// Divides the ranges of one function. It follows their diagonal, along which all the sizes grow
/// together from their least to their greatest.
class Divider {
 public:
  Divider(const PrimFunc& func, const Target& target, std::vector<SizeRange> ranges)
      : func_(func), target_(target), symbols_(symbols_of(func)), ranges_(std::move(ranges)) {
    for (size_t i = 0; i < ranges_.size(); ++i) {
      ranges_[i] = {std::max<int64_t>(ranges_[i].least, 1), std::max<int64_t>(ranges_[i].most, 1)};
      if (ranges_[i].least < ranges_[i].most) varying_.push_back(i);
    }
  }

  std::vector<Region> regions() const {
    const double cores = target_.gpu ? target_.gpu->multiprocessors : 1;
    const double least = volume(along(0));
    const double most = volume(last_with([&](const Sizes& sizes) {
      return cycles(sizes) <= kMostCycles * cores && bytes(sizes) <= kMostBytes;
    }));
    const double serial = volume(last_with(
        [&](const Sizes& sizes) { return cycles(sizes) <= 2 * rules::kDispatchCycles * cores; }));
    const double ratio = std::max(std::pow(most / serial, 1.0 / kMostCuts), kLeastRatio);

    std::vector<Region> regions;
    double low = std::max(least, serial / ratio);
    for (int i = 0; i < kMostCuts; ++i) {
      const double cut = std::floor(serial * std::pow(ratio, i));
      if (2 * cut > most) break;
      // Where the least sizes already fill the threads, only a size of 1 is worth a variant.
      if (cut == least && cut > 1) continue;
      regions.push_back(at_most(varying_, static_cast<int64_t>(cut), between(low, cut)));
      low = cut + 1;
    }
    regions.push_back({.sizes = between(low, most)});
    const std::vector<Region> thin = thin_regions(regions.back().sizes);
    regions.insert(regions.begin() + (regions.size() > 1 && serial > least ? 1 : 0), thin.begin(),
                   thin.end());
    return regions;
  }

 private:
  Sizes along(double way) const {
    Sizes sizes;
    for (const auto& [least, most] : ranges_) {
      const double ratio = static_cast<double>(most) / static_cast<double>(least);
      sizes.push_back(std::llround(static_cast<double>(least) * std::pow(ratio, way)));
    }
    return sizes;
  }

  /// The greatest sizes on the diagonal that pass `test`, or else the least.
  Sizes last_with(FunctionRef<bool(const Sizes&)> test) const {
    constexpr int kHalvings = 12;
    double way = test(along(1)) ? 1 : 0;
    for (int i = 1; i <= kHalvings && way < 1; ++i)
      way += test(along(way + std::ldexp(1, -i))) ? std::ldexp(1, -i) : 0;
    return along(way);
  }

  /// Sizes for the middle of two volumes. They are powers of two where the ranges allow, since such
  /// sizes are the most common, and as strides the hardest on a cache.
  Sizes between(double low, double high) const {
    Sizes sizes =
        last_with([&](const Sizes& each) { return volume(each) <= std::sqrt(low * high); });
    for (const size_t i : varying_) {
      const auto power =
          static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(sizes[i] * 3 / 2)));
      if (power >= ranges_[i].least && power <= ranges_[i].most) sizes[i] = power;
    }
    return sizes;
  }

  std::vector<Region> thin_regions(const Sizes& largest) const {
    const runtime::Signature signature = signature_of(func_);
    std::vector<Region> regions;
    for (const size_t i : varying_) {
      int64_t thin = 0;
      for (size_t k = 0; k < func_->params.size(); ++k) {
        const Buffer& buffer = func_->params[k].buffer;
        if (signature.parameters[k].is_written && in_shape(buffer, symbols_[i]))
          thin = uses(buffer->shape.back(), symbols_[i]) ? kFewColumns : kFewRows;
      }
      if (varying_.size() == 1 || ranges_[i].least > thin || largest[i] <= 2 * thin ||
          regions.size() == kMostThinVariants)
        continue;
      regions.push_back(at_most({i}, thin, largest));
      regions.back().sizes[i] = std::max(ranges_[i].least, thin == kFewRows ? thin / 4 : thin / 2);
    }
    return regions;
  }

  /// Where the product of some symbols is no more than `bound`.
  Region at_most(const std::vector<size_t>& factors, int64_t bound, Sizes sizes) const {
    Expr product = constant(kInt64, 1);
    std::vector<std::string> names;
    for (const size_t i : factors) {
      product = factors.size() == 1 ? Expr(symbols_[i]) : product * cast(kInt64, symbols_[i]);
      names.push_back(symbols_[i].name());
    }
    // Lowering can prove nothing under a condition that may overflow.
    Expr condition = le(product, bound);
    if (!arith::Analyzer(func_).is_exact(condition)) {
      Expr share = constant(kInt64, bound);
      for (size_t i = 1; i < factors.size(); ++i)
        share = floordiv(share, maximum(cast(kInt64, symbols_[factors[i]]), 1));
      condition = le(cast(kInt64, symbols_[factors[0]]), share);
    }
    return {condition, fmt::format("{} <= {}", fmt::join(names, " * "), bound), factors,
            std::move(sizes)};
  }

  double volume(const Sizes& sizes) const {
    double all = 1;
    for (const size_t i : varying_) all *= static_cast<double>(sizes[i]);
    return std::min(all, 0x1p62);
  }

  double bytes(const Sizes& sizes) const {
    const PrimFunc hinted = rules::with_typical_sizes(func_, sizes);
    double total = 0;
    for (const auto& [var, buffer] : func_->params) {
      if (!buffer) continue;
      auto each = static_cast<double>(buffer->dtype.bytes());
      for (const Expr& extent : buffer->shape)
        each *= static_cast<double>(rules::typical_extent(hinted, extent));
      total += each;
    }
    return total;
  }

  /// Roughly, on one core.
  double cycles(const Sizes& sizes) const {
    const double per_cycle = 2.0 * target_.vector_bits / kFloat32.bits;
    return operations(rules::with_typical_sizes(func_, sizes), func_->body) / per_cycle +
           bytes(sizes) / rules::kL2Bandwidth;
  }

  static double operations(const PrimFunc& hinted, const Stmt& root) {
    double total = 0;
    walk(root, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>()) {
        total += static_cast<double>(rules::typical_extent(hinted, loop->extent)) *
                 operations(hinted, loop->body);
      } else if (const auto* block = stmt.as<Block>()) {
        total += operations(hinted, block->body);
      } else if (const auto* write = stmt.as<Store>()) {
        total += std::max(rules::count_operations(write->value), 1.0);
      }
      return !stmt.as<For>() && !stmt.as<Block>();
    });
    return total;
  }

  const PrimFunc& func_;
  const Target& target_;
  std::vector<Var> symbols_;
  std::vector<SizeRange> ranges_;
  std::vector<size_t> varying_;
};

/// The symbols that the constants fix become numbers, so that those can be packed ahead of time.
PrimFunc specialized_for(const runtime::NamedArrays& constants, const PrimFunc& func) {
  VarMap sizes = sizes_fixed_by(constants, func);
  for (const Param& param : func->params) sizes.erase(param.var);
  std::erase_if(sizes, [&](const auto& entry) { return !is_size(func, entry.first); });
  return sizes.empty() ? func : specialize(func, sizes);
}

/// The body of `variant`, over the parameters and symbols of `func`.
Stmt body_over(const PrimFunc& func, const PrimFunc& variant) {
  BufferMap buffers;
  VarMap values;
  for (size_t i = 0; i < func->params.size(); ++i) {
    const auto& [var, buffer] = variant->params[i];
    if (buffer) buffers[buffer] = func->params[i].buffer;
    values[var] = func->params[i].var;
  }
  const std::vector<Var> ours = symbols_of(func);
  const std::vector<Var> theirs = symbols_of(variant);
  for (size_t i = 0; i < ours.size(); ++i) values[theirs[i]] = ours[i];
  return clone(replace_buffers(variant->body, buffers), values);
}

}  // namespace

void check_ranges(const Module& module, const std::vector<std::string>& entries,
                  const SizeRanges& ranges) {
  std::map<std::string, int64_t> limits;
  for (const std::string& entry : entries) {
    const PrimFunc& func = module.functions.at(entry_in(module, entry));
    const std::vector<Var> symbols = symbols_of(func);
    const runtime::Signature signature = signature_of(func);
    for (size_t i = 0; i < symbols.size(); ++i) {
      if (is_size(func, symbols[i])) limits[symbols[i].name()] = signature.symbols[i].limit;
    }
  }
  for (const auto& [name, range] : ranges) {
    const auto found = limits.find(name);
    if (found == limits.end()) {
      fail(ErrorKind::kArgument, "`shapes` names `{}`, but {}", name,
           limits.empty() ? "the program has no symbolic sizes"
                          : fmt::format("the program's symbolic sizes are `{}`",
                                        fmt::join(std::views::keys(limits), "`, `")));
    }
    if (range.least < 0 || range.least > range.most || range.most > found->second) {
      fail(ErrorKind::kArgument,
           "`{}` cannot range from {} to {}: give its least size and its greatest, from 0 to {}",
           name, range.least, range.most, found->second);
    }
  }
}

Variants::Variants(const Module& program, CompileOptions options,
                   const runtime::NamedArrays& inputs)
    : options_(std::move(options)), module_(with_hints(program, options_.entry, options_)) {
  options_.entry = Builder(module_, options_).entry();
  const SizeRanges given = std::exchange(options_.shapes, {});
  PrimFunc& func = module_.functions.at(options_.entry);
  func = rules::with_typical_sizes(func, {});
  runtime::NamedArrays arrays = inputs;
  arrays.insert(options_.constants.begin(), options_.constants.end());
  for (const auto& [symbol, size] : sizes_fixed_by(arrays, func)) {
    if (!given.contains(symbol.name())) continue;
    fail(ErrorKind::kArgument,
         "`{}` has a range in `shapes`, but `constants` or `inputs` fix it at {}", symbol.name(),
         *as_int(size));
  }
  func = specialized_for(options_.constants, func);
  const VarMap fixed = sizes_fixed_by(arrays, func);
  std::vector<SizeRange> ranges;
  for (const Var& symbol : symbols_of(func)) {
    const int64_t size = fixed.contains(symbol) ? *as_int(fixed.at(symbol)) : kDefaultSymbolValue;
    ranges.push_back(given.contains(symbol.name()) ? given.at(symbol.name())
                                                   : SizeRange{size, size});
  }
  regions_ = Divider(func, options_.target, std::move(ranges)).regions();
  if (!options_.schedule || is_scheduled(func))
    regions_.erase(regions_.begin(), regions_.end() - 1);
}

Module Variants::program(size_t variant) const {
  Module module = module_;
  PrimFunc& func = module.functions.at(options_.entry);
  func = rules::with_typical_sizes(func, regions_.at(variant).sizes);
  return module;
}

Kernel Variants::join(const std::vector<Kernel>& kernels,
                      std::optional<TuningSummary> summary) const {
  const Module largest = program(size() - 1);
  const PrimFunc& func = largest.functions.at(options_.entry);
  const std::vector<Var> symbols = symbols_of(func);
  std::vector<Variant> variants;
  Stmt body;
  std::string trace;
  const Region* next = nullptr;
  for (size_t i = size(); i-- > 0;) {
    const Kernel& kernel = kernels.at(i);
    const bool falls_through = next && (!next->condition || next->factors == regions_[i].factors);
    if (falls_through && kernel.trace() == variants.front().trace) continue;
    next = &regions_[i];
    const Expr& condition = regions_[i].condition;
    Variant variant{regions_[i].text, {}, kernel.trace(), kernel.summary()};
    for (size_t k = 0; k < symbols.size(); ++k) {
      if (is_size(func, symbols[k])) variant.sizes[symbols[k].name()] = regions_[i].sizes[k];
    }
    Stmt own = body_over(func, kernel.module().functions.at(options_.entry));
    if (const auto* root = own.as<Block>(); root && size() > 1) {
      Block named = *root;
      named.name = fmt::format("variant_{}", i);
      own = arith::with_inferred_regions(std::move(named));
    }
    body = condition ? If{condition, own, body} : own;
    trace.insert(0,
                 fmt::format("# {}\n{}{}", variant.text(), variant.trace, condition ? "\n\n" : ""));
    variants.insert(variants.begin(), std::move(variant));
  }
  Module joined = largest;
  joined.functions.at(options_.entry) =
      with_body(func, size() > 1 ? Block{.name = "root", .body = body} : body);
  const Builder builder(largest, options_);
  return builder
      .kernel(joined, trace, KernelCache(joined, builder, options_.target).image(),
              std::move(summary))
      .with_variants(std::move(variants));
}

}  // namespace tilewright
