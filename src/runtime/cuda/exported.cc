// Runs an exported function for a GPU.
#include "tilewright/runtime/exported.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/executable.h"
#include "tilewright/runtime/wire.h"

namespace tilewright::runtime {
namespace {

/// The array that a parameter's slot stands for.
std::pair<Layout, std::byte*> array_in(const Signature& signature, size_t i, const Slot* slots) {
  const Parameter& parameter = signature.parameters[i];
  const Slot* symbols = slots + signature.parameters.size();
  Layout layout{parameter.dtype};
  for (const Formula& extent : parameter.shape) layout.shape.push_back(extent.evaluate(symbols));
  for (const Formula& stride : parameter.strides)
    layout.strides.push_back(stride.evaluate(symbols));
  return {layout, static_cast<std::byte*>(slots[i].pointer) +
                      parameter.offset.evaluate(symbols) * parameter.dtype.bytes()};
}

const Executable& loaded(Exported& function, const Slot* slots) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (function.state) return *static_cast<Executable*>(function.state.load());
  const auto images = decode<std::vector<std::string>>(
      {function.images, static_cast<size_t>(function.image_bytes)});
  const Image image = Image::deserialize(images.front());
  NamedArrays constants;
  for (size_t i = 0; i < image.signature.parameters.size(); ++i) {
    if (!image.signature.parameters[i].is_constant) continue;
    const auto [layout, first] = array_in(image.signature, i, slots);
    constants[image.signature.parameters[i].name] = {
        layout.dtype, layout.shape, {first, [](std::byte*) {}}};
  }
  auto* executable = new Executable(
      image, constants, [narrow = images.back()] { return Image::deserialize(narrow); });
  function.state = executable;
  return *executable;
}

Slot run(const Executable& executable, const Slot* slots, Stream stream) {
  const Signature& signature = executable.signature();
  const DLDevice where{kDLCUDA, cuda::current_ordinal()};
  std::vector<Layout> layouts(signature.parameters.size());
  std::vector<Argument> arguments;
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (parameter.is_constant) continue;
    std::byte* first = nullptr;
    if (parameter.is_array) std::tie(layouts[i], first) = array_in(signature, i, slots);
    arguments.push_back(parameter.is_array           ? Argument(layouts[i].tensor_at(first, where))
                        : parameter.dtype.is_float() ? Argument(slots[i].real)
                        : parameter.dtype.is_signed()
                            ? Argument(slots[i].integer)
                            : Argument(static_cast<uint64_t>(slots[i].integer)));
  }
  return executable.call(arguments, stream);
}

}  // namespace

Status tilewright_call_cuda_1(Exported* function, const Slot* arguments) {
  std::array<Slot, kMaxExportedSlots> slots;
  const int64_t result = fill_slots(*function, arguments, slots.data());
  if (result < 0) return kBadArgument;
  const SlotSource& last = function->sources[result];
  try {
    store_result(last, arguments,
                 run(loaded(*function, slots.data()), slots.data(), arguments[last.value].pointer));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright: %s\n", error.what());
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours && ours->kind() == ErrorKind::kArgument ? kBadArgument : kDeviceError;
  }
}

}  // namespace tilewright::runtime
