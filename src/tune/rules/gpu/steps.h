// Short runs of primitives that several rules take. Each throws the refusal of any step.
#pragma once

#include <optional>
#include <string>

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules::gpu {

inline constexpr int64_t kVectorBytes = 16;

inline double real(int64_t value) { return static_cast<double>(value); }
/// How many tiles of `size` cover `extent`.
double tiles(int64_t extent, int64_t size);

/// Gives up an option, as a primitive does. `reason` is a literal.
[[noreturn]] void decline(std::string_view reason);

/// Whether there is a first option, and the primitives would accept it.
bool accepts(const Schedule& sch, const Stage& stage);

/// The loop over what is left, and then one for each of `sizes`.
Loops split(Schedule& sch, const LoopRV& loop, const std::vector<int64_t>& sizes);
LoopRV fuse(Schedule& sch, const Loops& loops);
Loops joined(std::initializer_list<Loops> lists);
void unroll(Schedule& sch, const Loops& loops);

void vectorize(Schedule& sch, const LoopRV& loop);
void bind(Schedule& sch, const LoopRV& loop, const std::string& axis);

/// Fuses each run of `loops` that has only its first extent symbolic, so that no index divides by a
/// symbol. There are three runs at most.
Loops fuse_runs(Schedule& sch, Loops loops);
/// Binds all those runs but the last to blockIdx.y and z, and returns the last.
LoopRV fuse_grid(Schedule& sch, const Loops& loops);

int read_index(const Schedule& sch, const BlockRV& block, const Buffer& buffer);
/// Has `block` alone read `buffer` through a copy.
BlockRV cache_read(Schedule& sch, const BlockRV& block, const Buffer& buffer,
                   const std::string& scope);
/// Keeps all that a block writes in `scope`.
void set_scope(Schedule& sch, const BlockRV& block, const std::string& scope);

/// The most elements, in at most 16 bytes, that every access along `axis` can move at once.
int64_t vector_width(const Nest& nest, const Operand& operand, size_t axis);

/// Moves a copy between a thread's registers and memory under `loop`, in vectors where it can. It
/// declines if that takes more than `most` elements.
void copy_at(Schedule& sch, const BlockRV& copy, const LoopRV& loop, int64_t most = 256);
/// Shares `loops`, the last of them in vectors of `width`, among the `threads` of threadIdx.x.
void spread(Schedule& sch, const Loops& loops, int64_t threads, int64_t width);

}  // namespace tilewright::rules::gpu
