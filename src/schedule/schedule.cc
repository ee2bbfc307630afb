#include "tilewright/schedule/schedule.h"

#include <unordered_map>

#include "tilewright/ir/verify.h"
#include "tilewright/schedule/dataflow.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright {
namespace {

using schedule::refuse;
using schedule::refuse_lookup;
using Names = Parameter::Names;

/// Finds the buffer that `value` is, or names, among a block's regions.
std::optional<int64_t> index_of(const std::vector<BufferRegion>& regions, const Value& value) {
  std::optional<int64_t> found;
  for (size_t i = regions.size(); i-- > 0;) {
    const Buffer& buffer = regions[i].buffer;
    if (value.as<Buffer>() ? *value.as<Buffer>() != buffer
                           : *value.as<std::string>() != buffer->name) {
      continue;
    }
    if (found && regions[*found].buffer != buffer) refuse("two buffers are named {}", buffer);
    found = i;
  }
  return found;
}

Value resolve_buffer(const schedule::BlockAt& block, const Parameter& parameter,
                     const Value& value) {
  const bool is_pair = parameter.role == Parameter::Role::kBuffer;
  if (parameter.names != Names::kWriteBuffer) {
    if (auto index = index_of(block->reads, value)) return is_pair ? read_buffer(*index) : *index;
  }
  if (parameter.names != Names::kReadBuffer) {
    if (auto index = index_of(block->writes, value)) return is_pair ? write_buffer(*index) : *index;
  }
  refuse("{} has no such buffer for `{}`: `{}`", block, parameter.name,
         value.as<Buffer>() ? (*value.as<Buffer>())->name : *value.as<std::string>());
}

/// What the handles and sampled variables of a trace have become in a replay.
class Renaming {
 public:
  void add(const Value& old, const Value& now) {
    if (old.is_none()) return;
    if (const auto* sampled = old.as<Expr>()) {
      if (!now.as<Expr>() || !sampled->as<Variable>()) refuse("a step's result is not a sample");
      samples_[Var::from(*sampled)] = *now.as<Expr>();
    } else {
      handles_[name_of(old)] = now;
    }
  }

  Value operator()(const Value& value) const {
    if (value.as<LoopRV>() || value.as<BlockRV>()) {
      const auto found = handles_.find(name_of(value));
      if (found == handles_.end()) refuse("the trace uses a handle that none of its steps makes");
      return found->second;
    }
    if (const auto* expr = value.as<Expr>()) {
      const auto found = samples_.find(Var::from(*expr));
      return found == samples_.end() ? substitute(*expr, samples_) : found->second;
    }
    if (const auto* map = value.as<IndexMap>(); map && !samples_.empty()) {
      return IndexMap{map->inputs, schedule::substitute_all(map->outputs, samples_),
                      map->given_inverse};
    }
    if (const auto* dict = value.as<Value::Dict>()) {
      Value::Dict entries;
      for (const auto& [key, item] : *dict) entries.emplace(key, (*this)(item));
      return entries;
    }
    const auto* list = value.as<Value::List>();
    return list ? Value((*this)(*list)) : value;
  }

  Value::List operator()(const Value::List& values) const {
    Value::List result;
    result.reserve(values.size() + 1);
    for (const Value& value : values) result.push_back((*this)(value));
    return result;
  }

 private:
  static Id name_of(const Value& handle) {
    if (const auto* loop = handle.as<LoopRV>()) return loop->name;
    if (!handle.as<BlockRV>()) refuse("a step's result is not a handle");
    return handle.as<BlockRV>()->name;
  }

  std::unordered_map<Id, Value> handles_;
  VarMap samples_;
};

}  // namespace

Schedule::Schedule(const PrimFunc& func, uint64_t seed)
    : Schedule(Module{{{"main", func}}}, seed) {}

const PrimFunc& Schedule::func() const {
  if (state_.working_on.empty()) {
    fail(ErrorKind::kSchedule, "the module has several functions: choose one with `work_on`");
  }
  return mod().functions.at(state_.working_on);
}

void Schedule::work_on(const std::string& name) {
  if (!mod().functions.contains(name)) {
    fail(ErrorKind::kArgument, "work_on: the module has no function named `{}`", name);
  }
  state_.working_on = name;
}

int64_t Schedule::get(const ExprRV& value) const {
  const std::optional<int64_t> result = as_int(state_.evaluate(value));
  if (!result) refuse_lookup("{} is not made of this schedule's samples", value);
  return *result;
}

std::vector<const Stmt*> Schedule::path(const Value& handle) const {
  if (const auto* loop = handle.as<LoopRV>()) return locate(state_, *loop).path;
  if (!handle.as<BlockRV>()) refuse("expected a block or a loop");
  return locate(state_, *handle.as<BlockRV>()).path;
}

std::vector<Dependence> Schedule::dependences(const BlockRV& scope) const {
  using enum Dependence::Kind;
  const schedule::Dataflow flow(locate(state_, scope));
  std::vector<Dependence> found;
  for (const schedule::Stage& later : flow.stages()) {
    for (const schedule::Stage& earlier : flow.stages()) {
      if (&earlier >= &later || !earlier.block() || !later.block()) continue;
      const auto add = [&](bool holds, Dependence::Kind kind) {
        if (holds) found.push_back({earlier.block()->id, later.block()->id, kind});
      };
      for (const Buffer& buffer : later.touches.reads)
        add(earlier.touches.writes_to(buffer), kReadAfterWrite);
      for (const Buffer& buffer : later.touches.writes) {
        add(earlier.touches.writes_to(buffer), kWriteAfterWrite);
        add(earlier.touches.reads_from(buffer) && !earlier.touches.writes_to(buffer),
            kWriteAfterRead);
      }
    }
  }
  return found;
}

const Primitive& Schedule::primitive_named(std::string_view name) {
  const Primitive* primitive = find_primitive(name);
  if (!primitive) fail(ErrorKind::kArgument, "there is no primitive named `{}`", name);
  return *primitive;
}

void Schedule::resolve_names(const Primitive& primitive, std::vector<Value>& arguments) {
  const BlockRV* block = nullptr;
  const auto resolve_block = [&](const Value& value) {
    return value.as<std::string>() ? apply_or_throw(primitive_named("get_sblock"), {value}) : value;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = primitive.parameters[i];
    Value& value = arguments[i];
    if (value.is_none() && parameter.fallback) value = *parameter.fallback;
    if (parameter.names == Names::kBlocks) {
      if (const auto* list = value.as<Value::List>()) {
        Value::List blocks;
        for (const Value& item : *list) blocks.push_back(resolve_block(item));
        value = std::move(blocks);
      } else {
        value = resolve_block(value);
        if (!block) block = value.as<BlockRV>();
      }
    } else if (parameter.names == Names::kFunction) {
      if (!value.is_none()) continue;
      if (state_.working_on.empty())
        refuse_lookup(
            "the schedule does not know which function to be working on: give `func_name` or call "
            "`work_on`");
      value = state_.working_on;
    } else if (parameter.names != Names::kNothing || parameter.role == Parameter::Role::kBuffer) {
      if (block && (value.as<std::string>() || value.as<Buffer>())) {
        value = resolve_buffer(locate(state_, *block), parameter, value);
      }
    }
  }
}

Value Schedule::apply_or_throw(const Primitive& primitive, std::vector<Value> arguments) {
  const size_t steps = trace_.steps.size();
  const uint64_t seed = state_.seed;
  try {
    const std::vector<Parameter>& parameters = primitive.parameters;
    if (arguments.size() > parameters.size())
      refuse("takes {} arguments at most", parameters.size());
    for (size_t i = arguments.size(); i < parameters.size(); ++i) {
      if (!parameters[i].fallback) refuse("`{}` is missing", parameters[i].name);
      arguments.push_back(*parameters[i].fallback);
    }
    resolve_names(primitive, arguments);
    state_.step = trace_.steps.size();
    state_.primitive = primitive.name;
    state_.decision = {};
    Value result = primitive.apply(state_, arguments);

    if (verifies_ && !primitive.is_pure) verify(mod());

    if (primitive.is_sampler()) arguments.pop_back();
    InstructionFields instruction{&primitive, std::move(arguments), {}};
    if (primitive.returns_list) {
      instruction.outputs = *result.as<Value::List>();
    } else if (!result.is_none()) {
      instruction.outputs.push_back(result);
    }
    trace_.steps.push_back({Instruction(std::move(instruction)), std::move(state_.decision)});
    return result;
  } catch (Refusal& refusal) {
    trace_.steps.resize(steps);
    state_.seed = seed;
    refusal.set_primitive(primitive.name);
    throw;
  }
}

Result<Value> Schedule::apply(const Primitive& primitive, std::vector<Value> arguments) {
  try {
    return apply_or_throw(primitive, std::move(arguments));
  } catch (Refusal& refusal) {
    return std::move(refusal);
  }
}

size_t Schedule::index_count(const Primitive& primitive, std::vector<Value> arguments) const {
  if (const auto* earlier = arguments.empty() ? nullptr : arguments.back().as<IndexMap>()) {
    return earlier->outputs.size();
  }
  Schedule(*this).resolve_names(primitive, arguments);
  if (arguments.empty() || !arguments[0].as<BlockRV>()) refuse("`block` must be a block");
  const schedule::BlockAt block = locate(state_, *arguments[0].as<BlockRV>());
  const auto* pair = arguments.back().as<Value::List>();
  if (!pair || pair->size() != 2 || !pair->at(0).as<std::string>() || !pair->at(1).as<int64_t>())
    return block->iters.size();
  return region_at(block, {*pair->at(0).as<std::string>() == "write", *pair->at(1).as<int64_t>()})
      .ranges.size();
}

Result<> Schedule::attempt(FunctionRef<void()> steps) {
  schedule::State saved = state_;
  const size_t count = trace_.steps.size();
  try {
    steps();
    return {};
  } catch (Refusal& refusal) {
    // The random stream moves on, so that another attempt draws other values.
    saved.seed = state_.seed;
    state_ = std::move(saved);
    trace_.steps.resize(count);
    return std::move(refusal);
  }
}

Result<> Schedule::replay(const Trace& trace) {
  return replay(trace, [](const Step& step) { return step.decision; });
}

Result<> Schedule::replay(const Trace& trace, FunctionRef<Value(const Step&)> decide) {
  if (&trace == &trace_) return replay(Trace(trace), decide);
  return attempt([&] {
    Renaming renaming;
    for (const Step& step : trace.steps) {
      const InstructionFields& old = *step.instruction;
      std::vector<Value> arguments = renaming(old.arguments);
      Value decision = decide(step);
      if (old.primitive->is_sampler()) arguments.push_back(std::move(decision));
      apply_or_throw(*old.primitive, std::move(arguments));
      const std::vector<Value>& outputs = trace_.steps.back().instruction->outputs;
      if (outputs.size() != old.outputs.size()) {
        refuse("`{}` gave {} results, where the trace has {}", old.primitive->name, outputs.size(),
               old.outputs.size());
      }
      for (size_t i = 0; i < outputs.size(); ++i) renaming.add(old.outputs[i], outputs[i]);
    }
  });
}

}  // namespace tilewright
