// The interpreter's translation of statements, buffers and functions.
#pragma once

#include <algorithm>
#include <utility>

#include "tilewright/ir/machine/expressions.h"
#include "tilewright/ir/visit.h"
#include "tilewright/runtime/memory.h"

namespace tilewright::machine {

inline constexpr size_t kMaxCallDepth = 256;

// ---------------------------------------------------------------------------------------- Buffers

template <class D>
std::function<void()> Frame<D>::placement(const Buffer& buffer) {
  std::vector<Index> shape;
  std::vector<Index> strides;
  for (const Expr& extent : buffer->shape) shape.push_back(index(extent));
  for (const Expr& stride : buffer->strides) strides.push_back(index(stride));
  return [buffer, shape = std::move(shape), strides = std::move(strides), placed = &view(buffer),
          offset = index(buffer->elem_offset), data = slot(buffer->data)] {
    const int64_t bytes = buffer->dtype.bytes();
    int64_t compact = bytes;
    for (size_t axis = shape.size(); axis-- > 0;) {
      const int64_t extent = std::max<int64_t>(shape[axis](), 0);
      placed->axes[axis] = {extent, strides.empty() ? compact : strides[axis]() * bytes};
      if (__builtin_mul_overflow(compact, extent, &compact)) {
        fail(ErrorKind::kRuntime, "`{}` is too large", std::string(buffer->name));
      }
    }
    placed->first = as_address({.i = data->scalar.i + offset() * bytes});
  };
}

template <class D>
runtime::AddressRange Frame<D>::range_of(const Buffer& buffer) {
  const View<D>& placed = view(buffer);
  const auto first = reinterpret_cast<uintptr_t>(placed.first);
  runtime::AddressRange range{first, first + buffer->dtype.bytes()};
  for (const auto& [extent, stride] : placed.axes) {
    if (extent == 0) return {first, first};
    (stride < 0 ? range.begin : range.end) += (extent - 1) * stride;
  }
  return range;
}

template <class D>
struct Frame<D>::Allocation {
  Storage<D> storage;
  std::shared_ptr<std::byte> bytes;
  int64_t capacity = -1;
};

template <class D>
Action Frame<D>::allocation(const Buffer& buffer, Action body) {
  return [this, buffer, body = std::move(body), place = placement(buffer),
          data = slot(buffer->data), placed = &view(buffer), own = std::make_shared<Allocation>()] {
    // Placed at address 0, the buffer ends at its size.
    *data = {};
    place();
    const auto size = static_cast<int64_t>(range_of(buffer).end);
    if (size > own->capacity || size < 0) {
      own->bytes = runtime::allocate(size);
      own->capacity = size;
    }
    std::memset(own->bytes.get(), poison_byte(buffer->dtype), size);
    data->scalar = as_scalar(own->bytes.get());
    place();
    const auto begin = static_cast<uintptr_t>(data->scalar.i);
    own->storage.range = {begin, begin + size};
    own->storage.memory.reset(buffer->dtype.element(), size);
    placed->storage = machine_.live.emplace_back(&own->storage);
    const Flow flow = body();
    machine_.live.pop_back();
    return flow;
  };
}

/// Places a view, and finds the storage that it is a view of.
template <class D>
std::function<void()> Frame<D>::declaration(const Buffer& buffer) {
  return [this, place = placement(buffer), placed = &view(buffer), data = slot(buffer->data)] {
    place();
    placed->storage = &machine_.unknown;
    // Later matches win: one that holds `data` is surer than one that it is just past the end of.
    const auto look = [&](uintptr_t address, uintptr_t slack) {
      for (Storage<D>* storage : machine_.live) {
        const auto& [begin, end] = storage->range;
        if (address >= begin && address < end + slack) placed->storage = storage;
      }
    };
    look(data->scalar.i, 1);
    look(reinterpret_cast<uintptr_t>(placed->first), 0);
    look(data->scalar.i, 0);
  };
}

template <class D>
std::function<void()> Frame<D>::matching(const MatchBuffer& match, const Span& span,
                                         std::vector<Var>& defined) {
  // A part of the layout is a variable that the match defines, or else a value that must agree.
  struct Part {
    Value* variable = nullptr;
    Index value;
  };
  const auto part_of = [&](const Expr& expr) -> Part {
    const Var var = Var::from(expr.as<Cast>() ? expr.as<Cast>()->value : expr);
    if (!var || slots_.contains(var)) return {nullptr, index(expr)};
    return {slot(defined.emplace_back(var))};
  };
  const Buffer& buffer = match.buffer;
  const Buffer& source = match.source.buffer;
  std::vector<std::pair<Index, Index>> ranges;
  std::vector<Part> shape;
  std::vector<Part> strides;
  for (const auto& [min, extent] : match.source.ranges)
    ranges.emplace_back(index(min), index(extent));
  for (const Expr& extent : buffer->shape) shape.push_back(part_of(extent));
  for (const Expr& stride : buffer->strides) strides.push_back(part_of(stride));
  TW_ASSERT(ranges.size() == source->shape.size() && ranges.size() >= shape.size());

  return [=, offset = part_of(buffer->elem_offset), from = &view(source), to = &view(buffer),
          source_data = slot(source->data), data = slot(buffer->data)] {
    const auto settle = [&](const Part& part, int64_t value, std::string_view what) {
      if (part.variable) {
        part.variable->scalar.i = value;
      } else if (part.value() != value) {
        fail_at(span, ErrorKind::kProgram, "`{}` declares {} of {}, but its region of `{}` has {}",
                std::string(buffer->name), what, part.value(), std::string(source->name), value);
      }
    };
    const int64_t bytes = buffer->dtype.bytes();
    const size_t dropped = ranges.size() - shape.size();
    to->storage = from->storage;
    to->first = from->first;
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      const int64_t stride = from->axes[axis].stride;
      to->first += ranges[axis].first() * stride;
      if (axis < dropped) continue;
      const int64_t extent = ranges[axis].second();
      to->axes[axis - dropped] = {std::max<int64_t>(extent, 0), stride};
      settle(shape[axis - dropped], extent, "an extent");
      if (!strides.empty() && (extent > 1 || strides[axis - dropped].variable)) {
        settle(strides[axis - dropped], stride / bytes, "a stride");
      }
    }
    if (offset.variable) {
      offset.variable->scalar.i = (to->first - as_address(source_data->scalar)) / bytes;
      *data = *source_data;
    } else if (data != source_data) {
      data->scalar = as_scalar(to->first - offset.value() * bytes);
    }
  };
}

// -------------------------------------------------------------------------------------- Functions

template <class D>
void Frame<D>::enter(const PrimFunc& func, const runtime::Slot* slots) {
  for (const auto& [var, buffer] : func->params) {
    Scalar scalar{};
    std::memcpy(&scalar, slots++, sizeof(scalar));
    *slot(var) = D::of(scalar, var.dtype());
    if (buffer) *slot(buffer->data) = {scalar};
  }
  for (const Var& symbol : symbols_of(func)) slot(symbol)->scalar.i = slots++->integer;
  for (const auto& [var, buffer] : func->params) {
    if (!buffer) continue;
    placement(buffer)();
    Storage<D>& storage = arguments_.emplace_back();
    storage.range = range_of(buffer);
    storage.memory.reset(buffer->dtype.element(), storage.range.end - storage.range.begin);
    view(buffer).storage = machine_.live.emplace_back(&storage);
  }
}

/// Runs a function that another has called, once its parameters' slots are filled.
template <class D>
Action Frame<D>::function_action(const PrimFunc& func) {
  std::vector<std::function<void()>> steps;
  for (const Param& param : func->params) slot(param.var);
  for (const auto& [var, buffer] : func->params) {
    if (!buffer) continue;
    steps.push_back(assignment(buffer->data, var));
    steps.push_back(declaration(buffer));
  }
  return [steps = std::move(steps), body = action(func->body)] {
    for (const auto& step : steps) step();
    return body();
  };
}

template <class D>
auto Frame<D>::function_node(const Call& call) -> Node {
  const auto found = machine_.module.functions.find(call.name);
  if (found == machine_.module.functions.end() ||
      found->second->params.size() != call.args.size() || found->second->result.is_vector()) {
    fail_at(
        call.span, ErrorKind::kProgram,
        "the module has no function `{}` that takes {} arguments and returns a scalar or nothing",
        call.name, call.args.size());
  }
  const PrimFunc& func = found->second;
  std::vector<Node> nodes;
  for (size_t k = 0; k < call.args.size(); ++k) {
    for (Node& lane : lanes_of(cast(func->params[k].var.dtype(), call.args[k]))) {
      nodes.push_back(std::move(lane));
    }
  }
  return [this, func, nodes = std::move(nodes), callee = &machine_.callees[call.name],
          span = call.span] {
    SmallArray<Value> values(nodes.size());
    for (size_t k = 0; k < nodes.size(); ++k) values[k] = nodes[k]();
    if (callee->depth == kMaxCallDepth) {
      fail_at(span, ErrorKind::kRuntime, "calls nest more than {} deep", kMaxCallDepth);
    }
    if (callee->depth == callee->frames.size()) {
      auto frame = std::make_unique<Frame>(machine_);
      Action run = frame->function_action(func);
      callee->frames.emplace_back(std::move(frame), std::move(run));
    }
    const auto& [frame, run] = callee->frames[callee->depth++];
    const Value* value = values.data();
    for (const Param& param : func->params) {
      std::copy_n(value, param.var.dtype().lanes, frame->slot(param.var));
      value += param.var.dtype().lanes;
    }
    machine_.tick();
    run();
    --callee->depth;
    return std::exchange(machine_.result, {});
  };
}

// ------------------------------------------------------------------------------------- Statements

template <class D>
Action Frame<D>::store_action(const Store& store) {
  D* domain = &machine_.domain;
  if (!store.value.dtype().is_vector() && !store.predicate) {
    return [domain, value = node(store.value, 0),
            at = access(store.buffer, store.indices, 0, store.span)] {
      const Value stored = value();
      domain->write(*at.view->storage, at.address(), at.dtype, stored);
      return Flow::kNext;
    };
  }
  struct Lane {
    Node predicate;
    Node value;
    Access at;
    Value stored{};
    std::byte* address = nullptr;
  };
  std::vector<Lane> lanes;
  lanes.reserve(store.value.dtype().lanes);
  for (int lane = 0; lane < store.value.dtype().lanes; ++lane) {
    lanes.push_back({store.predicate ? node(store.predicate, lane) : Node(),
                     node(store.value, lane),
                     access(store.buffer, store.indices, lane, store.span)});
  }
  // Every lane is evaluated before any is written.
  return [domain, lanes = std::move(lanes)]() mutable {
    for (Lane& lane : lanes) {
      lane.stored = lane.value();
      const bool is_active = !lane.predicate || domain->decide(lane.predicate()) != 0;
      lane.address = is_active ? lane.at.address() : nullptr;
    }
    for (const Lane& lane : lanes) {
      if (lane.address)
        domain->write(*lane.at.view->storage, lane.address, lane.at.dtype, lane.stored);
    }
    return Flow::kNext;
  };
}

template <class D>
Action Frame<D>::loop_action(const For& loop) {
  return [this, min = index(loop.min), extent = index(loop.extent),
          step = index(loop.step ? loop.step : integer(1)), variable = slot(loop.var),
          body = action(loop.body), is_thread = loop.kind == LoopKind::kThreadBinding,
          span = loop.span] {
    const int64_t first = min();
    const int64_t count = extent();
    const int64_t stride = step();
    if (stride <= 0)
      fail_at(span, ErrorKind::kProgram, "a loop's step is {}, not positive", stride);
    for (int64_t i = 0; i < count; i += stride) {
      machine_.tick();
      variable->scalar.i = first + i;
      const Flow flow = body();
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kReturn || (flow == Flow::kThreadReturn && !is_thread)) return flow;
    }
    return Flow::kNext;
  };
}

template <class D>
Action Frame<D>::block_action(const Block& block) {
  std::vector<std::pair<Value*, Index>> bindings;
  std::vector<std::pair<const Value*, Index>> reductions;
  for (const IterVar& iter : block.iters)
    bindings.emplace_back(slot(iter.var), index(iter.binding));
  for (const IterVar& iter : block.iters) {
    if (iter.kind == IterKind::kReduce)
      reductions.emplace_back(slot(iter.var), index(iter.domain.min));
  }
  std::vector<Var> defined;
  std::vector<std::function<void()>> matches;
  matches.reserve(block.matches.size());
  for (const MatchBuffer& match : block.matches)
    matches.push_back(matching(match, block.span, defined));

  Action inner = action(block.body);
  if (block.init || !matches.empty()) {
    inner = [matches = std::move(matches), reductions = std::move(reductions),
             init = action(block.init), body = std::move(inner)] {
      for (const auto& match : matches) match();
      for (const auto& [axis, min] : reductions) {
        if (axis->scalar.i != min()) return body();
      }
      const Flow flow = init();
      return flow == Flow::kNext ? body() : flow;
    };
  }
  for (const Buffer& buffer : block.allocations) inner = allocation(buffer, std::move(inner));
  for (const Var& var : defined) slots_.erase(var);

  return [predicate = index(block.predicate ? block.predicate : boolean(true)),
          bindings = std::move(bindings), inner = std::move(inner)] {
    if (predicate() == 0) return Flow::kNext;
    for (const auto& [axis, binding] : bindings) axis->scalar.i = binding();
    return inner();
  };
}

template <class D>
Action Frame<D>::action(const Stmt& stmt) {
  if (!stmt) return [] { return Flow::kNext; };
  D* domain = &machine_.domain;
  const auto after = [this](std::function<void()> step, const Stmt& body) -> Action {
    return [step = std::move(step), rest = action(body)] {
      step();
      return rest();
    };
  };
  return stmt.match(
      [&](const Store& store) { return store_action(store); },
      [&](const Seq& sequence) -> Action {
        std::vector<Action> steps;
        steps.reserve(sequence.stmts.size());
        for (const Stmt& step : sequence.stmts) steps.push_back(action(step));
        return [steps = std::move(steps)] {
          for (const Action& step : steps) {
            if (const Flow flow = step(); flow != Flow::kNext) return flow;
          }
          return Flow::kNext;
        };
      },
      [&](const For& loop) { return loop_action(loop); },
      [&](const If& branch) -> Action {
        return
            [domain, condition = node(branch.condition, 0), a = action(branch.then_case),
             b = action(branch.else_case)] { return domain->decide(condition()) != 0 ? a() : b(); };
      },
      [&](const While& loop) -> Action {
        return [this, condition = node(loop.condition, 0), body = action(loop.body)] {
          while (machine_.domain.decide(condition()) != 0) {
            machine_.tick();
            const Flow flow = body();
            if (flow == Flow::kBreak) break;
            if (flow == Flow::kReturn || flow == Flow::kThreadReturn) return flow;
          }
          return Flow::kNext;
        };
      },
      [&](const Let& let) { return after(assignment(let.var, let.value), let.body); },
      [&](const Allocate& allocate) { return allocation(allocate.buffer, action(allocate.body)); },
      [&](const Declare& declare) { return after(declaration(declare.buffer), declare.body); },
      [&](const Evaluate& evaluate) -> Action {
        return [nodes = lanes_of(evaluate.value)] {
          for (const Node& lane : nodes) lane();
          return Flow::kNext;
        };
      },
      [&](const Assert& assertion) -> Action {
        return [condition = node(assertion.condition, 0), assertion] {
          if (condition().scalar.i != 0) return Flow::kNext;
          fail_at(assertion.span, ErrorKind::kRuntime, "{}", assertion.message);
        };
      },
      [&](const Attr& attr) { return action(attr.body); },
      [&](const Jump& jump) -> Action {
        const Flow flow = jump.kind == JumpKind::kReturn     ? Flow::kReturn
                          : jump.kind == JumpKind::kBreak    ? Flow::kBreak
                          : jump.kind == JumpKind::kContinue ? Flow::kContinue
                                                             : Flow::kThreadReturn;
        if (!jump.value) return [flow] { return flow; };
        return [this, flow, value = node(jump.value, 0)] {
          machine_.result = value();
          return flow;
        };
      },
      [&](const Block& block) { return block_action(block); });
}

}  // namespace tilewright::machine
