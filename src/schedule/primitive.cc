#include "tilewright/schedule/primitive.h"

#include <unordered_map>

#include "tilewright/schedule/primitives.h"

namespace tilewright {
namespace {

using namespace schedule;
using Role = Parameter::Role;
using Names = Parameter::Names;

// ------------------------------------------------------------- From values to typed arguments

struct Argument {
  const State& state;
  const Value& value;
  std::string_view name;

  template <class T>
  const T& get(std::string_view expected) const {
    if (!value.as<T>()) refuse("`{}` must be {}", name, expected);
    return *value.as<T>();
  }
};

template <class T>
struct As {};

const Value& convert(const Argument& a, As<Value>) { return a.value; }
const std::string& convert(const Argument& a, As<std::string>) {
  return a.get<std::string>("a string");
}
const IndexMap& convert(const Argument& a, As<IndexMap>) { return a.get<IndexMap>("an index map"); }
const LoopRV& convert(const Argument& a, As<LoopRV>) { return a.get<LoopRV>("a loop"); }
LoopAt convert(const Argument& a, As<LoopAt>) { return locate(a.state, a.get<LoopRV>("a loop")); }
BlockAt convert(const Argument& a, As<BlockAt>) {
  return locate(a.state, a.get<BlockRV>("a block"));
}

Place convert(const Argument& a, As<Place>) {
  if (const auto* loop = a.value.as<LoopRV>()) return locate(a.state, *loop);
  return locate(a.state, a.get<BlockRV>("a block or a loop"));
}

int64_t convert(const Argument& a, As<int64_t>) {
  if (const auto* expr = a.value.as<Expr>()) {
    if (const auto value = as_int(a.state.evaluate(*expr))) return *value;
  }
  return a.get<int64_t>("an integer");
}

bool convert(const Argument& a, As<bool>) {
  return a.value.as<bool>() ? *a.value.as<bool>() : convert(a, As<int64_t>{}) != 0;
}

double convert(const Argument& a, As<double>) {
  if (const auto* value = a.value.as<int64_t>()) return static_cast<double>(*value);
  const auto* expr = a.value.as<Expr>();
  return expr && expr->as<FloatImm>() ? expr->as<FloatImm>()->value : a.get<double>("a number");
}

Expr convert(const Argument& a, As<Expr>) {
  if (a.value.is_none()) return {};
  if (const auto* value = a.value.as<int64_t>()) return integer(*value);
  Expr value = a.state.evaluate(a.get<Expr>("integers or None"));
  if (!value.dtype().is_integer()) refuse("`{}` must be integers or None", a.name);
  return value;
}

BufferIndex convert(const Argument& a, As<BufferIndex>) {
  const auto* pair = a.value.as<Value::List>();
  const auto* side = pair && pair->size() == 2 ? (*pair)[0].as<std::string>() : nullptr;
  if (!side || (*side != "read" && *side != "write")) {
    refuse(R"(`{}` must be a buffer, its name, ("read", index) or ("write", index))", a.name);
  }
  return {*side == "write", convert({a.state, (*pair)[1], a.name}, As<int64_t>{})};
}

template <class T>
std::vector<T> convert(const Argument& a, As<std::vector<T>>) {
  std::vector<T> items;
  for (const Value& item : a.get<Value::List>("a list")) {
    items.push_back(convert({a.state, item, a.name}, As<T>{}));
  }
  return items;
}

Value to_value(const Var& loop) { return LoopRV{fresh_id(), loop}; }
Value to_value(Id block) { return BlockRV{fresh_id(), block}; }
Value to_value(const Expr& sampled) { return sampled; }

template <class T>
Value to_value(const std::vector<T>& items) {
  Value::List list;
  list.reserve(items.size());
  for (const T& item : items) list.push_back(to_value(item));
  return list;
}

template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;

template <class T>
constexpr bool kTakesBlocks = std::is_same_v<T, BlockAt> || std::is_same_v<T, Place> ||
                              std::is_same_v<T, std::vector<BlockAt>>;

/// Derives what it can of a primitive's declaration from the signature of its function.
template <auto kFunction>
struct Declared;

template <class Returned, class... Taken, Returned (*kFunction)(State&, Taken...)>
struct Declared<kFunction> {
  template <size_t... kIndex>
  static Value call(State& state, std::span<const Value> values, std::index_sequence<kIndex...>) {
    [[maybe_unused]] const auto& parameters = find_primitive(state.primitive)->parameters;
    const auto invoke = [&] {
      return kFunction(state, convert({state, values[kIndex], parameters[kIndex].name},
                                      As<std::remove_cvref_t<Taken>>{})...);
    };
    if constexpr (std::is_void_v<Returned>) {
      invoke();
      return {};
    } else {
      return to_value(invoke());
    }
  }

  static Primitive complete(Primitive primitive) {
    TW_ASSERT(primitive.parameters.size() == sizeof...(Taken));
    [[maybe_unused]] auto parameter = primitive.parameters.begin();
    ((kTakesBlocks<std::remove_cvref_t<Taken>> ? void(parameter->names = Names::kBlocks) : void(),
      ++parameter),
     ...);
    primitive.returns_list = kIsList<Returned>;
    primitive.apply = [](State& state, std::span<const Value> values) {
      return call(state, values, std::index_sequence_for<Taken...>{});
    };
    return primitive;
  }
};

// ---------------------------------------------------------------------------------- The table

Parameter input(std::string_view name) { return {name, Role::kInput}; }
Parameter attr(std::string_view name, std::optional<Value> fallback = {}) {
  return {name, Role::kAttr, std::move(fallback)};
}

void enter_postproc(State& /*state*/) {}

std::vector<Primitive> make_table() {
  const Parameter block = input("block");
  const Parameter loop = input("loop");
  const Parameter either = input("block_or_loop");
  const Parameter factors{"factors", Role::kInputs};
  const Parameter decision{"decision", Role::kDecision, Value()};
  const Parameter buffer{"buffer", Role::kBuffer};
  const Parameter consumers{"consumer_blocks", Role::kInput, Value::List()};
  const Parameter read{"read_buffer_index", Role::kAttr, {}, Names::kReadBuffer};
  const Parameter write{"write_buffer_index", Role::kAttr, {}, Names::kWriteBuffer};
  const Parameter written{"buffer_index", Role::kAttr, {}, Names::kWriteBuffer};
  const Parameter scope = attr("storage_scope");
  const Parameter unit_iters = attr("preserve_unit_iters", true);
  const Parameter unit_loops = attr("preserve_unit_loops", false);
  const Parameter extended{.name = "extended", .fallback = false, .is_extension = true};

  std::vector<Primitive> table;
#define TW_PRIMITIVE(function, kind, summary, ...) \
  table.push_back(Declared<&function>::complete({#function, kind, summary, {__VA_ARGS__}}))

  TW_PRIMITIVE(sample_categorical, "SampleCategorical", "Draws one of the candidates.",
               attr("candidates"), attr("probs"), decision);
  TW_PRIMITIVE(sample_perfect_tile, "SamplePerfectTile",
               "Draws n factors whose product is the loop's extent.", loop, attr("n"),
               attr("max_innermost_factor", 16), decision);
  TW_PRIMITIVE(sample_partitioned_tile, "SamplePartitionedTile",
               "Draws a perfect tiling whose inner factors hold a multiple of a given size.", loop,
               attr("n"), attr("partition_pos", 0), attr("innerpart_factor", 1), decision);
  TW_PRIMITIVE(sample_compute_location, "SampleComputeLocation",
               "Draws a place for compute_at: a consumer's loop, the root, or inlined.", block,
               decision);
  TW_PRIMITIVE(get_sblock, "GetSBlock", "The block with this name.", attr("name"),
               {"func_name", Role::kAttr, Value(), Names::kFunction});
  TW_PRIMITIVE(get_loops, "GetLoops", "The loops round a block in its scope, outermost first.",
               block);
  TW_PRIMITIVE(get_child_blocks, "GetChildBlocks", "The outermost blocks inside a block or loop.",
               {"block_or_loop", Role::kInput, {}, Names::kBlocks, true});
  TW_PRIMITIVE(get_producers, "GetProducers", "The blocks that write what a block reads.", block);
  TW_PRIMITIVE(get_consumers, "GetConsumers", "The blocks that read what a block writes.", block);
  TW_PRIMITIVE(get_output_blocks, "GetOutputBlocks",
               "The blocks of a scope whose results leave it.",
               {"scope_block", Role::kInput, {}, Names::kBlocks, true});
  for (Primitive& query : table) query.is_pure = true;

  TW_PRIMITIVE(split, "Split", "Splits a loop into a nest. One factor may be None.", loop, factors,
               unit_iters, attr("disable_predication", false), extended);
  TW_PRIMITIVE(fuse, "Fuse", "Fuses directly nested loops into one.", {"loops", Role::kVariadic},
               unit_iters);
  TW_PRIMITIVE(reorder, "Reorder", "Puts loops of one nest in the order given.",
               {"ordered_loops", Role::kVariadic});
  TW_PRIMITIVE(reorder_block_iter_var, "ReorderBlockIterVar", "Permutes a block's axes.", block,
               input("new_order"));
  TW_PRIMITIVE(make_blocks, "MakeBlocks", "Analyses a function's plain loops into blocks.",
               {"func_name", Role::kAttr, Value(), Names::kFunction});
  TW_PRIMITIVE(add_unit_loop, "AddUnitLoop", "Puts a loop of one iteration round a block or loop.",
               either);
  TW_PRIMITIVE(parallel, "Parallel", "Runs a loop's iterations on the CPU's threads.", loop,
               extended);
  TW_PRIMITIVE(vectorize, "Vectorize", "Runs a loop's iterations in vector lanes.", loop, extended);
  TW_PRIMITIVE(unroll, "Unroll", "Repeats a loop's body once for each iteration.", loop);
  TW_PRIMITIVE(bind, "Bind", "Runs a loop's iterations along a GPU thread axis.", loop,
               attr("thread_axis"), extended);
  TW_PRIMITIVE(cache_read, "CacheRead", "Copies an input into a new buffer, and reads that.", block,
               read, scope, consumers);
  TW_PRIMITIVE(cache_write, "CacheWrite", "Writes an output into a new buffer, and copies it back.",
               block, write, scope, consumers);
  TW_PRIMITIVE(reindex_cache_read, "ReindexCacheRead",
               "Copies an input into a buffer that is indexed by a map of the block's axes.", block,
               read, scope, input("index_map"));
  TW_PRIMITIVE(reindex_cache_write, "ReindexCacheWrite",
               "Writes an output through a buffer that is indexed by a map of the block's axes.",
               block, write, scope, input("index_map"));
  TW_PRIMITIVE(reindex, "ReIndex",
               "Stages a buffer through one that the block's axes index directly.", block, buffer,
               extended);
  TW_PRIMITIVE(cache_inplace, "CacheInplace",
               "Copies a buffer in before a block that updates it, and out afterwards.", block,
               read, scope);
  TW_PRIMITIVE(cache_index, "CacheIndex",
               "Computes a block's index expressions into tables beforehand.", block, scope,
               attr("cse_thresh", 0));
  TW_PRIMITIVE(read_at, "ReadAt", "Copies what one iteration of a loop reads, in a single block.",
               loop, block, read, scope);
  TW_PRIMITIVE(write_at, "WriteAt",
               "Copies back what one iteration of a loop writes, in a single block.", loop, block,
               write, scope);
  TW_PRIMITIVE(rolling_buffer, "RollingBuffer",
               "Keeps the overlap between tiles in a circular buffer, and does not recompute it.",
               block, write);
  TW_PRIMITIVE(merge, "Merge", "Joins loops of one extent into one loop.",
               {"loops", Role::kVariadic});
  TW_PRIMITIVE(merge_online, "MergeOnline",
               "Joins the passes of a softmax by rescaling its sums, which changes their rounding.",
               {"loops", Role::kVariadic});
  TW_PRIMITIVE(recompute, "Recompute", "Computes a block a second time, for some of its consumers.",
               block, input("consumer_blocks"));
  TW_PRIMITIVE(loop_partition, "LoopPartition",
               "Cuts a loop into consecutive loops of the given extents.", loop, factors,
               unit_iters);
  TW_PRIMITIVE(blockize, "Blockize", "Wraps a loop, or a list of blocks, in a new block.",
               {"target", Role::kInput, {}, Names::kBlocks}, unit_iters);
  TW_PRIMITIVE(tensorize, "Tensorize",
               "Replaces a computation by a registered intrinsic that matches it.", either,
               attr("tensor_intrin"), unit_iters);
  TW_PRIMITIVE(decompose_padding, "DecomposePadding",
               "Splits a padding block into a fill, before a loop, and a copy.", block, loop);
  TW_PRIMITIVE(
      pad_einsum, "PadEinsum",
      "Rounds each axis of a block up to a multiple, through padded copies of its buffers.", block,
      attr("padding"), extended);
  TW_PRIMITIVE(skip_zeros, "SkipZeros",
               "Shortens a sum to the terms that its test of divisibility does not make zero.",
               block);
  TW_PRIMITIVE(fuse_reduction_epilogue, "FuseReductionEpilogue",
               "Starts a sum from what a later block would add to it.", input("reduction_block"),
               input("epilogue_block"));
  TW_PRIMITIVE(compute_at, "ComputeAt",
               "Moves a producer under a loop, to compute what each iteration needs.", block, loop,
               unit_loops, attr("index", -1), extended);
  TW_PRIMITIVE(reverse_compute_at, "ReverseComputeAt",
               "Moves a consumer under a loop, to use what each iteration produces.", block, loop,
               unit_loops, attr("index", -1), extended);
  TW_PRIMITIVE(compute_inline, "ComputeInline", "Puts a block's formula into its consumers.",
               block);
  TW_PRIMITIVE(reverse_compute_inline, "ReverseComputeInline",
               "Puts a block's formula into its only producer.", block);
  TW_PRIMITIVE(decompose_reduction, "DecomposeReduction",
               "Makes a reduction's init a block of its own, before a loop.", block, loop);
  TW_PRIMITIVE(rfactor, "RFactor",
               "Keeps a partial result for each iteration of a reduction loop, then combines them.",
               loop, attr("factor_axis"), extended);
  TW_PRIMITIVE(storage_align, "StorageAlign",
               "Asks for an axis's stride to be `offset` more than a multiple of `factor`.", block,
               written, attr("axis"), attr("factor"), attr("offset"));
  TW_PRIMITIVE(widen_sum, "WidenSum", "Adds up 16-bit floats in float32, and rounds once.", block);
  TW_PRIMITIVE(unsign_factor, "UnsignFactor",
               "Adds 128 to an int8 factor, and takes the excess off the sum.", block,
               attr("read_buffer_index"));
  TW_PRIMITIVE(winograd, "Winograd",
               "Makes a 3x3 convolution multiply less, which changes its rounding.", block,
               attr("tile", 4));
  TW_PRIMITIVE(set_scope, "SetScope", "Moves a temporary to another storage scope.", block, written,
               scope);
  TW_PRIMITIVE(unsafe_set_dtype, "UnsafeSetDType",
               "Stores a temporary in another type, which may change the result.", block, written,
               attr("dtype"));
  TW_PRIMITIVE(annotate, "Annotate", "Sets an annotation on a block or loop.", either,
               attr("ann_key"), input("ann_val"));
  TW_PRIMITIVE(unannotate, "Unannotate", "Removes an annotation from a block or loop.", either,
               attr("ann_key"));
  TW_PRIMITIVE(transform_layout, "TransformLayout", "Stores a buffer's elements in other places.",
               block, buffer, input("index_map"), attr("pad_value", Value()),
               attr("assume_injective_transform", false));
  TW_PRIMITIVE(transform_block_layout, "TransformBlockLayout",
               "Gives a block new axes, and a new loop for each.", block, attr("index_map"));
  TW_PRIMITIVE(enter_postproc, "EnterPostproc", "Marks where a trace's postprocessing starts.");
  TW_PRIMITIVE(unsafe_hide_buffer_access, "UnsafeHideBufferAccess",
               "Drops regions from what a block declares.", block, input("buf_type"),
               input("buf_index_array"));
  TW_PRIMITIVE(annotate_buffer_access, "AnnotateBufferAccess",
               "Declares a block's region by hand, as a function of its axes.", block,
               attr("buffer_index"), attr("buf_type"),
               {.name = "gen_new_ranges", .gives_ranges = true});
#undef TW_PRIMITIVE
  return table;
}

}  // namespace

std::span<const Primitive> all_primitives() {
  static const std::vector<Primitive> kTable = make_table();
  return kTable;
}

const Primitive* find_primitive(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, const Primitive*> by_name;
    for (const Primitive& primitive : all_primitives()) {
      by_name[primitive.name] = by_name[primitive.kind] = &primitive;
    }
    by_name["get_block"] = by_name["GetBlock"] = by_name.at("get_sblock");
    return by_name;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace tilewright
