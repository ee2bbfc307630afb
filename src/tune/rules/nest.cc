#include "tilewright/tune/rules/nest.h"

#include <algorithm>
#include <cmath>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/lower.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/hints.h"

namespace tilewright::rules {
namespace {

constexpr double kLineBytes = 64;
constexpr double kMathsOperations = 12;

void add_steps(const Nest& nest, const arith::Sum& sum, double weight,
               Operand::Dimension& dimension) {
  for (const arith::Term& term : sum.terms) {
    const double step =
        weight * std::abs(static_cast<double>(term.scale)) / static_cast<double>(term.divisor);
    if (term.nested) {
      add_steps(nest, *term.nested, step, dimension);
      continue;
    }
    const AxisSet used = nest.axes_in(term.base);
    for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
      if (used[axis]) dimension.steps.emplace_back(axis, step);
    }
  }
}

Operand make_operand(const PrimFunc& func, const Nest& nest, const Buffer& buffer,
                     const std::vector<Expr>& indices) {
  arith::Analyzer analyzer;
  for (const Axis& axis : nest.axes) {
    if (!axis.is_symbolic) analyzer.bind(axis.loop.var, range(integer(axis.extent)));
  }
  Operand operand{buffer};
  for (size_t i = 0; i < indices.size(); ++i) {
    const Expr& index = operand.indices.emplace_back(analyzer.simplify(indices[i]));
    Operand::Dimension& dimension = operand.dimensions.emplace_back();
    dimension.size = static_cast<double>(typical_extent(func, buffer->shape[i]));
    dimension.axes = nest.axes_in(index);
    add_steps(nest, analyzer.sum(index), 1, dimension);
    operand.axes |= dimension.axes;
  }
  return operand;
}

/// Null unless the statement only names values and stores them.
const Store* first_store(const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>())
    return let->value.has_effects() ? nullptr : first_store(let->body);
  const auto* steps = stmt.as<Seq>();
  if (!steps) return stmt.as<Store>();
  return !steps->stmts.empty() && std::ranges::all_of(steps->stmts, first_store)
             ? first_store(steps->stmts[0])
             : nullptr;
}

double flops_under(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) {
    return static_cast<double>(as_int(loop->extent).value_or(0)) * flops_under(loop->body);
  }
  if (const auto* block = stmt.as<Block>()) return flops_under(block->body);
  double total = 0;
  if (const auto* write = stmt.as<Store>()) {
    walk(write->value, [&](const Expr& expr) {
      const bool counts =
          expr.as<Binary>() ||
          (expr.as<Call>() && info(expr.as<Call>()->op).op_class == OpClass::kMaths);
      if (counts && expr.reads_memory() && !expr.dtype().is_bool()) total += expr.dtype().lanes;
      return !expr.as<Load>();
    });
    return total;
  }
  walk(stmt, [&](const Stmt& child) {
    if (!child.is(stmt)) total += flops_under(child);
    return child.is(stmt);
  });
  return total;
}

}  // namespace

int64_t typical_extent(const PrimFunc& func, const Expr& extent, int64_t otherwise) {
  if (const std::optional<int64_t> fixed = as_int(extent)) return *fixed;
  return std::max<int64_t>(as_int(substitute(extent, typical_sizes(func))).value_or(otherwise), 1);
}

double Operand::footprint(const Extents& extents) const {
  double bytes = static_cast<double>(buffer->dtype.bytes());
  bool is_dense = true;
  for (size_t i = dimensions.size(); i-- > 0;) {
    double span = 1;
    for (const auto& [axis, step] : dimensions[i].steps) span += step * (extents[axis] - 1);
    bytes *= std::min(span, dimensions[i].size);
    if (is_dense && span < dimensions[i].size) {
      is_dense = false;
      bytes = std::max(bytes, kLineBytes);
    }
  }
  return bytes;
}

std::optional<Nest> Nest::of(const Schedule& sch, const BlockRV& block, const Loops& loops,
                             Bodies bodies) {
  const Block& node = sch.get(block);
  const Store* write = first_store(node.body);
  const bool is_allowed = node.body.as<Store>() || (bodies == Bodies::kAnyUpdate && node.init);
  if (!is_allowed || !write || write->value.dtype().is_vector() || write->value.has_effects() ||
      loops.size() > kMaxAxes ||
      std::ranges::count(node.iters, IterKind::kOpaque, &IterVar::kind) > 0 ||
      !node.matches.empty()) {
    return std::nullopt;
  }
  VarMap bindings;
  for (const IterVar& iter : node.iters) bindings[iter.var] = iter.binding;
  Nest nest;
  for (const LoopRV& loop : loops) {
    const std::optional<int64_t> extent = as_int(sch.get(loop).extent);
    const bool is_reduction = std::ranges::any_of(node.iters, [&](const IterVar& iter) {
      return iter.kind != IterKind::kSpatial && uses(iter.binding, loop.var);
    });
    if (extent && *extent < 1) return std::nullopt;
    nest.axes.push_back(
        {loop, typical_extent(sch.func(), sch.get(loop).extent), !extent, is_reduction});
  }
  const Stmt resolved = substitute(node.body, bindings);
  write = first_store(resolved);
  nest.output = make_operand(sch.func(), nest, write->buffer, write->indices);
  nest.value = write->value;
  nest.operations = count_operations(nest.value);
  const auto add_input = [&](const Load& read) {
    Operand operand = make_operand(sch.func(), nest, read.buffer, read.indices);
    const auto is_same = [&](const Operand& other) {
      return other.buffer == operand.buffer && identical(other.indices, operand.indices);
    };
    if (!is_same(nest.output) && std::ranges::none_of(nest.inputs, is_same))
      nest.inputs.push_back(std::move(operand));
  };
  if (resolved.as<Store>()) {
    for_each<Load>(nest.value, add_input);
    return nest;
  }
  for_each<Load>(resolved, [&](const Load& read) {
    if (std::ranges::count(node.writes, read.buffer, &BufferRegion::buffer) == 0) add_input(read);
  });
  for_each<Let>(resolved, [&](const Let& let) { nest.operations += count_operations(let.value); });
  return nest;
}

bool Nest::is_reduction() const { return std::ranges::any_of(axes, &Axis::is_reduction); }

double Nest::points() const {
  double count = 1;
  for (const Axis& axis : axes) count *= static_cast<double>(axis.extent);
  return count;
}

Extents Nest::whole() const {
  Extents extents{};
  for (size_t axis = 0; axis < axes.size(); ++axis)
    extents[axis] = static_cast<double>(axes[axis].extent);
  return extents;
}

AxisSet Nest::axes_in(const Expr& expr) const {
  AxisSet used;
  for (size_t axis = 0; axis < axes.size(); ++axis) used[axis] = uses(expr, axes[axis].loop.var);
  return used;
}

std::optional<int64_t> Nest::stride(const Operand& operand, size_t axis, int64_t span) const {
  if (!operand.axes[axis]) return 0;
  arith::Analyzer analyzer;
  const Var run("run", kInt64);
  const Var step("step", kInt64);
  analyzer.bind(
      run, range(integer(ceil_div(axes[axis].extent, span) + (axes[axis].is_symbolic ? 1 : 0))));
  analyzer.bind(step, range(integer(std::max<int64_t>(span, 2))));
  const Var& var = axes[axis].loop.var;
  const auto distance_in = [&](const Expr& index) -> std::optional<int64_t> {
    const arith::Sum sum = analyzer.sum(substitute(index, {{var, run * span + step}}));
    const auto is_irregular = [&](const arith::Term& term) {
      return !term.variable() && uses(term.base, step);
    };
    if (std::ranges::any_of(sum.terms, is_irregular)) return std::nullopt;
    return sum.scale_of(step);
  };
  // Dimensions are taken together only where they must be: when a fused loop runs through them.
  int64_t distance = 0;
  int64_t pitch = 1;
  Expr pending;
  for (size_t i = operand.indices.size(); i-- > 0;) {
    if (operand.dimensions[i].axes[axis]) {
      const Expr scaled = cast(kInt64, operand.indices[i]) * pitch;
      pending = pending ? scaled + pending : scaled;
      if (const std::optional<int64_t> part = distance_in(pending)) {
        distance += *part;
        pending = {};
      }
    }
    if (pending && (!as_int(operand.buffer->shape[i]) || !operand.buffer->strides.empty())) break;
    pitch *= static_cast<int64_t>(operand.dimensions[i].size);
  }
  if (pending) return std::nullopt;
  return operand.buffer->strides.empty() || is_int(operand.buffer->strides.back(), 1)
             ? distance
             : distance * kNominalExtent;
}

double Nest::load_cycles(const Operand& operand, size_t axis, int64_t lanes,
                         int64_t vectors) const {
  const std::optional<int64_t> step = stride(operand, axis, lanes);
  if (step == 0 || step == 1) return 1;
  const auto scattered = static_cast<double>(2 * lanes);
  if (step) return std::abs(*step) <= kMaxShuffledVectors ? 2.0 * std::abs(*step) : scattered;
  // `f // 4 * 4` is irregular, but has the same patterns in each run of vectors.
  double reach = 0;
  for (const auto& [moving, distance] : operand.dimensions.back().steps)
    reach += moving == axis ? distance : 0;
  bool repeats =
      std::ranges::count_if(operand.dimensions, [&](auto& d) { return d.axes[axis]; }) == 1;
  for_each<Binary>(operand.indices.back(), [&](const Binary& node) {
    if (node.op >= BinaryOp::kDiv && node.op <= BinaryOp::kFloorMod && axes_in(node.a)[axis])
      repeats = repeats && as_int(node.b) > 0 && vectors * lanes % *as_int(node.b) == 0;
  });
  return repeats && reach > 0 && reach <= kMaxShuffledVectors ? 2 * std::ceil(reach) : scattered;
}

std::optional<size_t> Nest::dense_axis(const Operand& operand) const {
  for (size_t axis = axes.size(); axis-- > 0;) {
    if (axes[axis].extent > 1 && stride(operand, axis) == 1) return axis;
  }
  return std::nullopt;
}

bool Nest::runs_on(size_t outer, size_t inner) const {
  const auto is_seamless = [&](const Operand& operand) {
    const std::optional<int64_t> step = stride(operand, inner);
    return step && stride(operand, outer) == *step * axes[inner].extent;
  };
  bool has_inner_test = false;
  for_each<Binary>(value, [&](const Binary& node) {
    has_inner_test |=
        is_comparison(node.op) && !node.a.reads_memory() && axes_in(node.a + node.b)[inner];
  });
  return !has_inner_test && !axes[inner].is_symbolic && !axes[outer].is_symbolic &&
         is_seamless(output) && std::ranges::all_of(inputs, is_seamless);
}

int64_t Nest::lanes(int vector_bits) const {
  const DType dtype = output.buffer->dtype;
  return vector_bits / std::max<int>(dtype.bits, dtype.is_float() ? 32 : 8);
}

Loops loops_inside(Schedule& sch, const BlockRV& block, const LoopRV& loop) {
  Loops loops = *sch.get_loops(block);
  loops.erase(loops.begin(), std::ranges::find(loops, loop.var, &LoopRV::var) + 1);
  return loops;
}

double count_operations(const Expr& value) {
  double count = 0;
  walk(value, [&](const Expr& expr) {
    if (!expr.reads_memory() || expr.as<Load>()) return false;
    if (const auto* node = expr.as<Binary>()) {
      const bool fuses = node->op == BinaryOp::kAdd &&
                         (as_binary(node->a, BinaryOp::kMul) || as_binary(node->b, BinaryOp::kMul));
      const bool divides = node->op >= BinaryOp::kDiv && node->op <= BinaryOp::kFloorMod;
      count += fuses ? 0 : divides ? kMathsOperations / 2 : 1;
    } else if (const auto* call = expr.as<Call>()) {
      count += info(call->op).op_class == OpClass::kMaths ? kMathsOperations : 0;
    }
    return true;
  });
  return count;
}

double count_flops(const PrimFunc& func) { return flops_under(func->body); }

}  // namespace tilewright::rules
