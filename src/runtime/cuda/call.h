// Serves what the host's part of a GPU function asks of the device.
#pragma once

#include <exception>
#include <vector>

#include "tilewright/runtime/abi.h"
#include "tilewright/runtime/cuda/device.h"

namespace tilewright::runtime::cuda {

/// The services for one call. When it ends, it releases the temporaries that the call left.
class Call : public Services {
 public:
  Call(Device& on, const Program& program, const DeviceCode& code, Stream stream);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// Throws the reason for kDeviceError.
  [[noreturn]] void rethrow() const { std::rethrow_exception(failure_); }

 private:
  static Status serve(const Services* services, DeviceRequest request, Slot* slots);
  void launch(const Slot* slots) const;
  void encode_tensor_map(const Slot* slots) const;
  void pop() const;

  Device& device_;
  const Program& program_;
  const DeviceCode& code_;
  Stream stream_;
  mutable std::vector<std::byte*> temporaries_;
  mutable std::exception_ptr failure_;
};

}  // namespace tilewright::runtime::cuda
