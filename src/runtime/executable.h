// Compiled code: as bytes, and loaded for calling.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/runtime/device_code.h"
#include "tilewright/runtime/signature.h"

namespace tilewright::runtime {

/// A compiled function as plain data.
struct Image {
  Signature signature;
  /// An ELF relocatable file (position-independent, small code model) that defines kRunSymbol.
  std::string object;
  std::vector<std::string> messages;    // Of the assertions.
  std::vector<int64_t> prepared_bytes;  // The size of each prepared buffer.
  /// With device code, every array, constant and prepared buffer is in the device's memory.
  DeviceCode device;
  double flops =
      0;  // The arithmetic in one call of the program as it was written, if that is known.

  bool is_for_device() const { return !device.arch.empty(); }

  /// The bytes are for another process of the same build.
  std::string serialize() const;
  static Image deserialize(std::string_view bytes);
};

/// What device code assumes of every array's address, unless it is the narrow variant.
inline constexpr uintptr_t kDeviceAlignment = 16;

/// An image, loaded into this process with its constants. Copies share it, and any number of
/// threads may call it at once. Device code is loaded on a device by the first call there.
class Executable {
 public:
  /// Copies the constants, and fills the prepared buffers from them. `narrow` makes the variant of
  /// device code that assumes no alignment, when a call first needs it.
  explicit Executable(Image image, const NamedArrays& constants = {},
                      std::function<Image()> narrow = {});
  /// Holds code that is for another processor, without loading it. A call fails with `reason`.
  static Executable foreign(Image image, const NamedArrays& constants, std::string reason);

  const Image& image() const;
  const Signature& signature() const { return image().signature; }
  NamedArrays constants() const;
  /// This one itself, if it has no other variant.
  const Executable& narrow() const;
  size_t slot_count() const;

  /// Checks the arguments and runs. The slot holds the function's result, if it has one. Work for a
  /// device is only queued on `stream`. `threads` replaces the usual services of a function for the
  /// CPU.
  Slot call(std::span<const Argument> arguments, Stream stream = nullptr,
            const Services* threads = nullptr) const;

  /// The layouts of the arrays that are written, given all the other arguments, in order.
  std::vector<Layout> output_layouts(std::span<const Argument> inputs) const;

  /// The two halves of `call`, over `slot_count()` slots. One binding serves any number of runs.
  /// `bind` returns false if the arguments need the narrow variant.
  bool bind(std::span<const Argument> arguments, Slot* slots) const;
  Slot run(Slot* slots, Stream stream = nullptr, const Services* threads = nullptr) const;

 private:
  struct State;
  Executable(std::shared_ptr<State> state, const NamedArrays& constants);

  std::shared_ptr<State> state_;
};

}  // namespace tilewright::runtime
