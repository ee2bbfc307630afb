#include "tilewright/tune/rules/gpu/matrix_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "tilewright/lower/gpu/tiles.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {
namespace {

using enum Product::Role;
using tilewright::gpu::kWarpGroup;

// The bytes that a multiprocessor moves in a cycle.
constexpr double kSharedBytes = 128;
constexpr double kBusyCacheBytes = 44;  // When all of them fetch tiles.
constexpr double kLoneCacheBytes = 60;
constexpr double kMemoryBytes = 12.5;
constexpr double kStoreBytes = 24;

constexpr double kFetchLatency = 1400;
/// What a step costs besides its products: barriers, and starting the first instruction.
constexpr double kStepCycles = 60;
constexpr double kTileCycles = 300;
constexpr double kClusterCycles = 2500;  // To start the blocks together, and to end them together.
/// What a copying thread takes for a cp.async, and for an element that it loads and stores itself.
constexpr double kAsyncCopyCycles = 40;
constexpr double kElementCycles = 250;
/// The registers that a thread needs besides its sums.
constexpr int64_t kSpareRegisters = 48;
constexpr int64_t kOutputBufferBytes = 2048;
constexpr int64_t kReservedShared = 1024;
constexpr int64_t kMostStages = 8;

double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 8);
  return std::pow(sum, 1.0 / 8);
}

class Planner {
 public:
  Planner(const MatrixProblem& problem, const Gpu& gpu) : problem_(problem), gpu_(gpu) {}

  std::vector<MatrixPlan> run() {
    const int64_t m = problem_.product.indices[kM].extent;
    const int64_t n = problem_.product.indices[kN].extent;
    using Warps = std::array<int64_t, 2>;
    const std::vector<Warps> grids =
        gpu_.is_hopper()
            ? std::vector<Warps>{{4, 1}, {8, 1}, {4, 2}, {12, 1}}
            : std::vector<Warps>{{1, 2}, {1, 4}, {2, 1}, {2, 2}, {4, 1}, {2, 4}, {4, 2}};
    for (const Warps& warps : grids) {
      for (const int64_t slabs : {1, 2, 4}) {
        for (const int64_t columns : {16, 32, 64, 96, 128, 192, 256}) {
          MatrixPlan plan{{16 * warps[0] * slabs, columns * warps[1]}, warps};
          const bool is_wasteful = (plan.tile[kM] >= 2 * m && plan.tile[kM] > 16 * grids[0][0]) ||
                                   (plan.tile[kN] >= 2 * n && columns > 16);
          if (!is_wasteful && slabs * columns <= 256) add_depths(plan);
        }
      }
    }
    return std::move(plans_);
  }

 private:
  double tile_count(const MatrixPlan& plan) const {
    const auto& indices = problem_.product.indices;
    return problem_.batch * real(plan.splits) * tiles(indices[kM].extent, plan.tile[kM]) *
           tiles(indices[kN].extent, plan.tile[kN]);
  }
  bool copies_by_thread() const {
    return !problem_.sources[0].is_box || !problem_.sources[1].is_box;
  }

  void add_depths(MatrixPlan plan) {
    const Product::Index& k = problem_.product.indices[kK];
    for (const int64_t bytes : {32, 64, 128, 256}) {
      plan.tile[kK] = bytes / problem_.element_bytes;
      const bool is_ample = plan.tile[kK] >= k.extent;
      if (bytes < (gpu_.is_hopper() ? 128 : 64) && !is_ample) continue;
      for (plan.splits = 1; plan.splits <= 32; plan.splits *= 2) {
        const bool is_idle =
            tile_count(plan) <= 2.0 * gpu_.multiprocessors && plan.steps(problem_) > 1;
        if (plan.splits > 1 && (k.is_symbolic || !is_idle)) break;
        for (plan.resident = 1; plan.resident <= 3; ++plan.resident) add_buffers(plan);
      }
      if (is_ample) break;
    }
  }

  bool has_registers(const MatrixPlan& plan) const {
    const int64_t workers = plan.warps[0] * plan.warps[1] * gpu_.warp_size;
    const int64_t needed =
        plan.tile[kM] * plan.tile[kN] / workers + kSpareRegisters * (gpu_.is_hopper() ? 1 : 2);
    const int64_t all = gpu_.registers_per_multiprocessor / plan.resident;
    if (!gpu_.is_hopper()) return needed * workers <= all;
    const int64_t kept =
        copies_by_thread() ? tilewright::gpu::kCopierRegisters : tilewright::gpu::kIssuerRegisters;
    const int64_t each = all / (workers + kWarpGroup) / 8 * 8;
    return each >= kept && needed * workers + kept * kWarpGroup <= each * (workers + kWarpGroup);
  }

  void add_buffers(MatrixPlan plan) {
    if (!has_registers(plan) ||
        (plan.resident > 1 && tile_count(plan) <= real((plan.resident - 1) * gpu_.multiprocessors)))
      return;
    const int64_t warps = plan.warps[0] * plan.warps[1];
    const int64_t output_bytes = plan.splits > 1 ? 4 : problem_.output_bytes;
    const int64_t panels =
        ceil_div(plan.tile[kM] * plan.tile[kN] * output_bytes, warps * kOutputBufferBytes);
    const int64_t room =
        std::min(gpu_.shared_per_block,
                 gpu_.shared_per_multiprocessor / plan.resident - kReservedShared) -
        kReservedShared;
    const int64_t stage = (plan.tile[kM] + plan.tile[kN]) * plan.tile[kK] * problem_.element_bytes;
    const double own_steps =
        std::ceil(tile_count(plan) / real(plan.resident * gpu_.multiprocessors)) *
        real(plan.steps(problem_)) * problem_.passes;
    const int64_t useful =
        std::clamp<int64_t>(static_cast<int64_t>(own_steps), 2, gpu_.is_hopper() ? kMostStages : 4);
    const auto rows =
        static_cast<int64_t>(tiles(problem_.product.indices[kM].extent, plan.tile[kM]));
    const bool is_symbolic =
        problem_.product.indices[kM].is_symbolic || problem_.product.indices[kN].is_symbolic;
    plan.group =
        is_symbolic ? 1
                    : std::gcd<int64_t>(rows, 2048 / plan.tile[kM] == 0
                                                  ? 1
                                                  : std::bit_floor<uint64_t>(2048 / plan.tile[kM]));
    // Few columns of tiles are best finished row by row, while the rows' data is in the cache.
    if (tiles(problem_.product.indices[kN].extent, plan.tile[kN]) * real(plan.group) <=
        gpu_.multiprocessors)
      plan.group = std::gcd<int64_t>(plan.group, 2);
    for (const int64_t buffers : {1, 2, 4, 8}) {
      if (panels % buffers != 0 || (buffers > 1 && !gpu_.is_hopper())) continue;
      plan.output_buffers = buffers;
      plan.stages = std::min((room - warps * buffers * kOutputBufferBytes) / stage, useful);
      if (plan.stages < 2) continue;
      const bool may_pair = gpu_.is_hopper() && plan.group % 2 == 0 &&
                            problem_.sources[kN].is_box && plan.resident == 1;
      for (plan.cluster = 1; plan.cluster <= (may_pair ? 2 : 1); ++plan.cluster) {
        plan.cycles = estimate(plan, panels);
        plans_.push_back(plan);
      }
    }
  }

  double estimate(const MatrixPlan& plan, int64_t panels) const {
    const double m = real(plan.tile[kM]);
    const double n = real(plan.tile[kN]);
    const double k_bytes = real(plan.tile[kK] * problem_.element_bytes);
    const double count = tile_count(plan);
    const double busy = std::min(count, real(gpu_.multiprocessors));
    const double turns = std::ceil(count / gpu_.multiprocessors);
    const double together = std::min(turns, real(plan.resident));
    const double steps = real(plan.steps(problem_)) * problem_.passes;
    const double workers = real(plan.warps[0] * plan.warps[1] * gpu_.warp_size);

    // One step of one block, if it had the multiprocessor to itself.
    const double rows_together = gpu_.is_hopper() ? 64 : m / real(plan.warps[0]);
    const double read = m * real(plan.warps[1]) + n * m / rows_together;
    const double fetched =
        (std::min(m, real(problem_.product.indices[kM].extent)) + n / real(plan.cluster)) * k_bytes;
    double copying = 0;
    for (const auto side : {kM, kN}) {
      const auto& [is_box, width] = problem_.sources[side];
      if (!is_box)
        copying += real(plan.tile[side]) * k_bytes / width / kWarpGroup *
                   (width >= 4 ? kAsyncCopyCycles : kElementCycles);
    }
    const double computing =
        product_cycles(m, n, k_bytes, gpu_) + kStepCycles / together / (workers / kWarpGroup);
    const double cache = std::min(kLoneCacheBytes, kBusyCacheBytes * gpu_.multiprocessors / busy);
    const double step = overlapped(
        {computing, (read + m + n) * k_bytes / kSharedBytes, fetched / cache,
         copying * std::sqrt(workers / kWarpGroup / together),
         (kFetchLatency + fetched / kLoneCacheBytes) / (real(plan.stages) - 1) / together});

    // Another block's products hide a block's epilogue, and buffers hide the wait for its stores.
    const double output_bytes = m * n * real(plan.splits > 1 ? 4 : problem_.output_bytes);
    const double waiting =
        output_bytes / kStoreBytes * (1 - real(plan.output_buffers) / real(panels));
    const double issuing = m * n / kWarpGroup * (1.5 + (plan.splits > 1 ? 0 : problem_.epilogue)) *
                           std::max(1.0, 1.6 * kWarpGroup / workers / together);
    const double epilogue = kTileCycles + std::max(waiting, issuing);
    const double tile =
        together > 1
            ? std::max({steps * step, issuing, (steps * step + epilogue) / together}) + epilogue / 4
            : steps * step + epilogue;
    const double partial = plan.splits > 1 ? count * output_bytes : 0;
    const double memory = (problem_.traffic + partial / 2) / (kMemoryBytes * gpu_.multiprocessors);
    const double total = kLaunchCycles + (plan.cluster > 1 ? kClusterCycles : 0) + kFetchLatency +
                         overlapped({turns * tile, memory}) +
                         output_bytes * together / kLoneCacheBytes;
    return total + (plan.splits > 1 ? combining_cycles(partial, real(plan.splits), gpu_) : 0);
  }

  const MatrixProblem& problem_;
  const Gpu& gpu_;
  std::vector<MatrixPlan> plans_;
};

}  // namespace

int64_t MatrixPlan::steps(const MatrixProblem& problem) const {
  return ceil_div(problem.product.indices[kK].extent, tile[kK] * splits);
}

double product_cycles(double m, double n, double k_bytes, const Gpu& gpu) {
  const double bytes_per_cycle = gpu.is_hopper()                                ? 4096
                                 : gpu.capability == 80 || gpu.capability >= 90 ? 2048
                                                                                : 1024;
  return m * n * k_bytes / bytes_per_cycle;
}

std::vector<MatrixPlan> matrix_plans(const MatrixProblem& problem, const Gpu& gpu) {
  return Planner(problem, gpu).run();
}

}  // namespace tilewright::rules::gpu
