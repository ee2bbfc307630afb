// Kernels in which a team of threads takes each row through a chain of reductions and maps.
#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <span>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {
namespace {

/// The most elements of a row that a thread keeps.
constexpr int64_t kMostKept = 64;
/// The loads that a thread has in flight when it streams through a long row.
constexpr int64_t kUnrolledSteps = 4;

struct Plan {
  int64_t team = 1;  // The threads of a row.
  int64_t rows = 1;  // In a block.
  int64_t width = 1;
  bool keeps_rows = false;
  int64_t splits = 1;  // The blocks of a row.
};

/// A member, and how it goes along a row.
struct Link : Member {
  std::vector<size_t> columns;   // None if it has one value for each row.
  double operations = 0;         // For each element. What is the same along the row is done once.
  bool is_needed_later = false;  // Outside the chain.
  size_t behind = 0;             // As in the chain.

  /// Whether the operand's last indices but `behind` are just the columns, and no other has one.
  bool runs_along(const Operand& operand) const {
    if (columns.empty() || operand.indices.size() < columns.size() + behind) return false;
    const size_t first = operand.indices.size() - columns.size() - behind;
    for (size_t i = 0; i < operand.indices.size(); ++i) {
      if (i >= first && i - first < columns.size()
              ? !operand.indices[i].is(nest.axes[columns[i - first]].loop.var)
              : moves(operand.dimensions[i].axes))
        return false;
    }
    return true;
  }
  bool moves(const AxisSet& axes) const {
    return std::ranges::any_of(columns, [&](size_t axis) { return axes[axis]; });
  }
};

struct Chain {
  std::vector<Link> links;
  std::vector<Expr> extents;  // Of the columns.
  int64_t length = 1;
  double rows = 1;
  bool is_symbolic = false;
  /// The inputs that are read along the row more than once, or under a mask, which would stop a
  /// load from being a vector.
  std::vector<Buffer> shared_inputs;
  /// The axes that come after the columns in memory. If there are any, neighbouring threads take
  /// neighbouring rows.
  size_t behind = 0;
  std::vector<Buffer> reshaped;  // The inputs whose indices have remainders.

  static std::optional<Chain> of(Schedule& sch, const std::vector<Member>& members) {
    Chain chain;
    const auto first =
        std::ranges::find_if(members, [](const Member& each) { return each.nest.is_reduction(); });
    if (first == members.end()) return std::nullopt;
    for (const Axis& axis : first->nest.axes) {
      if (!axis.is_reduction) chain.rows *= real(axis.extent);
      if (!axis.is_reduction || axis.extent == 1) continue;
      chain.extents.push_back(sch.get(axis.loop).extent);
      chain.length *= axis.extent;
      chain.is_symbolic |= axis.is_symbolic;
    }
    if (chain.extents.empty()) return std::nullopt;
    if (revisits_rows(members, *first)) chain.behind = axes_behind(first->nest);
    for (const Member& member : members) {
      if (!chain.add(sch, member, members)) return std::nullopt;
    }
    return chain;
  }

  const Link* writer_of(const Buffer& buffer) const {
    const auto found = std::ranges::find_if(
        links, [&](const Link& link) { return link.nest.output.buffer == buffer; });
    return found == links.end() ? nullptr : &*found;
  }

 private:
  static bool revisits_rows(const std::vector<Member>& members, const Member& reduction) {
    return std::any_of(&reduction + 1, members.data() + members.size(), [&](const Member& later) {
      return later.nest.points() >= reduction.nest.points();
    });
  }

  static size_t axes_behind(const Nest& nest) {
    for (const Operand& input : nest.inputs) {
      if (input.indices.size() != nest.axes.size()) continue;
      size_t count = 0;
      bool moves = false;
      for (auto dimension = input.dimensions.rbegin(); dimension != input.dimensions.rend();
           ++dimension, ++count) {
        for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
          if (dimension->axes[axis] && nest.axes[axis].is_reduction) return moves ? count : 0;
        }
        moves |= dimension->size > 1;
      }
    }
    return 0;
  }

  bool add(Schedule& sch, const Member& member, const std::vector<Member>& members) {
    Link link{member};
    link.behind = behind;
    const Nest& nest = member.nest;
    const bool is_whole = nest.points() == rows * real(length);
    if (!is_whole && (nest.is_reduction() || nest.points() != rows)) return false;
    for (size_t axis = nest.axes.size(); is_whole && axis-- > 0;) {
      const bool is_column = nest.is_reduction() ? nest.axes[axis].is_reduction
                                                 : axis + behind < nest.axes.size() &&
                                                       link.columns.size() < extents.size();
      if (is_column && nest.axes[axis].extent > 1) link.columns.insert(link.columns.begin(), axis);
    }
    const auto has_extent = [&](size_t axis, const Expr& extent) {
      return identical(sch.get(nest.axes[axis].loop).extent, extent);
    };
    if (is_whole && !std::ranges::equal(link.columns, extents, has_extent)) return false;
    if (is_whole && !nest.is_reduction() && &member != &members.back() &&
        !link.runs_along(nest.output))
      return false;

    link.operations =
        std::max(1.0, !is_whole || !sch.get(member.block).body.as<Store>()
                          ? nest.operations
                          : count_operations(rewrite(nest.value, [&](const Expr& node) -> Expr {
                              const bool is_fixed = node.as<Load>() &&
                                                    node.as<Load>()->buffer != nest.output.buffer &&
                                                    !link.moves(nest.axes_in(node));
                              return is_fixed ? Var("fixed", node.dtype()) : node;
                            })));
    for_each<Load>(sch.get(member.block).body, [&](const Load& read) {
      for (const Expr& index : read.indices) {
        for_each<Binary>(index, [&](const Binary& node) {
          if (node.op == BinaryOp::kFloorMod) reshaped.push_back(read.buffer);
        });
      }
    });
    bool is_conditional = false;
    for_each<Call>(nest.value,
                   [&](const Call& call) { is_conditional |= call.op == Op::kIfThenElse; });
    // A thread can read only its own part of a row that the chain has made.
    for (const Operand& input : nest.inputs) {
      const Link* writer = writer_of(input.buffer);
      const bool is_row = writer && !writer->nest.is_reduction() && !writer->columns.empty();
      if (writer && (is_row ? !link.runs_along(input) : link.moves(input.axes))) return false;
      const auto reads_along = [&](const Link& other) {
        return std::ranges::any_of(other.nest.inputs, [&](const Operand& read) {
          return read.buffer == input.buffer && other.runs_along(read);
        });
      };
      if (!writer && link.runs_along(input) &&
          (is_conditional || std::ranges::any_of(links, reads_along)) &&
          std::ranges::count(shared_inputs, input.buffer) == 0)
        shared_inputs.push_back(input.buffer);
    }
    Schedule trial = sch;
    const Blocks readers = *trial.get_consumers(member.block);
    const auto is_outside = [&](const BlockRV& reader) {
      return std::ranges::none_of(
          members, [&](const Member& each) { return each.block.block == reader.block; });
    };
    link.is_needed_later =
        std::ranges::any_of(readers, is_outside) ||
        std::ranges::count(sch.func()->params, nest.output.buffer, &Param::buffer) > 0;
    links.push_back(std::move(link));
    return true;
  }
};

/// Whether every link that reads the buffer reads it along the row.
bool is_read_along(const Chain& chain, const Buffer& buffer) {
  return std::ranges::all_of(chain.links, [&](const Link& link) {
    return std::ranges::all_of(link.nest.inputs, [&](const Operand& input) {
      return input.buffer != buffer || link.runs_along(input);
    });
  });
}

int64_t width_of(const Chain& chain, const Link& link, const Operand& operand) {
  if (chain.is_symbolic || link.columns.empty() || chain.behind > 0) return 1;
  const bool is_whole_rows = link.runs_along(operand) && operand.buffer->strides.empty() &&
                             identical({operand.buffer->shape.end() - std::ssize(chain.extents),
                                        operand.buffer->shape.end()},
                                       chain.extents);
  if (!is_whole_rows) return vector_width(link.nest, operand, link.columns.back());
  const int64_t most = kVectorBytes / operand.buffer->dtype.bytes();
  return chain.rows == 1 ? most : std::gcd(most, chain.length);
}

Work work_of(const Chain& chain, const Plan& plan, const Gpu& gpu) {
  constexpr double kLine = 128, kSector = 32, kAddressing = 4, kShuffleCycles = 30;
  const double steps = tiles(chain.length, plan.team * plan.width * plan.splits);
  const double elements = steps * real(plan.width), team = real(plan.team);
  const double abreast = chain.behind > 0 ? real(plan.rows) : team;
  Work work{.blocks = std::ceil(chain.rows / real(plan.rows)) * real(plan.splits),
            .threads = real(plan.team * plan.rows),
            .instructions = 6 * kAddressing};
  std::vector<Buffer> seen;
  for (const Link& link : chain.links) {
    const Nest& nest = link.nest;
    const bool is_narrow = nest.output.buffer->dtype.bytes() < 4;
    work.instructions += (link.columns.empty() ? 1 : elements) * (link.operations + is_narrow);
    bool loads = false;
    const auto move = [&](const Operand& operand) {
      const bool is_new = std::ranges::count(seen, operand.buffer) == 0;
      if (!is_new && plan.keeps_rows) return;
      seen.push_back(operand.buffer);
      // A second pass finds a row in the cache only if few are in flight.
      const double footprint = operand.footprint(nest.whole());
      const double in_flight =
          std::min(1.0,
                   real(gpu.multiprocessors) * gpu.threads_per_multiprocessor / team / chain.rows) *
          footprint;
      work.memory_bytes +=
          is_new ? footprint : footprint * std::min(1.0, in_flight / real(gpu.l2_bytes / 2));
      if (!is_new && link.moves(operand.axes)) work.instructions += elements;
      if (!link.moves(operand.axes)) return;
      const double bytes = real(operand.buffer->dtype.bytes());
      const double count = elements / real(std::gcd(plan.width, width_of(chain, link, operand)));
      const bool is_dense =
          chain.behind > 0 || std::abs(nest.stride(operand, link.columns.back()).value_or(1)) <= 1;
      const double piece = std::min(abreast, real(gpu.warp_size)) * real(plan.width) * bytes;
      work.instructions += count * kAddressing;
      work.cache_cycles +=
          count * (is_dense ? std::ceil(piece / kLine) * std::max(gpu.warp_size / abreast, 1.0)
                            : gpu.warp_size);
      work.block_bytes +=
          work.threads * elements * (is_dense ? bytes * std::max(kSector / piece, 1.0) : kSector);
      work.registers +=
          std::min(elements, plan.keeps_rows ? elements : real(kUnrolledSteps * plan.width)) *
          bytes / 4;
      loads |= &operand != &nest.output;
    };
    for (const Operand& input : nest.inputs) {
      const Link* writer = chain.writer_of(input.buffer);
      if (!writer) move(input);
      if (!writer || plan.keeps_rows || writer->nest.is_reduction() || writer->columns.empty())
        continue;
      work.instructions += elements * writer->operations;
      for (const Operand& source : writer->nest.inputs) {
        if (!chain.writer_of(source.buffer)) move(source);
      }
    }
    if (link.is_needed_later) move(nest.output);
    if (loads)
      work.waiting += kMemoryLatency * (plan.keeps_rows ? &link == chain.links.data() ? 1 : 0.5
                                                        : std::ceil(steps / kUnrolledSteps));
    if (!nest.is_reduction()) continue;
    const double in_warp = chain.behind > 0 ? 1 : std::min(team, real(gpu.warp_size));
    const double shuffles = std::log2(in_warp), warps = team > in_warp ? team / in_warp : 0;
    work.instructions += (shuffles + warps) * 3;
    work.cache_cycles += shuffles + warps;
    work.waiting += shuffles * kShuffleCycles + (warps > 0 ? 3 * kBarrierCycles : 0);
  }
  if (plan.keeps_rows && chain.links.size() > 2) work.registers += elements;
  return work;
}

class Builder {
 public:
  Builder(Schedule& sch, const Chain& chain, const Plan& plan)
      : sch_(sch), chain_(chain), plan_(plan) {}

  /// Each block of a row takes every n-th stretch of it, and a second kernel adds them up.
  void apply_split(const Gpu& gpu) {
    const Link& link = chain_.links[0];
    auto [rows, columns] = sorted_loops(link);
    *sch_.reorder(joined({rows, columns}));
    const Loops parts = split(sch_, fuse(sch_, columns), {plan_.splits, plan_.team * plan_.width});
    const BlockRV partial = *sch_.rfactor(parts[1], -1);
    schedule_alone(sch_, link.block,
                   chain_.links.size() > 1 ? std::optional(chain_.links[1].block) : std::nullopt,
                   gpu);
    rows = *sch_.get_loops(partial);
    columns = {rows.end()[-3], rows.end()[-1]};
    rows.erase(rows.end() - 3);
    rows.pop_back();
    *sch_.reorder(joined({rows, columns}));
    bind_rows(rows);
    along_row(partial, columns);
  }

  void apply() {
    std::vector<std::pair<BlockRV, const Link*>> moved,
        saved;  // In order. A moved copy has no link.
    Blocks kept;
    for (const Buffer& buffer : chain_.shared_inputs) {
      if (!plan_.keeps_rows || !is_read_along(chain_, buffer) ||
          std::ranges::count(chain_.reshaped, buffer) > 0)
        continue;
      Blocks readers;
      for (const Link& link : chain_.links) {
        if (std::ranges::count(link.nest.inputs, buffer, &Operand::buffer) > 0)
          readers.push_back(link.block);
      }
      kept.push_back(
          *sch_.cache_read(readers[0], read_index(sch_, readers[0], buffer), "local", readers));
      moved.emplace_back(kept.back(), nullptr);
    }
    for (const Link& link : std::span(chain_.links).first(chain_.links.size() - 1)) {
      const bool is_row = !link.nest.is_reduction() && !link.columns.empty();
      if (is_row && !plan_.keeps_rows) {
        if (link.is_needed_later) decline("a row that is needed later is too long for registers");
        *sch_.compute_inline(link.block);
        continue;
      }
      if (link.is_needed_later) {
        saved.emplace_back(*sch_.cache_write(link.block, 0, "local", later_blocks(link)), &link);
      } else {
        set_scope(sch_, link.block, "local");
      }
      if (is_row) kept.push_back(link.block);
      moved.emplace_back(link.block, &link);
    }

    const Link& last = chain_.links.back();
    const auto [rows, columns] = sorted_loops(last);
    if (rows.size() + columns.size() > 1) *sch_.reorder(joined({rows, columns}));
    Loops outer = rows;
    if (outer.empty())
      outer = {*sch_.add_unit_loop(columns.empty() ? Value(last.block) : columns[0])};
    // Nothing can move under the rows until all its readers are there.
    if (!saved.empty()) {
      outer = {fuse(sch_, outer)};
      for (const auto& [copy, link] : saved) {
        Loops own = *sch_.get_loops(copy);
        own.resize(own.size() - link->columns.size() * !link->nest.is_reduction());
        outer.push_back(own.empty() ? *sch_.add_unit_loop((*sch_.get_loops(copy)).empty()
                                                              ? Value(copy)
                                                              : (*sch_.get_loops(copy))[0])
                                    : fuse(sch_, own));
      }
      outer = {*sch_.run<LoopRV>("merge", outer)};
    }
    bind_rows(outer);
    for (size_t i = moved.size(); i-- > 0;) {
      const BlockRV block = moved[i].first;
      *sch_.compute_at(block, row_, false, -1, kExtended);
      const auto found = std::ranges::find(kept, block.block, &BlockRV::block);
      if (found == kept.end() || starts_with_row(block)) continue;
      *sch_.compute_inline(block);
      kept.erase(found);
      moved.erase(moved.begin() + static_cast<std::ptrdiff_t>(i));
    }
    for (const auto& [copy, link] : saved) moved.emplace_back(copy, nullptr);
    for (const auto& [block, link] : moved) {
      const Loops own = loops_inside(sch_, block, row_);
      if (own.size() != (link ? link->columns.size() : own.empty() ? 0 : chain_.extents.size()))
        decline("a block of the chain needs more than its own row");
      along_row(block, own);
    }
    along_row(last.block, loops_inside(sch_, last.block, row_));
    for (const BlockRV& block : kept) lay_out_by_thread(block);
  }

 private:
  static std::pair<Loops, Loops> sorted_loops(const Link& link) {
    std::pair<Loops, Loops> sorted;
    for (size_t axis = 0; axis < link.nest.axes.size(); ++axis)
      (std::ranges::count(link.columns, axis) > 0 || link.nest.axes[axis].is_reduction
           ? sorted.second
           : sorted.first)
          .push_back(link.nest.axes[axis].loop);
    return sorted;
  }

  Blocks later_blocks(const Link& link) const {
    Blocks blocks;
    for (const Link* later = &link + 1; later <= &chain_.links.back(); ++later)
      blocks.push_back(later->block);
    return blocks;
  }

  /// Under a mask a block makes only part of a row. Unless that part comes first, each element
  /// would be made by one thread and read by another.
  bool starts_with_row(const BlockRV& block) const {
    const Loops own = loops_inside(sch_, block, row_);
    const std::optional<Nest> nest = Nest::of(sch_, block, own);
    if (!nest || own.size() != chain_.extents.size()) return false;
    for (size_t i = 1; i < own.size(); ++i) {
      if (!identical(sch_.get(own[i]).extent, chain_.extents[i])) return false;
    }
    return nest->output.indices[nest->output.indices.size() - own.size() - chain_.behind].is(
        own[0].var);
  }

  void bind_rows(const Loops& rows) {
    LoopRV grid = row_ = fuse_grid(sch_, rows);
    if (plan_.rows > 1) {
      const Loops parts = split(sch_, row_, {plan_.rows});
      grid = parts[0];
      bind(sch_, row_ = parts[1], chain_.behind > 0 ? "threadIdx.x" : "threadIdx.y");
    }
    bind(sch_, grid, "blockIdx.x");
  }

  void bind_team(const LoopRV& loop) {
    if (plan_.team > 1) bind(sch_, loop, chain_.behind > 0 ? "threadIdx.y" : "threadIdx.x");
  }

  /// A divisor of `steps` needs no guard.
  static int64_t unrolling(int64_t steps) {
    for (const int64_t count : {4, 5, 6, 3, 7, 2}) {
      if (steps % count == 0) return count;
    }
    return std::min(steps, kUnrolledSteps);
  }

  /// Lowering cannot shrink a copy whose indices take an axis apart, so that has the block's axes.
  BlockRV copy_for(const BlockRV& block, const Buffer& buffer) {
    if (std::ranges::count(chain_.reshaped, buffer) == 0)
      return cache_read(sch_, block, buffer, "local");
    const BlockRV copy =
        *sch_.run<BlockRV>("reindex", block, read_buffer(read_index(sch_, block, buffer)));
    set_scope(sch_, copy, "local");
    return copy;
  }

  /// What a block reads from memory in whole vectors.
  std::vector<Buffer> dense_inputs(const BlockRV& block, const Loops& columns) const {
    const std::optional<Nest> nest = Nest::of(sch_, block, columns, Bodies::kAnyUpdate);
    std::vector<Buffer> buffers;
    if (!nest || plan_.width == 1 ||
        (columns.size() > 1 && nest->axes.back().extent % plan_.width != 0))
      return buffers;
    for (const Operand& input : nest->inputs) {
      if (input.buffer->scope != "local" &&
          nest->stride(input, columns.size() - 1, plan_.width) == 1 &&
          std::ranges::count(nest->inputs, input.buffer, &Operand::buffer) == 1)
        buffers.push_back(input.buffer);
    }
    return buffers;
  }

  void along_row(const BlockRV& block, const Loops& columns) {
    if (columns.empty()) return;
    const int64_t steps = ceil_div(chain_.length, plan_.team * plan_.width * plan_.splits);
    const int64_t unrolled = plan_.keeps_rows     ? steps
                             : chain_.is_symbolic ? kUnrolledSteps
                                                  : unrolling(steps);
    const std::vector<Buffer> dense = dense_inputs(block, columns);
    const Loops parts = split(sch_, fuse(sch_, columns), {unrolled, plan_.team, plan_.width});
    if (!sch_.get(block).init) {
      bind_team(parts[2]);
      unroll(sch_, {parts[1]});
      return vectorize(sch_, parts[3]);
    }
    // The terms of a sum are taken one by one, so vectors of them are copied first.
    for (const Buffer& buffer : dense)
      (void)sch_.attempt([&] { copy_at(sch_, copy_for(block, buffer), parts[2], plan_.width); });
    bind_team(parts[2]);
    unroll(sch_, {parts[1], parts[3]});
  }

  /// Puts each thread's elements of a row side by side, so that lowering keeps only those.
  void lay_out_by_thread(const BlockRV& block) {
    const size_t rank = sch_.get(block).writes[0].buffer->shape.size(),
                 count = chain_.extents.size();
    if (count == 1 && chain_.length <= plan_.team * plan_.width) return;
    const IndexMap map = IndexMap::from(rank, [&](std::vector<Expr> indices) {
      const auto end = indices.end() - static_cast<std::ptrdiff_t>(chain_.behind);
      std::rotate(end - static_cast<std::ptrdiff_t>(count), end, indices.end());
      Expr column = integer(0);
      for (size_t i = 0; i < count; ++i)
        column = column * *as_int(chain_.extents[i]) + indices[rank - count + i];
      indices.resize(rank - count);
      indices.insert(indices.end(),
                     {floormod(floordiv(column, plan_.width), plan_.team),
                      floordiv(column, plan_.width * plan_.team), floormod(column, plan_.width)});
      return indices;
    });
    *sch_.run("transform_layout", block, write_buffer(0), map, Value(), true);
  }

  Schedule& sch_;
  const Chain& chain_;
  const Plan& plan_;
  LoopRV row_;
};

}  // namespace

Stage row_teams(Schedule& sch, const std::vector<Member>& members, const Gpu& gpu, Splits splits) {
  std::optional<Chain> found = Chain::of(sch, members);
  if (!found) return {};
  const auto chain = std::make_shared<const Chain>(*std::move(found));
  int64_t widest = 1;
  for (const Link& link : chain->links) {
    for (const Operand& input : link.nest.inputs) {
      if (!chain->writer_of(input.buffer)) widest = std::max(widest, width_of(*chain, link, input));
    }
  }
  Stage stage;
  const auto add = [&](const Plan& plan) {
    const Work work = work_of(*chain, plan, gpu);
    if (!fits(work, gpu)) return;
    const double count = real(plan.splits);
    stage.push_back(
        {cycles(work, gpu) +
             (plan.splits > 1 ? combining_cycles(4 * chain->rows * count, count, gpu) : 0),
         {2, plan.team, plan.rows, plan.width, plan.keeps_rows, plan.splits},
         [chain, plan, gpu](Schedule& each) {
           Builder builder(each, *chain, plan);
           plan.splits > 1 ? builder.apply_split(gpu) : builder.apply();
         }});
  };
  if (chain->behind > 0) {
    for (int64_t team = 1; team <= 64 && team <= chain->length; team *= 2) {
      for (int64_t rows = 16; rows <= 256; rows *= 2) {
        if (team * rows >= 2 * gpu.warp_size && team * rows <= gpu.threads_per_block)
          add({team, rows, 1, !chain->is_symbolic && ceil_div(chain->length, team) <= kMostKept});
      }
    }
    return stage;
  }
  for (int64_t width = widest; width >= std::max<int64_t>(widest / 2, 1); width /= 2) {
    for (const int64_t team : {2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 384, 512, 1024}) {
      if (team * width >= 2 * chain->length && !(chain->is_symbolic && team <= 512)) break;
      const int64_t steps = ceil_div(chain->length, team * width);
      const bool keeps_rows = !chain->is_symbolic && steps * width <= kMostKept;
      for (int64_t rows = std::max<int64_t>(gpu.warp_size / team, 1);
           rows == 1 || rows * team <= 256; rows *= 2) {
        add({team, rows, width, keeps_rows});
        if (real(rows) >= chain->rows) break;
      }
      if (splits == Splits::kNo || team < 128) continue;
      const double threads = 4.0 * gpu.multiprocessors * gpu.threads_per_multiprocessor;
      for (int64_t count = 2; count * 2 <= steps && chain->rows * real(count * team) <= threads;
           count *= 2)
        add({team, 1, width, false, count});
    }
  }
  return stage;
}

}  // namespace tilewright::rules::gpu
