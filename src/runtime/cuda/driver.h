// The part of the CUDA driver's interface that we use, found at run time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tilewright::runtime::cuda {

/// A context, module, function, stream, event, graph or pool.
using Handle = void*;

enum Result : int { kSuccess = 0, kNoMemory = 2, kNoDevice = 100, kNoBinaryForGpu = 209 };

struct PoolProperties {
  int allocation_type = 1;  // Pinned.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int location = 0;
  std::array<uint64_t, 9> rest{};
};

/// The attribute that lets a kernel start while the one ahead of it in its stream still runs.
struct EarlyStart {
  int id = 6;
  alignas(8) std::array<int, 16> value{1};
};

struct LaunchConfig {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  unsigned shared_bytes;
  Handle stream;
  const EarlyStart* attributes;
  unsigned attribute_count;
};

// Each line has a name, the suffix of its symbol, and its parameters. A device address is a
// pointer.
#define TW_DRIVER_FUNCTIONS(X)                                                      \
  X(cuInit, "", unsigned)                                                           \
  X(cuDriverGetVersion, "", int*)                                                   \
  X(cuGetErrorName, "", Result, const char**)                                       \
  X(cuGetErrorString, "", Result, const char**)                                     \
  X(cuDeviceGetCount, "", int*)                                                     \
  X(cuDeviceGet, "", int*, int)                                                     \
  X(cuDeviceGetName, "", char*, int, int)                                           \
  X(cuDeviceGetAttribute, "", int*, int, int)                                       \
  X(cuDeviceTotalMem, "_v2", size_t*, int)                                          \
  X(cuDevicePrimaryCtxRetain, "", Handle*, int)                                     \
  X(cuCtxGetCurrent, "", Handle*)                                                   \
  X(cuCtxGetDevice, "", int*)                                                       \
  X(cuCtxPushCurrent, "_v2", Handle)                                                \
  X(cuCtxPopCurrent, "_v2", Handle*)                                                \
  X(cuCtxSynchronize, "")                                                           \
  X(cuModuleLoadData, "", Handle*, const void*)                                     \
  X(cuModuleUnload, "", Handle)                                                     \
  X(cuModuleGetFunction, "", Handle*, Handle, const char*)                          \
  X(cuFuncGetAttribute, "", int*, int, Handle)                                      \
  X(cuFuncSetAttribute, "", Handle, int, int)                                       \
  X(cuLaunchKernelEx, "", const LaunchConfig*, Handle, void* const*, void**)        \
  X(cuMemAlloc, "_v2", std::byte**, size_t)                                         \
  X(cuMemFree, "_v2", std::byte*)                                                   \
  X(cuMemHostRegister, "_v2", void*, size_t, unsigned)                              \
  X(cuMemPoolCreate, "", Handle*, const PoolProperties*)                            \
  X(cuMemPoolSetAttribute, "", Handle, int, void*)                                  \
  X(cuMemAllocFromPoolAsync, "", std::byte**, size_t, Handle, Handle)               \
  X(cuMemFreeAsync, "", std::byte*, Handle)                                         \
  X(cuMemcpyAsync, "", std::byte*, const std::byte*, size_t, Handle)                \
  X(cuMemsetD8Async, "", std::byte*, unsigned char, size_t, Handle)                 \
  X(cuStreamCreate, "", Handle*, unsigned)                                          \
  X(cuStreamSynchronize, "", Handle)                                                \
  X(cuStreamBeginCapture, "_v2", Handle, int)                                       \
  X(cuStreamEndCapture, "", Handle, Handle*)                                        \
  X(cuThreadExchangeStreamCaptureMode, "", int*)                                    \
  X(cuEventCreate, "", Handle*, unsigned)                                           \
  X(cuEventRecord, "", Handle, Handle)                                              \
  X(cuEventElapsedTime, "", float*, Handle, Handle)                                 \
  X(cuGraphInstantiateWithFlags, "", Handle*, Handle, unsigned long long)           \
  X(cuGraphLaunch, "", Handle, Handle)                                              \
  X(cuGraphExecDestroy, "", Handle)                                                 \
  X(cuGraphDestroy, "", Handle)                                                     \
  X(cuTensorMapEncodeTiled, "", void*, int, uint32_t, const void*, const uint64_t*, \
    const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)

struct Driver {
#define TW_DECLARE(name, suffix, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TW_DRIVER_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE

  int version = 0;
  int device_count = 0;
  std::string problem;  // Why there is no device, and how to get one.
};

/// Loads and starts the driver, the first time. Its functions are usable if it has a device.
const Driver& driver();

/// Throws unless `result` is success. `what` completes "CUDA cannot ...".
void check(Result result, const char* what);

}  // namespace tilewright::runtime::cuda
