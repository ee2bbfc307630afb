// Where the search sends its candidates.
#pragma once

#include "tilewright/codegen/target.h"
#include "tilewright/tune/measure.h"

namespace tilewright {

/// The methods mean what `Measurer`'s do, and only the search's own thread calls them. They should
/// call the workload's `poll` while they wait.
class Runner {
 public:
  virtual ~Runner() = default;

  /// How many candidates it can time at once.
  virtual size_t width() const { return 1; }
  /// Whether it times them on this machine's processors, so that nothing may compile meanwhile.
  virtual bool needs_quiet() const { return false; }

  /// Times up to `width()` candidates, each by itself.
  virtual std::vector<Measurement> measure(std::span<const runtime::Image> images,
                                           const MeasureOptions& options) = 0;
  virtual std::vector<Measurement> race(std::span<const runtime::Image> images,
                                        const MeasureOptions& options) = 0;
  /// The result has a failure or an error, and no time.
  virtual Measurement check(const runtime::Image& image, double timeout) = 0;
};

/// A `Measurer`, on this machine.
std::unique_ptr<Runner> local_runner(const Workload& workload, const Target& target);

}  // namespace tilewright
