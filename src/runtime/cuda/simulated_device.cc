// The simulator as a device. It does everything at once, so streams mean nothing to it.
#include <atomic>
#include <cstring>

#include "tilewright/runtime/cuda/backends.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/support/error.h"

namespace tilewright::runtime::cuda {
namespace {

std::atomic<void (*)()> simulator_poll = nullptr;

class SimulatedProgram : public Program {
 public:
  explicit SimulatedProgram(const DeviceCode& code) : program_(code.ptx), kernels_(code.kernels) {}

  void launch(size_t kernel, const Launch& launch, Stream /*stream*/) const override {
    Launch polled = launch;
    polled.poll = simulator_poll;
    program_.launch(kernels_[kernel].name, polled);
  }

 private:
  simulator::Program program_;
  std::vector<DeviceKernel> kernels_;
};

class SimulatedDevice : public Device {
 public:
  SimulatedDevice() {
    name = "Tilewright's simulator";
    memory_bytes = int64_t{80} << 30;
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    std::byte* memory = allocate(bytes, nullptr);
    if (!memory) fail(ErrorKind::kRuntime, "the simulator cannot allocate {} bytes", bytes);
    return {memory, simulator::release};
  }
  std::byte* allocate(int64_t bytes, Stream /*stream*/) override {
    return bytes > memory_bytes ? nullptr : simulator::allocate(bytes);
  }
  void release(std::byte* memory, Stream /*stream*/) override { simulator::release(memory); }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }
  void clear(std::byte* memory, int64_t bytes) override { std::memset(memory, 0, bytes); }

  std::unique_ptr<Program> load(const DeviceCode& code) override {
    if (!code.ptx.empty()) return std::make_unique<SimulatedProgram>(code);
    DeviceCode ours = code;
    ours.arch = gpu.arch;
    compile(ours, Stage::kPtx);
    return std::make_unique<SimulatedProgram>(ours);
  }
  void encode_tensor_map(void* map, const TensorMapFields& fields) override {
    simulator::encode_tensor_map(map, fields);
  }

  void run(FunctionRef<void(Stream)> queue) override { queue(nullptr); }
  std::unique_ptr<Recording> record(FunctionRef<void(Stream)> /*queue*/) override {
    require_timings();
    return nullptr;
  }
  void synchronize() override {}
};

}  // namespace

std::unique_ptr<Device> open_simulator() { return std::make_unique<SimulatedDevice>(); }

void set_simulator_poll(void (*poll)()) { simulator_poll = poll; }

void require_timings() {
  if (is_simulated()) {
    fail(ErrorKind::kArgument,
         "the simulator gives no timings, so timing and tuning need a real device "
         "(TILEWRIGHT_CUDA=simulate is set)");
  }
  device();
}

}  // namespace tilewright::runtime::cuda
