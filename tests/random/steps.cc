#include "steps.h"

#include <algorithm>
#include <functional>

#include "player.h"
#include "programs.h"
#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/intrinsic.h"
#include "tilewright/schedule/plain_loops.h"
#include "tilewright/script/parse.h"

namespace tilewright::random {
namespace {

// ---------------------------------------------------------------- Primitives that need a lead-up

void split(Player& p) {
  const LoopRV loop = p.loop();
  List factors(p.dice.between(2, 3));
  for (Value& factor : factors) factor = p.factor();
  if (p.dice.percent(90)) factors[p.below(factors.size())] = {};
  p("split", {loop, factors, p.flag()});
}

void tensorize(Player& p) {
  const BlockRV block = p.block();
  const Loops loops = p.loops(block);
  const std::string type = p.sch.get(block).writes.at(p.write(block)).buffer->dtype.name();
  if (loops.empty()) throw NoLuck();
  if (!p.sch.get(block).init) {
    p("tensorize", {p.tile(loops.back(), 2)[1], "add_" + type});
    return;
  }
  if (loops.size() < 3) throw NoLuck();
  const Loops i = p.tile(loops.end()[-3], 2);
  const Loops j = p.tile(loops.end()[-2], 2);
  const Loops k = p.tile(loops.end()[-1], 2);
  p("reorder", {Loops{i[0], j[0], k[0], i[1], j[1], k[1]}});
  p("decompose_reduction", {block, k[0]});
  p("tensorize", {i[1], "product_" + type});
}

void rolling_buffer(Player& p) {
  const BlockRV block = p.block();
  const LoopRV loop = p.loop(p.consumer(block));
  p("compute_at", {block, p.dice.percent(50) ? loop : p.tile(loop, p.factor())[0]});
  p("rolling_buffer", {block, 0});
}

/// The operands stay as they are, so only temporaries change their layout.
void transform_layout(Player& p) {
  const BlockRV block = p.block();
  const size_t index = p.write(block);
  const Buffer buffer = p.sch.get(block).writes[index].buffer;
  if (p.is_parameter(buffer)) throw NoLuck();
  const IndexMap map = p.index_map(buffer->shape.size());
  p("transform_layout",
    {block, write_buffer(int64_t(index)), map, p.dice.percent(50) ? Value() : Value(7)});
}

/// Few blocks are sums of narrow numbers, so this looks for one.
void narrow_sum(Player& p) {
  Blocks sums = p.children(p.root());
  std::erase_if(sums, [&](const BlockRV& block) {
    const std::vector<BufferRegion>& reads = p.sch.get(block).reads;
    return !p.sch.get(block).init || reads.empty() || reads.back().buffer->dtype.bits > 16;
  });
  const BlockRV block = p.one_of(sums);
  p.dice.percent(50) ? p("widen_sum", {block}) : p("unsign_factor", {block, p.read(block)});
}

/// Brings the last loop of some neighbouring blocks, or its tiles, to the front of each.
void merge_online(Player& p) {
  const Value size = p.dice.percent(50) ? p.factor() : Value();
  Loops fronts;
  for (const BlockRV& block : p.run_of(p.children(p.root()), 2)) {
    Loops loops = p.loops(block);
    if (loops.empty()) throw NoLuck();
    if (!size.is_none()) loops.back() = p.tile(loops.back(), size)[0];
    std::ranges::rotate(loops, loops.end() - 1);
    if (loops.size() > 1) p("reorder", {loops});
    fronts.push_back(loops[0]);
  }
  p("merge_online", {fronts});
}

/// Hiding a read is harmless if nothing writes the buffer.
void hide_access(Player& p) {
  const BlockRV block = p.block();
  const size_t index = p.read(block);
  const Buffer buffer = p.sch.get(block).reads[index].buffer;
  bool is_constant = p.is_parameter(buffer) && p.sch.get(block).matches.empty();
  for_each<Block>(p.sch.func()->body, [&](const Block& other) {
    is_constant =
        is_constant && std::ranges::count(other.writes, buffer, &BufferRegion::buffer) == 0;
  });
  if (!is_constant) throw NoLuck();
  p("unsafe_hide_buffer_access", {block, "read", List{index}});
}

/// A block may always claim to read the whole of a buffer.
void annotate_access(Player& p) {
  const BlockRV block = p.block();
  const size_t index = p.read(block);
  std::vector<Expr> ends;
  for (const Expr& extent : p.sch.get(block).reads[index].buffer->shape) {
    ends.insert(ends.end(), {integer(0), extent});
  }
  p("annotate_buffer_access",
    {block, index, "read", IndexMap::from(p.rank(block), [&](const auto&) { return ends; })});
}

using Move = std::function<void(Player&)>;

/// A move that draws a block, and the primitive's arguments from it.
Move on_block(std::string_view name, List (*arguments)(Player&, BlockRV)) {
  return [=](Player& p) { p(name, arguments(p, p.block())); };
}

std::vector<Move> make_moves() {
  std::vector<Move> moves;
  const auto add = [&](size_t weight, const Move& move) {
    moves.insert(moves.end(), weight, move);
  };
#define TW_MOVE(weight, name, ...) \
  add(weight,                      \
      on_block(name, [](Player& p [[maybe_unused]], BlockRV b) { return List{__VA_ARGS__}; }))
  add(8, split);
  add(3, tensorize);
  add(4, rolling_buffer);
  add(3, transform_layout);
  add(4, narrow_sum);
  add(3, merge_online);
  add(1, hide_access);
  add(1, annotate_access);
  TW_MOVE(4, "fuse", p.run_of(p.loops(b), 2), p.flag());
  TW_MOVE(5, "reorder", p.dice.shuffled(p.run_of(p.dice.shuffled(p.loops(b)), 2)));
  TW_MOVE(1, "reorder_block_iter_var", b, p.dice.permutation(p.rank(b)));
  TW_MOVE(1, "add_unit_loop", p.dice.percent(50) ? Value(b) : p.loop(b));
  TW_MOVE(3, "parallel", p.loop(b), true);
  TW_MOVE(6, "vectorize", p.loop(b), true);
  TW_MOVE(1, "bind", p.loop(b), p.dice.pick({"blockIdx.x", "threadIdx.x", "vthread.x"}), true);
  TW_MOVE(2, "cache_read", b, p.read(b), p.scope(), p.dice.percent(70) ? Blocks() : Blocks{b});
  TW_MOVE(3, "cache_write", b, p.write(b), p.scope(),
          p.dice.percent(80) ? Blocks() : Blocks{p.consumer(b)});
  TW_MOVE(1, "reindex_cache_read", b, p.read(b), p.scope(), p.index_map(p.rank(b), true));
  TW_MOVE(1, "reindex_cache_write", b, p.write(b), p.scope(), p.index_map(p.rank(b), true));
  TW_MOVE(1, "reindex", b, p.dice.percent(50) ? List{"read", p.read(b)} : List{"write", p.write(b)},
          true);
  TW_MOVE(1, "cache_inplace", b, p.read(b), p.scope());
  TW_MOVE(1, "cache_index", b, "global", p.dice.between(0, 2));
  TW_MOVE(1, "read_at", p.loop(b), b, p.read(b), p.scope());
  TW_MOVE(1, "write_at", p.loop(b), b, p.write(b), p.scope());
  TW_MOVE(2, "recompute", b, Blocks{p.consumer(b)});
  TW_MOVE(2, "merge", Loops{p.loop(b), p.loop()});
  TW_MOVE(1, "loop_partition", p.loop(b), List{p.factor(), std::nullopt}, p.flag());
  TW_MOVE(2, "blockize", p.dice.percent(80) ? Value(p.loop(b)) : p.run_of(p.children(p.loop(b)), 1),
          p.flag());
  TW_MOVE(2, "decompose_padding", b, p.loop(b));
  TW_MOVE(4, "fuse_reduction_epilogue", b, p.consumer(b));
  TW_MOVE(7, "compute_at", b, p.loop(p.consumer(b)), p.flag(), p.dice.pick({-1, -1, -2, 0}), true);
  TW_MOVE(6, "reverse_compute_at", b, p.loop(p.producer(b)), p.flag(), p.dice.pick({-1, -1, -2}),
          true);
  TW_MOVE(2, "compute_inline", b);
  TW_MOVE(2, "reverse_compute_inline", b);
  TW_MOVE(3, "decompose_reduction", b, p.loop(b));
  TW_MOVE(3, "rfactor", p.loop(b), p.dice.between(-1, 1));
  TW_MOVE(1, "rfactor", p.loop(b), p.dice.between(-1, 1), true);
  add(3, [](Player& p) {
    Blocks sums = p.children(p.root());
    std::erase_if(sums, [&](const BlockRV& block) { return !p.sch.get(block).init; });
    p("skip_zeros", {p.one_of(sums)});
  });
  TW_MOVE(2, "winograd", b, 2);  // Larger tiles would round.
  TW_MOVE(1, "storage_align", b, p.write(b), p.dice.between(-1, 1), 8, p.dice.between(0, 3));
  TW_MOVE(1, "set_scope", b, p.write(b), p.scope());
  TW_MOVE(1, "unsafe_set_dtype", b, p.write(b), "float64");  // It holds every value exactly.
  TW_MOVE(2, "transform_block_layout", b, p.index_map(p.rank(b)));
#undef TW_MOVE
  add(2, [](Player& p) {
    const LoopRV loop = p.loop();
    if (as_int(p.sch.get(loop).extent).value_or(0) > 9) throw NoLuck();  // It would compile slowly.
    p("unroll", {loop});
  });
  add(1, [](Player& p) {
    const BlockRV block = p.block();
    List padding(p.rank(block));
    for (Value& multiple : padding) multiple = p.dice.pick({1, 2, 4});
    p("pad_einsum", {block, padding, p.flag()});
  });
  add(1, [](Player& p) {
    const Value place = p.block_or_loop();
    p("annotate", {place, "note", p.dice.pick<Value>({3, 0.5, true, "a \"b\"", List{1, "c"}})});
    if (p.dice.percent(50)) p("unannotate", {place, "note"});
  });
  add(1, [](Player& p) {
    p.tile(p.loop(), p("sample_categorical", {List{2, 3, 4}, List{0.25, 0.25, 0.5}}));
  });
  add(3, [](Player& p) {
    const LoopRV loop = p.loop();
    p("split", {loop, p.dice.percent(70) ? p("sample_perfect_tile", {loop, p.dice.between(2, 3)})
                                         : p("sample_partitioned_tile", {loop, 3, 1, 2})});
  });
  add(1, [](Player& p) {
    const BlockRV block = p.block();
    p("compute_at", {block, p("sample_compute_location", {block})});
  });
  add(1, [](Player& p) {
    p("get_output_blocks", {p.root()});
    p("enter_postproc", {});
  });
  return moves;
}

/// Splits that overshoot and producers that are computed again multiply, until no check would end.
void require_few_iterations(const PrimFunc& func) {
  constexpr double kMostIterations = 4e6;
  arith::Analyzer analyzer;
  for (const Var& symbol : symbols_of(func))
    analyzer.bind(symbol, range(integer(kSymbolBound + 1)));
  double total = 0;
  const auto count = [&](const auto& self, const Stmt& body, double times) -> void {
    walk(body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (!loop) return true;
      const arith::Interval extent = analyzer.bounds(loop->extent);
      const double trips = times * static_cast<double>(extent.has_hi() ? extent.hi : kSymbolBound);
      total += trips;
      const arith::Analyzer::Scope scope(analyzer);
      analyzer.bind(*loop);
      self(self, loop->body, trips);
      return false;
    });
  };
  count(count, func->body, 1);
  if (total > kMostIterations) throw NoLuck();
}

// ------------------------------------------------------------------------------------ Intrinsics

/// `body` over the views A, B and C, which have `rank` axes of 2 and any strides.
PrimFunc tile_function(DType dtype, int rank, std::string_view reads, std::string_view body) {
  std::string text = "@T.prim_func\ndef tile(pA: T.handle, pB: T.handle, pC: T.handle):\n";
  for (const char name : {'A', 'B', 'C'}) {
    text += fmt::format(
        "    {0}0 = T.int64()\n    {0}1 = T.int64()\n"
        "    {0} = T.match_buffer(p{0}, {1}, \"{2}\", offset_factor=1, strides=[{3}])\n",
        name, rank == 1 ? "(2,)" : "(2, 2)", dtype.name(),
        fmt::format(fmt::runtime(rank == 1 ? "{0}0" : "{0}0, {0}1"), name));
  }
  text += fmt::format("    with T.block(\"root\"):\n        T.reads({})\n        T.writes(C[{}]){}",
                      reads, rank == 1 ? "0:2" : "0:2, 0:2", body);
  return parse_function(text);
}

}  // namespace

void register_intrinsics() {
  for (const DType dtype :
       {kFloat32, kFloat64, kFloat16, kBFloat16, kInt8, kInt16, kInt32, kInt64}) {
    constexpr std::string_view kTwo = "A[0:2], B[0:2]";
    register_intrinsic("add_" + dtype.name(), {tile_function(dtype, 1, kTwo, R"(
        for i in range(2):
            with T.block("add"):
                v = T.axis.remap("S", [i])
                C[v] = A[v] + B[v]
)"),
                                               tile_function(dtype, 1, kTwo, R"(
        C[1] = B[1] + A[1]
        C[0] = B[0] + A[0]
)")});
    constexpr std::string_view kThree = "C[0:2, 0:2], A[0:2, 0:2], B[0:2, 0:2]";
    register_intrinsic("product_" + dtype.name(), {tile_function(dtype, 2, kThree, R"(
        for i, j, k in T.grid(2, 2, 2):
            with T.block("product"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
)"),
                                                   tile_function(dtype, 2, kThree, R"(
        for j, i in T.grid(2, 2):
            C[i, j] = C[i, j] + (A[i, 1] * B[1, j] + A[i, 0] * B[0, j])
)")});
  }
}

void random_step(Schedule& sch, uint64_t seed, bool is_for_gpu, Tallies& tallies) {
  static const std::vector<Move> kMoves = make_moves();
  Dice dice(seed);
  Move move = is_for_gpu && dice.percent(50) ? bind_nest : kMoves[dice.below(kMoves.size())];
  // Until then, the other steps have to work round the plain loops.
  if (schedule::has_plain_loops(sch.func()) && dice.percent(50))
    move = [](Player& p) { p("make_blocks", {}); };
  for (int draw = 0; draw < 5; ++draw) {
    // Only the steps that stay in the schedule count as accepted.
    Schedule trial = sch;
    Tallies drawn;
    Player player(trial, dice, drawn);
    bool is_accepted = true;
    try {
      move(player);
      require_few_iterations(trial.func());
    } catch (const NoLuck&) {
      is_accepted = false;
    }
    for (const auto& [name, tally] : drawn) {
      tallies[name].tried += tally.tried;
      tallies[name].accepted += is_accepted ? tally.accepted : 0;
    }
    if (!is_accepted) continue;
    sch = std::move(trial);
    return;
  }
}

}  // namespace tilewright::random
