#include "tilewright/tune/runner.h"

#include "tilewright/runtime/cuda/device.h"

namespace tilewright {
namespace {

class LocalRunner final : public Runner {
 public:
  explicit LocalRunner(const Workload& workload)
      : is_for_device_(workload.is_for_device), measurer_(workload) {}

  bool needs_quiet() const override { return !is_for_device_; }
  std::vector<Measurement> measure(std::span<const runtime::Image> images,
                                   const MeasureOptions& options) override {
    return {measurer_.measure(images.front(), options)};
  }
  std::vector<Measurement> race(std::span<const runtime::Image> images,
                                const MeasureOptions& options) override {
    return measurer_.race(images, options);
  }
  Measurement check(const runtime::Image& image, double timeout) override {
    return {.failure = measurer_.check(image, timeout), .error = measurer_.error()};
  }

 private:
  bool is_for_device_;
  Measurer measurer_;
};

}  // namespace

std::unique_ptr<Runner> local_runner(const Workload& workload, const Target& target) {
  if (target.gpu) runtime::cuda::require_timings();
  return std::make_unique<LocalRunner>(workload);
}

}  // namespace tilewright
