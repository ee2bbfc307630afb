// The interpreter's translation of expressions.
#pragma once

#include <array>
#include <cstring>

#include "tilewright/ir/machine/foreign.h"
#include "tilewright/ir/machine/machine.h"
#include "tilewright/ir/widen.h"
#include "tilewright/support/small_array.h"

namespace tilewright::machine {

template <class D>
int64_t Frame<D>::Index::operator()() const {
  uint64_t sum = constant;
  for (const auto& [variable, scale] : variables) sum += scale * variable->scalar.i;
  for (const auto& [other, scale] : others) sum += scale * other();
  return static_cast<int64_t>(sum);
}

/// One lane of a load or a store.
template <class D>
struct Frame<D>::Access {
  template <bool kChecked = true>
  std::byte* address() const {
    auto at = reinterpret_cast<uintptr_t>(view->first) + lane_offset;
    const typename View<D>::Axis* axis = view->axes.data();
    for (const Index& index : indices) {
      const auto position = static_cast<uint64_t>(index());
      if (kChecked && position >= static_cast<uint64_t>(axis->extent)) refuse("its shape");
      at += position * axis++->stride;
    }
    const runtime::AddressRange& range = view->storage->range;
    if (kChecked && (at < range.begin || at + dtype.bytes() > range.end)) {
      refuse("the storage under its shape");
    }
    return reinterpret_cast<std::byte*>(at);
  }

  [[noreturn]] void refuse(std::string_view limit) const {
    std::string element;
    std::vector<int64_t> shape;
    for (const Index& index : indices)
      element += (element.empty() ? "" : ", ") + std::to_string(index());
    for (const auto& axis : view->axes) shape.push_back(axis.extent);
    fail_at(span, ErrorKind::kProgram, "`{}[{}]` is out of bounds: it is outside {} {}",
            std::string(buffer->name), element, limit, runtime::shape_text(shape));
  }

  const View<D>* view;
  std::vector<Index> indices;
  int64_t lane_offset;
  DType dtype;
  Buffer buffer;
  Span span;
};

template <class D>
auto Frame<D>::slot(const Var& var) -> Value* {
  Value*& found = slots_[var];
  if (!found) found = values_.emplace_back(var.dtype().lanes).data();
  return found;
}

template <class D>
View<D>& Frame<D>::view(const Buffer& buffer) {
  View<D>& found = views_[buffer];
  if (!found.storage) {
    found.axes.resize(buffer->shape.size());
    found.storage = &machine_.unknown;
  }
  return found;
}

template <class D>
auto Frame<D>::index(const Expr& expr, int lane) -> Index {
  Index result;
  if (expr)
    add_term(result, expr.as<Variable>() || as_int(expr) ? expr : widen_index(expr), lane, 1);
  return result;
}

template <class D>
void Frame<D>::add_term(Index& index, const Expr& expr, int lane, uint64_t scale) {
  const bool is_wide = expr.dtype().element() == kInt64;
  const Binary* binary = is_wide ? expr.as<Binary>() : nullptr;
  const Cast* cast = is_wide ? expr.as<Cast>() : nullptr;
  if (const std::optional<int64_t> value = as_int(expr)) {
    index.constant += scale * *value;
  } else if (const Var var = Var::from(expr)) {
    index.variables.emplace_back(slot(var) + (var.dtype().is_vector() ? lane : 0), scale);
  } else if (cast && cast->value.dtype().is_integer()) {
    add_term(index, cast->value, lane, scale);
  } else if (const auto* splat = expr.as<Broadcast>()) {
    add_term(index, splat->value, 0, scale);
  } else if (const auto* ramp = expr.as<Ramp>(); ramp && is_wide) {
    add_term(index, ramp->base, 0, scale);
    add_term(index, ramp->stride, 0, scale * lane);
  } else if (binary && (binary->op == BinaryOp::kAdd || binary->op == BinaryOp::kSub)) {
    add_term(index, binary->a, lane, scale);
    add_term(index, binary->b, lane, binary->op == BinaryOp::kAdd ? scale : -scale);
  } else if (binary && binary->op == BinaryOp::kMul && as_int(binary->b)) {
    add_term(index, binary->a, lane, scale * *as_int(binary->b));
  } else {
    D* domain = &machine_.domain;
    index.others.emplace_back([domain, term = node(expr, lane)] { return domain->decide(term()); },
                              scale);
  }
}

template <class D>
auto Frame<D>::access(const Buffer& buffer, const std::vector<Expr>& indices, int lane,
                      const Span& span) -> Access {
  const DType element = buffer->dtype.element();
  const int lanes = buffer->dtype.lanes;
  TW_ASSERT(indices.size() == buffer->shape.size());
  Access result{&view(buffer), {}, lane % lanes * element.bytes(), element, buffer, span};
  result.indices.reserve(indices.size());
  for (const Expr& expr : indices) result.indices.push_back(index(expr, lane / lanes));
  return result;
}

template <class D>
auto Frame<D>::lanes_of(const Expr& expr) -> std::vector<Node> {
  std::vector<Node> nodes(expr.dtype().lanes);
  for (int lane = 0; lane < expr.dtype().lanes; ++lane) nodes[lane] = node(expr, lane);
  return nodes;
}

template <class D>
std::function<void()> Frame<D>::assignment(const Var& var, const Expr& value) {
  return [nodes = lanes_of(value), lanes = slot(var)] {
    for (size_t lane = 0; lane < nodes.size(); ++lane) lanes[lane] = nodes[lane]();
  };
}

template <class D>
auto Frame<D>::node(const Expr& expr, int lane) -> Node {
  const DType dtype = expr.dtype().element();
  if (!expr.dtype().is_vector()) lane = 0;
  const auto constant = [&](Scalar scalar) -> Node {
    return [value = D::of(scalar, dtype)] { return value; };
  };
  return expr.match(
      [&](const IntImm& imm) { return constant({.i = imm.value}); },
      [&](const FloatImm& imm) { return constant({.f = imm.value}); },
      [&](const StringImm&) -> Node {
        return [expr] { return Value{as_scalar(expr.as<StringImm>()->value.c_str())}; };
      },
      [&](const Variable&) -> Node {
        return [value = slot(Var::from(expr)) + lane] { return *value; };
      },
      [&](const Cast& cast) -> Node {
        return [value = node(cast.value, lane), from = cast.value.dtype().element(), dtype] {
          return D::convert(value(), from, dtype);
        };
      },
      [&](const Binary& binary) { return binary_node(binary, lane); },
      [&](const Not& negation) -> Node {
        return
            [a = node(negation.a, lane)] { return D::apply(BinaryOp::kEq, kBool, a(), Value{}); };
      },
      [&](const Select& select) -> Node {
        return [condition = node(select.condition, lane), a = node(select.true_value, lane),
                b = node(select.false_value, lane), dtype] {
          const std::array values{condition(), a(), b()};
          return D::select(values[0], values[1], values[2], dtype);
        };
      },
      [&](const Load& load) { return load_node(load, lane); },
      [&](const Ramp& ramp) -> Node {
        return [base = node(ramp.base, 0), stride = node(ramp.stride, 0), dtype, lane] {
          const Value step = D::apply(BinaryOp::kMul, dtype, stride(), Value{Scalar{.i = lane}});
          return D::apply(BinaryOp::kAdd, dtype, base(), step);
        };
      },
      [&](const Broadcast& splat) { return node(splat.value, lane % splat.value.dtype().lanes); },
      [&](const Shuffle& shuffle) {
        int64_t picked = shuffle.indices[lane];
        auto vector = shuffle.vectors.begin();
        while (picked >= vector->dtype().lanes) picked -= vector++->dtype().lanes;
        return node(*vector, static_cast<int>(picked));
      },
      [&](const Call& call) { return call_node(call, expr.dtype(), lane); },
      [&](const LetExpr& let) -> Node {
        return [assign = assignment(let.var, let.value), body = node(let.body, lane)] {
          assign();
          return body();
        };
      },
      [&](const Reduce&) -> Node {
        fail(ErrorKind::kProgram, "a `te` reduction runs only once `create_prim_func` has seen it");
      });
}

template <class D>
auto Frame<D>::binary_node(const Binary& binary, int lane) -> Node {
  Node a = node(binary.a, lane);
  Node b = node(binary.b, lane);
  const BinaryOp op = binary.op;
  if (is_logical(op)) {
    return [a = std::move(a), b = std::move(b), op] {
      const Value left = a();
      return (left.scalar.i != 0) == (op == BinaryOp::kOr) ? left : D::chosen(left, b());
    };
  }
  return [a = std::move(a), b = std::move(b), op, dtype = binary.a.dtype().element()] {
    const Value left = a();
    return D::apply(op, dtype, left, b());
  };
}

template <class D>
auto Frame<D>::load_node(const Load& load, int lane) -> Node {
  Node read = [domain = &machine_.domain, at = access(load.buffer, load.indices, lane, load.span)] {
    return domain->read(*at.view->storage, at.address(), at.dtype);
  };
  if (!load.predicate) return read;
  return [read = std::move(read), predicate = node(load.predicate, lane)] {
    const Value condition = predicate();
    return D::chosen(condition, condition.scalar.i != 0 ? read() : Value{});
  };
}

template <class D>
auto Frame<D>::call_node(const Call& call, DType dtype, int lane) -> Node {
  const std::vector<Expr>& args = call.args;
  switch (call.op) {
    case Op::kIfThenElse:
      return [predicate = node(args[0], lane), a = node(args[1], lane), b = node(args[2], lane)] {
        const Value condition = predicate();
        return D::chosen(condition, condition.scalar.i != 0 ? a() : b());
      };
    case Op::kReinterpret: return reinterpret_node(args[0], dtype.element(), lane);
    case Op::kLikely: return node(args[0], lane);
    case Op::kAddressOf: {
      const Load* load = args[0].as<Load>();
      TW_ASSERT(load != nullptr);
      return [at = access(load->buffer, load->indices, 0, load->span)] {
        return Value{as_scalar(at.template address<false>())};
      };
    }
    case Op::kAccessPtr:
      return [data = node(args[1], 0), offset = index(args[2]), bytes = args[0].dtype().bytes()] {
        return Value{Scalar{.i = data().scalar.i + offset() * bytes}};
      };
    case Op::kUndef:
    case Op::kAssume: return [] { return Value{}; };
    case Op::kExtern:
    case Op::kPureExtern:
      if (!machine_.module.functions.contains(call.name)) return extern_node(call, dtype, lane);
      [[fallthrough]];
    case Op::kFunction: return function_node(call);
    case Op::kLlvm:
    case Op::kPureLlvm: return node(expand_llvm_intrinsic(call, dtype), lane);
    case Op::kIntrinsic:
      if (call.name == "tvm_thread_invariant") return node(args[0], lane);
      fail_at(call.span, ErrorKind::kProgram, "the interpreter cannot run the device's `{}`",
              call.name);
    default: break;
  }
  TW_ASSERT(!args.empty() && args.size() <= 3);
  std::vector<Node> nodes(args.size());
  for (size_t k = 0; k < args.size(); ++k) nodes[k] = node(args[k], lane);
  return [nodes = std::move(nodes), op = call.op, type = args[0].dtype().element()] {
    std::array<Value, 3> values{};
    for (size_t k = 0; k < nodes.size(); ++k) values[k] = nodes[k]();
    return D::apply(op, type, std::span(values).first(nodes.size()));
  };
}

template <class D>
auto Frame<D>::reinterpret_node(const Expr& value, DType dtype, int lane) -> Node {
  const DType from = value.dtype().element();
  const int64_t start = lane * dtype.bytes();
  std::vector<Node> parts;
  for (int64_t at = start; at < start + dtype.bytes(); at += from.bytes()) {
    parts.push_back(node(value, static_cast<int>(at / from.bytes())));
  }
  return [parts = std::move(parts), from, dtype, skipped = start % from.bytes()] {
    std::array<std::byte, sizeof(Scalar)> bytes{};
    std::array<Value, sizeof(Scalar)> values{};
    for (size_t k = 0; k < parts.size(); ++k) {
      values[k] = parts[k]();
      write_scalar(&bytes[k * from.bytes()], from, values[k].scalar);
    }
    return D::opaque(read_scalar(&bytes[skipped], dtype), dtype,
                     std::span(values).first(parts.size()));
  };
}

template <class D>
auto Frame<D>::extern_node(const Call& call, DType dtype, int lane) -> Node {
  std::vector<Node> nodes(call.args.size());
  for (size_t k = 0; k < nodes.size(); ++k) nodes[k] = node(call.args[k], lane);
  return [function = CFunction(call, dtype), nodes = std::move(nodes), dtype] {
    SmallArray<Value> values(nodes.size());
    SmallArray<Scalar> scalars(nodes.size());
    for (size_t k = 0; k < nodes.size(); ++k) {
      values[k] = nodes[k]();
      scalars[k] = values[k].scalar;
    }
    return D::opaque(function(scalars), dtype.element(), values);
  };
}

}  // namespace tilewright::machine
