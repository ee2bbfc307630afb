#include "tilewright/runtime/executable.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "tilewright/runtime/cuda/call.h"
#include "tilewright/runtime/loader.h"
#include "tilewright/runtime/memory.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/small_array.h"

namespace tilewright::runtime {

template <class Wire>
void transfer(Wire& wire, Formula::Step& step) {
  auto& [op, value] = step;
  wire(op, value);
}
template <class Wire>
void transfer(Wire& wire, Formula& formula) {
  auto& [steps] = formula;
  wire(steps);
}
template <class Wire>
void transfer(Wire& wire, Symbol& symbol) {
  auto& [name, limit] = symbol;
  wire(name, limit);
}
template <class Wire>
void transfer(Wire& wire, Parameter& parameter) {
  auto& [name, dtype, is_array, is_written, is_constant, symbol, shape, strides, offset,
         is_overwritten] = parameter;
  wire(name, dtype, is_array, is_written, is_constant, symbol, shape, strides, offset,
       is_overwritten);
}
template <class Wire>
void transfer(Wire& wire, Signature& signature) {
  auto& [name, parameters, symbols, result] = signature;
  wire(name, parameters, symbols, result);
}
template <class Wire>
void transfer(Wire& wire, DeviceKernel& kernel) {
  auto& [name, parameters, starts_early] = kernel;
  wire(name, parameters, starts_early);
}
template <class Wire>
void transfer(Wire& wire, DeviceCode& code) {
  auto& [arch, source, kernels, binary, ptx, log, compiler] = code;
  wire(arch, source, kernels, binary, ptx, log, compiler);
}
template <class Wire>
void transfer(Wire& wire, Image& image) {
  auto& [signature, object, messages, prepared_bytes, device, flops] = image;
  wire(signature, object, messages, prepared_bytes, device, flops);
}

std::string Image::serialize() const { return encode(*this); }
Image Image::deserialize(std::string_view bytes) { return decode<Image>(bytes); }

struct Executable::State {
  /// What is kept in the memory of the host, or of one device.
  struct Resident {
    cuda::Device* device = nullptr;
    std::unique_ptr<cuda::Program> program;
    std::vector<Array> constants;
    std::vector<std::shared_ptr<std::byte>> prepared;
  };

  explicit State(Image from) : image(std::move(from)) {}

  Entry entry(const char* name) const {
    void* address = code->find(name);
    if (!address) fail(ErrorKind::kRuntime, "the compiled code does not define `{}`", name);
    return reinterpret_cast<Entry>(address);
  }

  size_t result_slot() const { return image.signature.slot_count() + image.prepared_bytes.size(); }

  NamedArrays named_constants() const {
    NamedArrays named;
    for (auto constant = constants.begin();
         const Parameter& parameter : image.signature.parameters) {
      if (parameter.is_constant) named[parameter.name] = *constant++;
    }
    return named;
  }

  /// Fills the slots that follow from the symbols' and from where the call runs. The one after the
  /// result's is the runtime's own.
  void place(const Resident& resident, Slot* slots) const {
    const std::vector<Parameter>& parameters = image.signature.parameters;
    for (size_t i = 0, taken = 0; taken < resident.constants.size(); ++i) {
      if (!parameters[i].is_constant) continue;
      const int64_t offset = parameters[i].offset.evaluate(slots + parameters.size());
      slots[i].pointer = resident.constants[taken++].data() - offset * parameters[i].dtype.bytes();
    }
    Slot* slot = slots + image.signature.slot_count();
    for (const std::shared_ptr<std::byte>& buffer : resident.prepared)
      (slot++)->pointer = buffer.get();
    slot[0].integer = 0;
    slot[1].pointer = const_cast<Resident*>(&resident);
  }

  bool suits(const Slot* slots) const {
    if (is_narrow || !image.is_for_device()) return true;
    uintptr_t addresses = 0;
    for (const Parameter& parameter : image.signature.parameters) {
      if (parameter.is_array || parameter.dtype.is_handle()) addresses |= slots->integer;
      ++slots;
    }
    return addresses % kDeviceAlignment == 0;
  }

  void invoke(Entry function, Slot* slots, Stream stream, const Services* threads = nullptr) const {
    const auto& resident = *static_cast<const Resident*>(slots[result_slot() + 1].pointer);
    const ScratchScope scratch;
    Status status = 0;
    if (resident.device) {
      const cuda::Call call(*resident.device, *resident.program, image.device, stream);
      status = function(slots, &call);
      if (status == kDeviceError) call.rethrow();
    } else {
      status = function(slots, threads ? threads : services());
    }
    if (status == 0) return;
    if (status == kOutOfMemory) {
      fail(ErrorKind::kRuntime, "{}: out of memory for a temporary buffer", image.signature.name);
    }
    TW_ASSERT(status > 0 && std::cmp_less_equal(status, image.messages.size()));
    fail(ErrorKind::kRuntime, "{}", image.messages[status - 1]);
  }

  Resident settle(DLDevice where) const {
    Resident resident;
    if (image.is_for_device()) {
      resident.device = &cuda::device(where.device_id);
      resident.program = resident.device->load(image.device);
    }
    for (const Array& constant : constants) resident.constants.push_back(constant.on(where));
    for (const int64_t bytes : image.prepared_bytes)
      resident.prepared.push_back(resident.device ? resident.device->allocate(bytes)
                                                  : allocate(bytes));
    if (resident.prepared.empty()) return resident;

    std::vector<Slot> slots(result_slot() + 2);
    std::ranges::copy(infer_symbols(image.signature, named_constants(), 0),
                      slots.begin() + std::ssize(image.signature.parameters));
    place(resident, slots.data());
    const auto prepare = [&](Stream stream) {
      invoke(entry(kPrepareSymbol), slots.data(), stream);
    };
    if (suits(slots.data())) resident.device ? resident.device->run(prepare) : prepare(nullptr);
    return resident;
  }

  const Resident& on_device(int ordinal) {
    const std::scoped_lock lock(mutex);
    const auto found = devices.find(ordinal);
    if (found != devices.end()) return found->second;
    return devices.emplace(ordinal, settle({kDLCUDA, ordinal})).first->second;
  }

  Image image;
  std::optional<LoadedObject> code;
  std::string why_not_loaded;
  Entry run = nullptr;
  std::vector<Array> constants;
  Resident host;
  bool is_narrow = false;
  std::function<Image()> make_narrow;

  std::mutex mutex;  // Guards the members below.
  std::map<int, Resident> devices;
  std::optional<Executable> narrow;
};

Executable::Executable(std::shared_ptr<State> state, const NamedArrays& constants)
    : state_(std::move(state)) {
  for (const Array& array : ordered_constants(signature(), constants))
    state_->constants.push_back(array.clone());
}

Executable Executable::foreign(Image image, const NamedArrays& constants, std::string reason) {
  Executable executable(std::make_shared<State>(std::move(image)), constants);
  executable.state_->why_not_loaded = std::move(reason);
  return executable;
}

Executable::Executable(Image image, const NamedArrays& constants, std::function<Image()> narrow)
    : Executable(std::make_shared<State>(std::move(image)), constants) {
  thread_count();  // A bad setting is reported here, since no exception can cross generated code.
  state_->code.emplace(state_->image.object);
  state_->run = state_->entry(kRunSymbol);
  if (state_->image.is_for_device()) {
    state_->make_narrow = std::move(narrow);
  } else {
    state_->host = state_->settle(kHost);
  }
}

const Image& Executable::image() const { return state_->image; }
NamedArrays Executable::constants() const { return state_->named_constants(); }
size_t Executable::slot_count() const { return state_->result_slot() + 2; }

const Executable& Executable::narrow() const {
  if (!state_->make_narrow) return *this;
  const std::scoped_lock lock(state_->mutex);
  if (!state_->narrow)
    state_->narrow.emplace(state_->make_narrow(), constants()).state_->is_narrow = true;
  return *state_->narrow;
}

Slot Executable::call(std::span<const Argument> arguments, Stream stream,
                      const Services* threads) const {
  SmallArray<Slot, 32> slots(slot_count());
  return bind(arguments, slots.data()) ? run(slots.data(), stream, threads)
                                       : narrow().call(arguments, stream);
}

std::vector<Layout> Executable::output_layouts(std::span<const Argument> inputs) const {
  return runtime::output_layouts(signature(), inputs, state_->constants);
}

bool Executable::bind(std::span<const Argument> arguments, Slot* slots) const {
  State& state = *state_;
  if (!state.run)
    fail(ErrorKind::kArgument, "cannot call {}: {}", signature().name, state.why_not_loaded);
  if (!state.image.is_for_device()) {
    bind_arguments(signature(), arguments, slots, state.constants);
    state.place(state.host, slots);
    return true;
  }
  const DLDevice where = cuda_device_of(arguments);
  bind_arguments(signature(), arguments, slots, state.constants, where);
  state.place(state.on_device(where.device_id), slots);
  if (state.suits(slots)) return true;
  if (!state.make_narrow) {
    fail(ErrorKind::kArgument, "{}: this kernel needs arrays that are aligned to {} bytes",
         signature().name, kDeviceAlignment);
  }
  return false;
}

Slot Executable::run(Slot* slots, Stream stream, const Services* threads) const {
  state_->invoke(state_->run, slots, stream, threads);
  return slots[state_->result_slot()];
}

}  // namespace tilewright::runtime
