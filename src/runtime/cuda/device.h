// A CUDA device: a real one behind the driver, or the simulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tilewright/runtime/device_code.h"
#include "tilewright/simulator/simulator.h"
#include "tilewright/support/function_ref.h"
#include "tilewright/support/gpu.h"

namespace tilewright::runtime::cuda {

using simulator::Launch;
using simulator::TensorMapFields;

/// Device code, loaded on one device.
class Program {
 public:
  virtual ~Program() = default;
  /// `kernel` is a position in `DeviceCode::kernels`.
  virtual void launch(size_t kernel, const Launch& launch, Stream stream) const = 0;
};

/// Work that was queued once, and that the device can repeat without waiting for the host.
class Recording {
 public:
  virtual ~Recording() = default;
  /// The seconds of each of `count` runs. With `flush`, each starts from an empty cache.
  virtual std::vector<double> time(int count, bool flush) = 0;
};

/// Any number of threads may use it at once. A failure is a kRuntime error. What takes a stream is
/// queued there, and what takes none has ended when it returns.
class Device {
 public:
  virtual ~Device() = default;

  /// 256-byte aligned, and not cleared.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  /// The same for work on one stream, or null if memory has run out.
  virtual std::byte* allocate(int64_t bytes, Stream stream) = 0;
  virtual void release(std::byte* memory, Stream stream) = 0;
  /// Either side may be on the host. It does not wait for queued work.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  /// Speeds up copies of host memory that stays mapped for good, if the system allows.
  virtual void pin(std::byte* /*memory*/, int64_t /*bytes*/) {}
  virtual void clear(std::byte* memory, int64_t bytes) = 0;

  /// Compiles the source if the code holds nothing that suits this device.
  virtual std::unique_ptr<Program> load(const DeviceCode& code) = 0;
  virtual void encode_tensor_map(void* map, const TensorMapFields& fields) = 0;

  /// Has `queue` fill a stream of the device's own, even while the caller is capturing a graph.
  virtual void run(FunctionRef<void(Stream)> queue) = 0;
  virtual std::unique_ptr<Recording> record(FunctionRef<void(Stream)> queue) = 0;
  /// Waits for all the work on every stream.
  virtual void synchronize() = 0;

  std::string name;
  Gpu gpu;
  int64_t memory_bytes = 0;
  int64_t clock_khz = 0;
};

/// Whether TILEWRIGHT_CUDA=simulate. The answer is fixed once a device has been opened.
bool is_simulated();
/// The simulator calls `poll` every few milliseconds. It may throw, to interrupt a kernel.
void set_simulator_poll(void (*poll)());
/// 0 if there is no driver.
int device_count();
/// If there is no such device, the error says what is missing and how to get it.
Device& device(int ordinal = 0);
/// Throws, with the reason, unless there is a real device.
void require_timings();
/// The device of the calling thread's current context, or else 0.
int current_ordinal();
/// The CUDA release that the driver supports, such as "13.0". Empty if there is no driver.
std::string driver_version();

}  // namespace tilewright::runtime::cuda
