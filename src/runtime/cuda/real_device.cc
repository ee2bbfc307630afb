// A device behind the driver, in its primary context.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "tilewright/runtime/cuda/backends.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/runtime/cuda/driver.h"
#include "tilewright/support/error.h"

namespace tilewright::runtime::cuda {
namespace {

enum DeviceAttribute : uint8_t {
  kThreadsPerBlock = 1,
  kBlockLimitX = 2,
  kGridLimitX = 5,
  kWarpSize = 10,
  kClockKhz = 13,
  kMultiprocessors = 16,
  kL2Bytes = 38,
  kThreadsPerMultiprocessor = 39,
  kMajor = 75,
  kMinor = 76,
  kSharedPerMultiprocessor = 81,
  kRegistersPerMultiprocessor = 82,
  kSharedPerBlockOnRequest = 97,
};
constexpr int kDynamicSharedLimit = 8;  // Of a function.
constexpr int kReleaseThreshold = 4;    // Of a pool.
constexpr unsigned kNonBlocking = 1;
constexpr int kRelaxedCapture = 2;

/// Makes a context current while it lives, and leaves the thread as it was.
class Current {
 public:
  explicit Current(Handle context) {
    Handle before = nullptr;
    check(driver().cuCtxGetCurrent(&before), "find the current context");
    is_pushed_ = before != context;
    if (is_pushed_) check(driver().cuCtxPushCurrent(context), "enter the device's context");
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    if (Handle popped = nullptr; is_pushed_) driver().cuCtxPopCurrent(&popped);
  }

 private:
  bool is_pushed_;
};

/// The same, for work that is no part of any graph that the caller is capturing.
class Aside : Current {
 public:
  explicit Aside(Handle context) : Current(context) {
    check(driver().cuThreadExchangeStreamCaptureMode(&mode_), "step aside from capturing");
  }
  ~Aside() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  int mode_ = kRelaxedCapture;
};

/// Owns a resource of a context. Giving it back fails only once the context is lost or the process
/// is ending, and the resource is then gone anyway.
template <class T>
std::shared_ptr<T> owned(Handle context, T* resource, Result (*release)(T*)) {
  return {resource, [context, release](T* held) {
            try {
              const Aside aside(context);
              release(held);
            } catch (const Error&) {
              return;
            }
          }};
}

class RealProgram : public Program {
 public:
  RealProgram(Handle context, Handle module, const DeviceCode& code)
      : context_(context),
        module_(owned(context, module, driver().cuModuleUnload)),
        kernels_(code.kernels.size()) {
    for (size_t i = 0; i < kernels_.size(); ++i) {
      Kernel& kernel = kernels_[i];
      kernel.action = "launch " + code.kernels[i].name;
      kernel.starts_early = code.kernels[i].starts_early;
      check(driver().cuModuleGetFunction(&kernel.function, module, code.kernels[i].name.c_str()),
            "find a kernel in its module");
      int limit = 0;
      check(driver().cuFuncGetAttribute(&limit, kDynamicSharedLimit, kernel.function),
            "describe a kernel");
      kernel.granted = limit;
    }
  }

  void launch(size_t position, const Launch& launch, Stream stream) const override {
    const Current current(context_);
    const Kernel& kernel = kernels_[position];

    const int64_t shared = launch.dynamic_shared_bytes;
    if (shared > kernel.granted) grant(kernel, static_cast<int>(shared));
    static constexpr EarlyStart kEarlyStart;
    const LaunchConfig config{launch.grid, launch.block, static_cast<unsigned>(shared),
                              stream,      &kEarlyStart, kernel.starts_early ? 1U : 0U};
    check(driver().cuLaunchKernelEx(&config, kernel.function, launch.parameters, nullptr),
          kernel.action.c_str());
  }

 private:
  struct Kernel {
    Handle function = nullptr;
    std::string action;
    bool starts_early = false;
    mutable std::atomic<int> granted = 0;  // The most dynamic shared memory that it may use.
  };

  void grant(const Kernel& kernel, int bytes) const {
    const std::scoped_lock lock(mutex_);
    if (bytes <= kernel.granted) return;
    check(driver().cuFuncSetAttribute(kernel.function, kDynamicSharedLimit, bytes),
          fmt::format("{} with {} bytes of dynamic shared memory", kernel.action, bytes).c_str());
    kernel.granted = bytes;
  }

  Handle context_;
  std::shared_ptr<void> module_;
  std::vector<Kernel> kernels_;
  mutable std::mutex mutex_;
};

class RealDevice : public Device {
 public:
  explicit RealDevice(int ordinal) {
    check(api_.cuDeviceGet(&number_, ordinal), "open the device");
    std::array<char, 256> text{};
    size_t bytes = 0;
    check(api_.cuDeviceGetName(text.data(), text.size() - 1, number_), "name the device");
    check(api_.cuDeviceTotalMem(&bytes, number_), "measure the device's memory");
    name = text.data();
    memory_bytes = static_cast<int64_t>(bytes);
    clock_khz = attribute(kClockKhz);
    gpu.capability = attribute(kMajor) * 10 + attribute(kMinor);
    gpu.arch = fmt::format("sm_{}{}", gpu.capability, gpu.capability == 90 ? "a" : "");
    gpu.multiprocessors = attribute(kMultiprocessors);
    gpu.warp_size = attribute(kWarpSize);
    gpu.threads_per_block = attribute(kThreadsPerBlock);
    gpu.threads_per_multiprocessor = attribute(kThreadsPerMultiprocessor);
    gpu.registers_per_multiprocessor = attribute(kRegistersPerMultiprocessor);
    for (int axis = 0; axis < 3; ++axis) {
      gpu.block_limit[axis] = attribute(kBlockLimitX + axis);
      gpu.grid_limit[axis] = attribute(kGridLimitX + axis);
    }
    gpu.shared_per_block = attribute(kSharedPerBlockOnRequest);
    gpu.shared_per_multiprocessor = attribute(kSharedPerMultiprocessor);
    gpu.l2_bytes = attribute(kL2Bytes);
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    const Aside aside(context());
    std::byte* memory = nullptr;
    check(api_.cuMemAlloc(&memory, std::max<int64_t>(bytes, 1)),
          fmt::format("allocate {} bytes", bytes).c_str());
    return owned(context(), memory, api_.cuMemFree);
  }

  std::byte* allocate(int64_t bytes, Stream stream) override {
    const Current current(context());
    std::byte* memory = nullptr;
    const Result result =
        api_.cuMemAllocFromPoolAsync(&memory, std::max<int64_t>(bytes, 1), pool(), stream);
    if (result == kNoMemory) return nullptr;
    check(result, "allocate a temporary");
    return memory;
  }

  void release(std::byte* memory, Stream stream) override {
    const Current current(context());
    check(api_.cuMemFreeAsync(memory, stream), "release a temporary");
  }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes == 0) return;
    run([&](Stream stream) { check(api_.cuMemcpyAsync(to, from, bytes, stream), "copy"); });
  }

  void pin(std::byte* memory, int64_t bytes) override {
    const Aside aside(context());
    api_.cuMemHostRegister(memory, bytes, 0);  // Copies work either way.
  }

  void clear(std::byte* memory, int64_t bytes) override {
    if (bytes == 0) return;
    run([&](Stream stream) {
      check(api_.cuMemsetD8Async(memory, 0, bytes, stream), "clear memory");
    });
  }

  std::unique_ptr<Program> load(const DeviceCode& code) override {
    const Aside aside(context());
    Handle module = nullptr;
    Result result =
        code.binary.empty() ? kNoBinaryForGpu : api_.cuModuleLoadData(&module, code.binary.data());
    if (result == kNoBinaryForGpu) {
      DeviceCode ours = code;
      ours.arch = gpu.arch;
      compile(ours, Stage::kBinary);
      result = api_.cuModuleLoadData(&module, ours.binary.data());
    }
    check(result, "load the compiled kernels (the driver must be as new as the compiler)");
    return std::make_unique<RealProgram>(context(), module, code);
  }

  void encode_tensor_map(void* map, const TensorMapFields& fields) override {
    const Current current(context());
    const uint64_t no_strides = 0;  // The driver wants an address even where the rank is 1.
    check(api_.cuTensorMapEncodeTiled(
              map, fields.data_type, fields.extents.size(), fields.base, fields.extents.data(),
              fields.strides.empty() ? &no_strides : fields.strides.data(), fields.box.data(),
              fields.element_strides.data(), fields.interleave, fields.swizzle, fields.l2_promotion,
              fields.fill),
          "encode a tensor map");
  }

  void run(FunctionRef<void(Stream)> queue) override {
    const Aside aside(context());
    const std::scoped_lock lock(stream_mutex_);
    queue(stream_);
    check(api_.cuStreamSynchronize(stream_), "finish its work");
  }

  std::unique_ptr<Recording> record(FunctionRef<void(Stream)> queue) override {
    const Aside aside(context());
    const std::scoped_lock lock(stream_mutex_);
    check(api_.cuStreamBeginCapture(stream_, kRelaxedCapture), "start a graph");
    std::exception_ptr failure;
    try {
      queue(stream_);
    } catch (...) {
      failure = std::current_exception();
    }
    Handle graph = nullptr;
    const Result ended = api_.cuStreamEndCapture(stream_, &graph);
    auto recording = std::make_unique<Graph>(*this);
    if (graph) recording->graph = owned(context(), graph, api_.cuGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    check(ended, "capture a graph");
    Handle executable = nullptr;
    check(api_.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
    recording->executable = owned(context(), executable, api_.cuGraphExecDestroy);
    return recording;
  }

  void synchronize() override {
    const Current current(context());
    check(api_.cuCtxSynchronize(), "finish its work");
  }

 private:
  struct Graph : Recording {
    explicit Graph(RealDevice& on) : device(on) {}
    std::vector<double> time(int count, bool flush) override {
      return device.time(executable.get(), count, flush);
    }

    RealDevice& device;
    std::shared_ptr<void> graph;
    std::shared_ptr<void> executable;
  };

  std::vector<double> time(Handle graph, size_t count, bool flush) {
    const Aside aside(context());
    const std::scoped_lock lock(stream_mutex_);
    const int64_t flush_bytes = 2 * gpu.l2_bytes;
    if (flush && !flush_memory_) flush_memory_ = allocate(flush_bytes);
    for (Handle event = nullptr; events_.size() < 2 * count; events_.push_back(event))
      check(api_.cuEventCreate(&event, 0), "make an event");
    run([&](Stream stream) {
      for (size_t i = 0; i < count; ++i) {
        if (flush)
          check(api_.cuMemsetD8Async(flush_memory_.get(), 1, flush_bytes, stream),
                "flush the cache");
        check(api_.cuEventRecord(events_[2 * i], stream), "record an event");
        check(api_.cuGraphLaunch(graph, stream), "launch a graph");
        check(api_.cuEventRecord(events_[2 * i + 1], stream), "record an event");
      }
    });
    std::vector<double> seconds(count);
    for (size_t i = 0; i < count; ++i) {
      float elapsed = 0;
      check(api_.cuEventElapsedTime(&elapsed, events_[2 * i], events_[2 * i + 1]), "read an event");
      seconds[i] = elapsed * 1e-3;
    }
    return seconds;
  }

  int attribute(int which) const {
    int value = 0;
    check(api_.cuDeviceGetAttribute(&value, which, number_), "describe the device");
    return value;
  }

  /// A context takes time and memory, and a process that only compiles needs none.
  Handle context() {
    std::call_once(has_context_, [this] {
      check(api_.cuDevicePrimaryCtxRetain(&context_, number_), "make the device's context");
      const Aside aside(context_);
      check(api_.cuStreamCreate(&stream_, kNonBlocking), "make a stream");
    });
    return context_;
  }

  /// It keeps what temporaries release, up to a part of the memory, for the next call.
  Handle pool() {
    std::call_once(has_pool_, [this] {
      const Aside aside(context());
      const PoolProperties properties{.location = number_};
      uint64_t kept = memory_bytes / 8;
      check(api_.cuMemPoolCreate(&pool_, &properties), "make a pool for temporaries");
      check(api_.cuMemPoolSetAttribute(pool_, kReleaseThreshold, &kept), "set up its pool");
    });
    return pool_;
  }

  const Driver& api_ = driver();
  int number_ = 0;
  std::once_flag has_context_;
  std::once_flag has_pool_;
  Handle context_ = nullptr;
  Handle pool_ = nullptr;

  std::recursive_mutex stream_mutex_;  // Guards the members below.
  Stream stream_ = nullptr;
  std::vector<Handle> events_;
  std::shared_ptr<std::byte> flush_memory_;
};

}  // namespace

std::unique_ptr<Device> open_real_device(int ordinal) {
  return std::make_unique<RealDevice>(ordinal);
}

}  // namespace tilewright::runtime::cuda
