// Measuring on other machines. This knows the messages, and something else carries them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tilewright/tune/runner.h"

namespace tilewright {

/// What a `RemoteMeasurer` is made from.
std::string describe_job(const Workload& workload, const Target& target);

/// The far end. It serves one request at a time, on this process's processors or CUDA device.
class RemoteMeasurer {
 public:
  /// Refuses a job from another build of Tilewright, or for other hardware than this.
  explicit RemoteMeasurer(std::string_view job);
  std::string answer(std::string_view request);

 private:
  Measurer measurer_;
};

/// The near end. A subclass gets each request answered by any one `RemoteMeasurer`.
class RemoteRunner : public Runner {
 public:
  std::vector<Measurement> measure(std::span<const runtime::Image> images,
                                   const MeasureOptions& options) override;
  std::vector<Measurement> race(std::span<const runtime::Image> images,
                                const MeasureOptions& options) override;
  Measurement check(const runtime::Image& image, double timeout) override;

 protected:
  /// The answers, in order.
  virtual std::vector<std::string> ask(const std::vector<std::string>& requests) = 0;
};

}  // namespace tilewright
