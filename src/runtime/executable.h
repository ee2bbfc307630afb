// Compiled code: as bytes, and loaded for calling.
#pragma once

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

  /// The bytes are for another process of the same build.
  std::string serialize() const;
  static Image deserialize(std::string_view bytes);
};

/// An image, loaded into this process with its constants. Copies share it, and any number of
/// threads may call it at once.
class Executable {
 public:
  /// Copies the constants, and fills the prepared buffers from them.
  explicit Executable(Image image, const NamedArrays& constants = {});

  const Image& image() const;
  const Signature& signature() const { return image().signature; }
  size_t slot_count() const;

  /// Checks the arguments and runs. The slot holds the function's result, if it has one.
  Slot call(std::span<const Argument> arguments) const;

  /// The two halves of `call`, over `slot_count()` slots. One binding serves any number of runs.
  void bind(std::span<const Argument> arguments, Slot* slots) const;
  Slot run(Slot* slots) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tilewright::runtime
