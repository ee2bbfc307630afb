#include "tilewright/ir/estimate.h"

#include <cstdlib>
#include <numeric>
#include <unordered_set>

#include "tilewright/ir/interface.h"
#include "tilewright/ir/machine/rounding.h"
#include "tilewright/ir/machine/stages.h"
#include "tilewright/ir/machine/statements.h"

namespace tilewright {
namespace {

using machine::Rounded;

/// Zeros whose pages cost nothing until they are touched.
template <class T>
std::shared_ptr<T> sparse_zeros(int64_t count) {
  void* memory = std::calloc(std::max<int64_t>(count, 1), sizeof(T));
  if (!memory) fail(ErrorKind::kRuntime, "out of memory for the reference evaluation");
  return {static_cast<T*>(memory), std::free};
}

/// Keeps a `Rounded` beside each element that is written, and has elements produced when they are
/// first touched.
struct Tracking : machine::RoundedArithmetic {
  struct Cell {
    Rounded value;
    uint32_t settled = 0;  // The stages before this one have done all they will do to it.
    bool is_written = false;
  };

  struct Memory {
    void reset(DType element, int64_t bytes) {
      shift = std::countr_zero<uint64_t>(element.bytes());
      dtype = element;
      count = bytes >> shift;
      cells = nullptr;
    }

    DType dtype;
    int shift = 0;
    int64_t count = 0;
    std::shared_ptr<Cell> cells;  // Made on the first write.
    /// Runs what the stages before `stage` do to the element at an address.
    std::function<void(const std::byte*)> produce;
    bool is_read_unwritten = false;
  };
  using Storage = machine::Storage<Tracking>;

  /// Null for memory that is unknown, or is seen as another type.
  Cell* settle(Storage& storage, const std::byte* address, DType dtype, bool will_write) const {
    Memory& memory = storage.memory;
    if (dtype != memory.dtype || !(memory.cells || memory.produce || will_write)) return nullptr;
    if (!memory.cells) memory.cells = sparse_zeros<Cell>(memory.count);
    Cell* cell = memory.cells.get() +
                 ((reinterpret_cast<uintptr_t>(address) - storage.range.begin) >> memory.shift);
    if (cell->settled < stage && memory.produce) {
      memory.produce(address);
      cell->settled = stage;
    }
    return cell;
  }

  Value read(Storage& storage, const std::byte* address, DType dtype) const {
    const Cell* cell = settle(storage, address, dtype, false);
    const Scalar scalar = read_scalar(address, dtype);
    if (cell && cell->is_written) {
      const bool is_nan = dtype.is_float() && std::isnan(scalar.f);
      if (is_nan || cell->value.scalar.i == scalar.i) return cell->value;
    }
    storage.memory.is_read_unwritten = true;
    return opaque(scalar, dtype, {});
  }

  void write(Storage& storage, std::byte* address, DType dtype, const Value& value) const {
    if (Cell* cell = settle(storage, address, dtype, true)) *cell = {value, cell->settled, true};
    write_scalar(address, dtype, value.scalar);
  }

  int64_t decide(const Value& value) {
    if (value.variance != 0) ++close_calls;
    return value.scalar.i;
  }

  uint32_t stage = 0;  // The one that is running.
  int64_t close_calls = 0;
};

Estimate estimate_of(const Rounded& value, DType dtype) {
  return {value.scalar, value.exact, value.tolerance(dtype)};
}

}  // namespace

bool Estimate::admits(Scalar value, DType dtype) const {
  if (std::isinf(tolerance)) return true;
  if (!dtype.is_float()) return value.i == computed.i;
  if (std::isnan(exact)) return std::isnan(value.f);
  return value.f == exact || std::abs(value.f - exact) <= tolerance;
}

struct Estimator::State {
  struct Stage {
    machine::Action slice;
    std::vector<Rounded*> pins;
    std::vector<int64_t> radices;  // Of the pins, in the keys of `done`.
    std::unordered_set<int64_t> done;
  };

  State(Module program, const std::string& entry, const Poll& poll)
      : module(std::move(program)),
        func(module.functions.at(entry)),
        plan(machine::stages_of(func)),
        machine(module, poll),
        frame(machine) {}

  void allocate(const Buffer& buffer) {
    const std::function<void()> place = frame.placement(buffer);
    place();
    const auto size = static_cast<int64_t>(frame.range_of(buffer).end);
    frame.slot(buffer->data)->scalar =
        machine::as_scalar(temporaries.emplace_back(sparse_zeros<std::byte>(size)).get());
    place();
    Tracking::Storage& storage = storages.emplace_back();
    storage.range = frame.range_of(buffer);
    storage.memory.reset(buffer->dtype.element(), size);
    frame.view(buffer).storage = &storage;
  }

  void add_stage(const machine::Stage& planned) {
    const auto position = static_cast<uint32_t>(stages.size());
    Stage& stage = stages.emplace_back(Stage{frame.action(planned.slice)});
    for (const Var& pin : planned.pins) stage.pins.push_back(frame.slot(pin));
    stage.radices.resize(stage.pins.size(), 1);
    for (const auto& [buffer, axes] : planned.writes) {
      const machine::View<Tracking>& view = frame.view(buffer);
      for (size_t k = 0; k < axes.size(); ++k) {
        stage.radices[k] = std::max(stage.radices[k], view.axes[axes[k]].extent);
      }
      std::vector<size_t> order(view.axes.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, std::greater(), [&](size_t axis) { return view.axes[axis].stride; });
      auto& produce = view.storage->memory.produce;
      produce = [this, position, &view, &pinned = axes, order,
                 earlier = produce](const std::byte* at) {
        if (earlier) earlier(at);
        if (position >= machine.domain.stage) return;
        SmallArray<int64_t> indices(order.size());
        int64_t rest = at - view.first;
        for (const size_t axis : order) {
          const auto [extent, stride] = view.axes[axis];
          indices[axis] = extent > 1 && stride > 0 ? std::min(rest / stride, extent - 1) : 0;
          rest -= indices[axis] * stride;
        }
        run_slice(position, pinned, indices);
      };
    }
  }

  void run_slice(uint32_t position, std::span<const size_t> axes,
                 std::span<const int64_t> indices) {
    Stage& stage = stages[position];
    int64_t key = 0;
    for (size_t k = 0; k < axes.size(); ++k) key = key * stage.radices[k] + indices[axes[k]];
    if (!stage.done.insert(key).second) return;
    for (size_t k = 0; k < axes.size(); ++k) stage.pins[k]->scalar.i = indices[axes[k]];
    const uint32_t asker = std::exchange(machine.domain.stage, position);
    stage.slice();
    machine.domain.stage = asker;
  }

  Tracking::Storage& storage_of(size_t parameter) {
    return *frame.view(func->params.at(parameter).buffer).storage;
  }

  Module module;
  PrimFunc func;
  machine::Stages plan;
  machine::Machine<Tracking> machine;
  machine::Frame<Tracking> frame;
  std::vector<std::shared_ptr<std::byte>> temporaries;
  std::deque<Tracking::Storage> storages;
  std::vector<Stage> stages;
};

Estimator::Estimator(const Module& module, const std::string& entry,
                     std::span<const runtime::Argument> arguments, const Poll& poll)
    : state_(std::make_unique<State>(module, entry, poll)) {
  const runtime::Signature signature = signature_of(state_->func);
  std::vector<runtime::Slot> slots(signature.slot_count());
  runtime::bind_arguments(signature, arguments, slots.data());
  state_->frame.enter(state_->func, slots.data());
  for (const Buffer& buffer : state_->plan.temporaries) state_->allocate(buffer);
  for (const machine::Stage& stage : state_->plan.stages) state_->add_stage(stage);
  state_->machine.domain.stage = state_->stages.size();
}

Estimator::~Estimator() = default;

Estimate Estimator::element(size_t parameter, int64_t position) {
  Tracking::Storage& storage = state_->storage_of(parameter);
  Tracking& domain = state_->machine.domain;
  const DType dtype = storage.memory.dtype;
  TW_ASSERT(position >= 0 && position < storage.memory.count);
  const auto* address =
      reinterpret_cast<std::byte*>(storage.range.begin) + position * dtype.bytes();
  const Tracking::Cell* cell = domain.settle(storage, address, dtype, false);
  if (cell && cell->is_written && !state_->plan.uses_addresses)
    return estimate_of(cell->value, dtype);
  // A store under another type, or through a pointer, leaves no mark on the cell.
  if (!state_->plan.is_cut) return estimate_of(domain.read(storage, address, dtype), dtype);
  return {.is_written = false};
}

Estimate Estimator::result() {
  // Only a function that is run whole can return a value.
  if (!state_->plan.is_cut) state_->run_slice(0, {}, {});
  return estimate_of(state_->machine.result, state_->func->result);
}

bool Estimator::reads_initial_value(size_t parameter) const {
  return state_->plan.uses_addresses || state_->storage_of(parameter).memory.is_read_unwritten;
}

int64_t Estimator::steps() const { return static_cast<int64_t>(state_->machine.steps); }
int64_t Estimator::close_calls() const { return state_->machine.domain.close_calls; }

}  // namespace tilewright
