#include "tilewright/runtime/executable.h"

#include <utility>

#include "tilewright/runtime/loader.h"
#include "tilewright/runtime/memory.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/small_array.h"

namespace tilewright::runtime {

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
  auto& [name, dtype, is_array, is_written, is_constant, symbol, shape, strides, offset] =
      parameter;
  wire(name, dtype, is_array, is_written, is_constant, symbol, shape, strides, offset);
}
template <class Wire>
void transfer(Wire& wire, Signature& signature) {
  auto& [name, parameters, symbols, result] = signature;
  wire(name, parameters, symbols, result);
}
template <class Wire>
void transfer(Wire& wire, DeviceKernel& kernel) {
  auto& [name, parameters] = kernel;
  wire(name, parameters);
}
template <class Wire>
void transfer(Wire& wire, DeviceCode& code) {
  auto& [arch, source, kernels, binary] = code;
  wire(arch, source, kernels, binary);
}
template <class Wire>
void transfer(Wire& wire, Image& image) {
  auto& [signature, object, messages, prepared_bytes, device] = image;
  wire(signature, object, messages, prepared_bytes, device);
}

std::string Image::serialize() const { return encode(*this); }
Image Image::deserialize(std::string_view bytes) { return decode<Image>(bytes); }

struct Executable::State {
  explicit State(Image from) : image(std::move(from)), code(image.object), run(entry(kRunSymbol)) {}

  Entry entry(const char* name) const {
    void* address = code.find(name);
    if (!address) fail(ErrorKind::kRuntime, "the compiled code does not define `{}`", name);
    return reinterpret_cast<Entry>(address);
  }

  void fill_prepared(Slot* slots) const {
    Slot* slot = slots + image.signature.slot_count();
    for (const std::shared_ptr<std::byte>& buffer : prepared) (slot++)->pointer = buffer.get();
  }

  void invoke(Entry function, Slot* slots) const {
    const ScratchScope scratch;
    const Status status = function(slots, services());
    if (status == 0) return;
    if (status == kOutOfMemory) {
      fail(ErrorKind::kRuntime, "{}: out of memory for a temporary buffer", image.signature.name);
    }
    TW_ASSERT(status > 0 && std::cmp_less_equal(status, image.messages.size()));
    fail(ErrorKind::kRuntime, "{}", image.messages[status - 1]);
  }

  Image image;
  LoadedObject code;
  Entry run;
  std::vector<Array> constants;
  std::vector<std::shared_ptr<std::byte>> prepared;
};

Executable::Executable(Image image, const NamedArrays& constants) {
  thread_count();  // A bad setting is reported here, since no exception can cross generated code.
  const auto state = std::make_shared<State>(std::move(image));
  state_ = state;
  for (const Array& array : ordered_constants(signature(), constants)) {
    state->constants.push_back(array.clone());
  }
  for (const int64_t bytes : state->image.prepared_bytes)
    state->prepared.push_back(allocate(bytes));
  if (state->prepared.empty()) return;

  std::vector<Slot> slots(slot_count());
  const std::vector<Slot> symbols = infer_symbols(signature(), constants, 0);
  auto constant = state->constants.begin();
  auto slot = slots.begin();
  for (const Parameter& parameter : signature().parameters) {
    if (parameter.is_constant) {
      const int64_t offset = parameter.offset.evaluate(symbols.data()) * parameter.dtype.bytes();
      slot->pointer = (constant++)->data() - offset;
    }
    ++slot;
  }
  std::copy(symbols.begin(), symbols.end(), slot);
  state->fill_prepared(slots.data());
  state->invoke(state->entry(kPrepareSymbol), slots.data());
}

const Image& Executable::image() const { return state_->image; }

size_t Executable::slot_count() const {
  return signature().slot_count() + state_->prepared.size() + 1;
}

Slot Executable::call(std::span<const Argument> arguments) const {
  SmallArray<Slot, 32> slots(slot_count());
  bind(arguments, slots.data());
  return run(slots.data());
}

void Executable::bind(std::span<const Argument> arguments, Slot* slots) const {
  bind_arguments(signature(), arguments, slots, state_->constants);
  state_->fill_prepared(slots);
  slots[slot_count() - 1].integer = 0;
}

Slot Executable::run(Slot* slots) const {
  state_->invoke(state_->run, slots);
  return slots[slot_count() - 1];
}

}  // namespace tilewright::runtime
