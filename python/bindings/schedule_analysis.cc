// Questions about intrinsics and layouts, under TVM's names.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "schedule.h"
#include "tilewright/schedule/intrinsic_mapping.h"
#include "tilewright/schedule/suggest_layout.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

struct TensorizeInfo {
  nb::dict loop_map;
  nb::dict desc_loop_indexer;
  std::optional<std::vector<int64_t>> block_iter_paddings;
};

struct AutoTensorizeMappingInfo {
  std::vector<IndexMap> mappings;
};

std::optional<TensorizeInfo> loop_mapping(const Schedule& schedule, const BlockRV& block,
                                          const PrimFunc& description, bool allow_padding) {
  const std::optional<LoopMapping> mapping = map_loops(schedule, block, description, allow_padding);
  if (!mapping) return std::nullopt;
  TensorizeInfo info;
  for (const auto& [tile, var] : mapping->loops) {
    const nb::object pattern = nb::cast(tile);
    info.loop_map[sref_to_python(schedule, LoopRV{{}, var})] = pattern;
    info.desc_loop_indexer[pattern] = info.loop_map.size() - 1;
  }
  if (!mapping->padding.empty()) info.block_iter_paddings = mapping->padding;
  return info;
}

std::optional<AutoTensorizeMappingInfo> axis_mapping(const Schedule& schedule, const BlockRV& block,
                                                     const PrimFunc& description) {
  AutoTensorizeMappingInfo info{map_axes(schedule, block, description)};
  return info.mappings.empty() ? std::nullopt : std::optional(info);
}

std::optional<IndexMap> suggest(const Buffer& buffer, const nb::sequence& indices,
                                const std::vector<Stmt>& loops, nb::handle /*predicate*/) {
  std::vector<arith::Iterator> iterators;
  for (const Stmt& stmt : loops) {
    const auto* loop = stmt.as<For>();
    if (!loop) fail(ErrorKind::kArgument, "`loops` holds a statement that is not a loop");
    iterators.push_back({loop->var, {loop->min, loop->extent}});
  }
  return suggest_layout(buffer, exprs_from(indices), iterators);
}

}  // namespace

void bind_schedule_analysis(nb::module_& module) {
  nb::class_<TensorizeInfo>(module, "TensorizeInfo", "Which loops stand for a description's.")
      .def_ro("loop_map", &TensorizeInfo::loop_map)
      .def_ro("desc_loop_indexer", &TensorizeInfo::desc_loop_indexer)
      .def_ro("block_iter_paddings", &TensorizeInfo::block_iter_paddings);
  nb::class_<AutoTensorizeMappingInfo>(module, "AutoTensorizeMappingInfo",
                                       "How a block's axes fuse into a description's.")
      .def_ro("mappings", &AutoTensorizeMappingInfo::mappings);
  module.def("get_tensorize_loop_mapping", loop_mapping, "sch"_a, "block"_a, "desc_func"_a,
             "allow_padding"_a = false);
  module.def("get_auto_tensorize_mapping_info", axis_mapping, "sch"_a, "block"_a, "desc_func"_a);
  module.def("tile_with_tensor_intrin", tile_for_intrinsic, "sch"_a, "block"_a, "intrin_name"_a,
             "allow_padding"_a = false,
             "Tiles a block for an intrinsic, and returns the loop to tensorize, or None.");
  module.def(
      "suggest_index_map", suggest, "buffer"_a, "indices"_a, "loops"_a, "predicate"_a = true,
      "The layout in which `loops` walk `buffer` in order, or None. It suits any predicate.");
}

}  // namespace tilewright::python
