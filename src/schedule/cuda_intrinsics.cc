#include "tilewright/schedule/cuda_intrinsics.h"

#include <algorithm>

#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

using Group = std::map<std::string, std::string>;
using Table = std::map<std::string, std::function<TensorIntrin()>>;

constexpr TileShape kSquare{16, 16, 16};
constexpr const char* kSums = "wmma.accumulator";

/// A parameter of an intrinsic, and how the element at `{0}, {1}` of its matrix is reached.
struct Tile {
  std::string name;
  int64_t rows;
  int64_t columns;
  DType dtype;
  std::string scope;
  std::string layout = "{0}, {1}";

  std::string at(std::string_view row, std::string_view column) const {
    return fmt::format("{}[{}]", name, fmt::format(fmt::runtime(layout), row, column));
  }
};
using Tiles = std::vector<Tile>;

/// A function of `tiles`, the last of which it writes. An implementation's are windows of larger
/// buffers, so they have strides.
PrimFunc function_of(const Tiles& tiles, bool has_strides, const std::string& body) {
  std::string handles;
  std::string views;
  std::string reads = tiles.size() == 3 ? tiles[2].name + "[:, :], " : "";
  for (const Tile& tile : tiles) {
    handles += fmt::format("p{}: T.handle, ", tile.name);
    views += fmt::format(
        "    {0} = T.match_buffer(p{0}, ({1}, {2}), \"{3}\", scope={4}, "
        "offset_factor={2}, strides={5})\n",
        tile.name, tile.rows, tile.columns, tile.dtype.name(), quote(tile.scope),
        has_strides ? "[T.int32(), T.int32()]" : "[]");
    if (&tile != &tiles.back()) reads += tile.name + "[:, :], ";
  }
  return parse_function(fmt::format("@T.prim_func\ndef intrinsic({}):\n{}"
                                    "    with T.sblock(\"root\"):\n"
                                    "        T.reads({})\n        T.writes({}[:, :])\n{}\n",
                                    handles, views, reads, tiles.back().name, body),
                        "<cuda>");
}

std::string element_loops(int64_t rows, int64_t columns, const std::string& statement) {
  return fmt::format(
      "        for i, j in T.grid({}, {}):\n"
      "            with T.sblock(\"element\"):\n"
      "                vi, vj = T.axis.remap(\"SS\", [i, j])\n"
      "                {}",
      rows, columns, statement);
}

std::string copy_loops(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  return element_loops(rows, columns, to.at("vi", "vj") + " = " + from.at("vi", "vj"));
}

std::string fill_loops(const Tile& tile, int64_t rows, int64_t columns) {
  return element_loops(rows, columns, tile.at("vi", "vj") + " = 0");
}

std::string product_loops(const Tiles& tiles, TileShape shape, bool a_is_transposed,
                          bool b_is_transposed) {
  return fmt::format(
      "        for i, j, k in T.grid({0}, {1}, {2}):\n"
      "            with T.sblock(\"update\"):\n"
      "                vi, vj, vk = T.axis.remap(\"SSR\", [i, j, k])\n"
      "                {3} = {3} + {4}.astype(\"{6}\") * {5}.astype(\"{6}\")",
      shape[0], shape[1], shape[2], tiles[2].at("vi", "vj"),
      a_is_transposed ? tiles[0].at("vk", "vi") : tiles[0].at("vi", "vk"),
      b_is_transposed ? tiles[1].at("vj", "vk") : tiles[1].at("vk", "vj"), tiles[2].dtype.name());
}

TensorIntrin intrinsic(const Tiles& tiles, const std::string& loops, const std::string& calls) {
  return {function_of(tiles, false, loops), function_of(tiles, true, calls)};
}

std::string line(const std::string& text) { return "        " + text + "\n"; }

std::string in_each_lane(const std::vector<std::string>& calls) {
  std::string text = line("for tx in T.thread_binding(32, \"threadIdx.x\"):");
  for (const std::string& call : calls) text += "    " + line(call);
  return text;
}

/// The number of a tile among those of `rows` and `columns`, along the rows of its buffer.
std::string tile_number(const Tile& tile, int64_t rows, int64_t columns) {
  return fmt::format(
      "({0}.elem_offset // {0}.strides[0] // {1} * ({0}.strides[0] // {2}) + "
      "{0}.elem_offset % {0}.strides[0] // {2})",
      tile.name, rows, columns);
}

std::string fragment(const Tile& tile) { return tile_number(tile, tile.rows, tile.columns); }

std::string wmma_call(std::string_view name, const Tile& tile, TileShape shape,
                      const std::string& rest) {
  return line(fmt::format("T.{}({}.data, {}, {}, {}, {}, {})", name, tile.name, shape[0], shape[1],
                          shape[2], fragment(tile), rest));
}

std::string short_name(DType dtype, char signed_letter = 's') {
  const std::string letter =
      dtype.is_signed() ? std::string(1, signed_letter) : dtype.name().substr(0, 1);
  return (dtype == kBFloat16 ? "bf" : letter) + std::to_string(dtype.bits);
}

std::string as_name(std::string scope) {
  std::ranges::replace(scope, '.', '_');
  return scope;
}

// m16n8k8: a lane holds 8 halves of each 32 x 8 tile of A and 8 x 32 tile of B, and 4 numbers of
// each 16 x 8 tile of sums.

Tile m16n8k8_sums(DType total) { return {"C", 16, 8, total, "m16n8k8.matrixC"}; }

std::string lane_offset(const Tile& tile) {
  if (tile.scope.ends_with('C')) return fragment(tile) + " * 4";
  const bool is_a = tile.scope.ends_with('A');
  return tile_number(tile, is_a ? 32 : 8, is_a ? 8 : 32) +
         fmt::format(fmt::runtime(is_a ? " * 8 + {0}.elem_offset // {0}.strides[0] % 32 // 16 * 4"
                                       : " * 8 + {0}.elem_offset % {0}.strides[0] % 32 // 8 * 2"),
                     tile.name);
}

std::string ldmatrix(bool transposes, const Tile& to, const std::string& offset,
                     const std::string& row, const std::string& column) {
  return in_each_lane(
      {fmt::format("T.ptx_ldmatrix({}, 4, \".b16\", {}.data, {}, "
                   "A.access_ptr(\"r\"), ({}) * A.strides[0] + {})",
                   transposes ? "True" : "False", to.name, offset, row, column)});
}

std::string mma(std::string_view shape, const Tiles& tiles, const std::array<std::string, 3>& at) {
  return fmt::format(
      "T.ptx_mma(\"{}\", \"row\", \"col\", \"{}\", \"{}\", \"{}\", A.data, {}, "
      "B.data, {}, C.data, {}, False, dtype=\"{}\")",
      shape, tiles[0].dtype.name(), tiles[1].dtype.name(), tiles[2].dtype.name(), at[0], at[1],
      at[2], tiles[2].dtype.name());
}

TensorIntrin m16n8k8_load(bool is_b) {
  const Tile from{"A", is_b ? 8 : 32, is_b ? 32 : 8, kFloat16, "shared.dyn"};
  const Tile to{"C", from.rows, from.columns, kFloat16,
                is_b ? "m16n8k8.matrixB" : "m16n8k8.matrixA"};
  return intrinsic(
      {from, to}, copy_loops(from, to, from.rows, from.columns),
      ldmatrix(is_b, to, lane_offset(to), is_b ? "tx % 8" : "tx", is_b ? "tx // 8 * 8" : "0"));
}

TensorIntrin m16n8k8_sync(DType total) {
  const Tiles tiles{{"A", 16, 8, kFloat16, "m16n8k8.matrixA"},
                    {"B", 8, 8, kFloat16, "m16n8k8.matrixB"},
                    m16n8k8_sums(total)};
  const std::array at{lane_offset(tiles[0]), lane_offset(tiles[1]), lane_offset(tiles[2])};
  return intrinsic(tiles, product_loops(tiles, {16, 8, 8}, false, false),
                   line(mma("m16n8k8", tiles, at)));
}

void add_m16n8k8(Table& table, DType total) {
  const Group names = mma_m16n8k8_group(total);
  table[names.at("load_a")] = [] { return m16n8k8_load(false); };
  table[names.at("load_b")] = [] { return m16n8k8_load(true); };
  table[names.at("compute")] = [=] { return m16n8k8_sync(total); };
  // Lowering shares plain loops over these sums among the lanes that hold them.
  const Tile sums = m16n8k8_sums(total);
  table[names.at("init")] = [=] {
    return intrinsic({sums}, fill_loops(sums, 16, 8), fill_loops(sums, 16, 8));
  };
  table[names.at("store")] = [=] {
    const Tile to{"D", 16, 8, total, "shared.dyn"};
    return intrinsic({sums, to}, copy_loops(sums, to, 16, 8), copy_loops(sums, to, 16, 8));
  };
}

// The "warp" scope: a tile has a row for each lane.

Tile warp_tile(std::string name, DType dtype) {
  if (dtype.bits == 8) {
    return {std::move(name),
            32,
            16,
            dtype,
            "warp",
            "4 * ({0} % 8) + {1} % 16 // 4, 8 * ({1} // 16) + {0} // 8 * 4 + {1} % 4"};
  }
  return {std::move(name),
          32,
          8,
          dtype,
          "warp",
          "4 * ({0} % 8) + {1} % 8 // 2, 4 * ({1} // 8) + {0} // 8 * 2 + {1} % 2"};
}

std::string own_row(const Tile& tile, int64_t offset = 0) {
  return fmt::format("{}.elem_offset + tx * {} + {}", tile.name, tile.columns, offset);
}

/// The registers end up as mma wants them, which the description's layout only stands for.
TensorIntrin warp_load(DType dtype, const std::string& scope, bool is_b, bool is_transposed) {
  const int64_t half = 16 / dtype.bytes();
  const Tile from{"A", 16, 2 * half, dtype, scope};
  const Tile to = warp_tile("C", dtype);
  return intrinsic(
      {from, to}, copy_loops(from, to, 16, 2 * half),
      ldmatrix(is_b != is_transposed, to, own_row(to),
               is_transposed ? "tx // 16 * 8 + tx % 8" : "tx % 16",
               fmt::format("{} * {}", is_transposed ? "tx % 16 // 8" : "tx // 16", half)));
}

TensorIntrin warp_sync(DType operand, DType total, bool a_is_transposed, bool b_is_transposed) {
  const Tiles tiles{warp_tile("A", operand), warp_tile("B", operand), warp_tile("C", total)};
  const int64_t depth = 32 / operand.bytes();
  const auto eight_columns = [&](int64_t which) {
    return mma(fmt::format("m16n8k{}", depth), tiles,
               {own_row(tiles[0]), own_row(tiles[1], which * tiles[1].columns / 2),
                own_row(tiles[2], which * 4)});
  };
  return intrinsic(tiles, product_loops(tiles, {16, 16, depth}, a_is_transposed, b_is_transposed),
                   in_each_lane({eight_columns(0), eight_columns(1)}));
}

void add_warp(Table& table, const std::string& load_scope, const std::string& store_scope,
              DType operand, DType total, bool a_is_transposed, bool b_is_transposed) {
  const Group names =
      mma_group(load_scope, store_scope, operand, total, a_is_transposed, b_is_transposed);
  const Tile sums = warp_tile("C", total);
  const auto own_sums = [](const std::string& statement) {
    return in_each_lane({"for x in T.unroll(8):", "    " + statement});
  };
  table[names.at("load_a")] = [=] {
    return warp_load(operand, load_scope, false, a_is_transposed);
  };
  table[names.at("load_b")] = [=] { return warp_load(operand, load_scope, true, b_is_transposed); };
  table[names.at("compute")] = [=] {
    return warp_sync(operand, total, a_is_transposed, b_is_transposed);
  };
  table[names.at("init")] = [=] {
    return intrinsic({sums}, fill_loops(sums, 16, 16), own_sums("C[tx, x] = 0"));
  };
  table[names.at("store")] = table[names.at("store") + "simple_"] = [=] {
    const Tile to{"D", 16, 16, total, store_scope};
    return intrinsic(
        {sums, to}, copy_loops(sums, to, 16, 16),
        own_sums("D[x % 4 // 2 * 8 + tx // 4, x // 4 * 8 + tx % 4 * 2 + x % 2] = C[tx, x]"));
  };
}

void add_wmma(Table& table, const std::string& load_scope, const std::string& store_scope,
              DType operand, DType total, bool is_transposed) {
  const Group names = wmma_group(load_scope, store_scope, operand, total, is_transposed);
  std::string load_a = names.at("load_a");
  if (is_transposed) load_a.insert(load_a.find("_a_") + 2, "_trans");
  table[load_a] = [=] { return wmma_load(kSquare, operand, load_scope, false, is_transposed); };
  table[names.at("load_b")] = [=] {
    return wmma_load(kSquare, operand, load_scope, true, is_transposed);
  };
  table[names.at("init")] = [=] { return wmma_fill(kSquare, total); };
  table[names.at("compute")] = [=] { return wmma_sync(kSquare, operand, total, is_transposed); };
  table[names.at("store")] = [=] { return wmma_store(kSquare, total, store_scope); };
}

}  // namespace

TensorIntrin wmma_load(TileShape shape, DType dtype, const std::string& scope, bool is_b,
                       bool is_transposed) {
  Tile from{"A", shape[is_b ? 2 : 0], shape[is_b ? 1 : 2], dtype, scope};
  if (is_transposed) std::swap(from.rows, from.columns);
  const Tile to{"C", from.rows, from.columns, dtype, is_b ? "wmma.matrix_b" : "wmma.matrix_a"};
  return intrinsic({from, to}, copy_loops(from, to, from.rows, from.columns),
                   wmma_call("tvm_load_matrix_sync", to, shape,
                             fmt::format(R"(A.access_ptr("r"), A.strides[0], "{}_major")",
                                         is_transposed ? "col" : "row")));
}

TensorIntrin wmma_store(TileShape shape, DType dtype, const std::string& scope) {
  const Tile from{"A", shape[0], shape[1], dtype, kSums};
  const Tile to{"C", shape[0], shape[1], dtype, scope};
  return intrinsic({from, to}, copy_loops(from, to, shape[0], shape[1]),
                   wmma_call("tvm_store_matrix_sync", from, shape,
                             R"(C.access_ptr("w"), C.strides[0], "row_major")"));
}

TensorIntrin wmma_fill(TileShape shape, DType dtype) {
  const Tile sums{"C", shape[0], shape[1], dtype, kSums};
  return intrinsic({sums}, fill_loops(sums, shape[0], shape[1]),
                   wmma_call("tvm_fill_fragment", sums, shape, "T.float32(0)"));
}

TensorIntrin wmma_sync(TileShape shape, DType operand, DType total, bool b_is_transposed) {
  Tiles tiles{{"A", shape[0], shape[2], operand, "wmma.matrix_a"},
              {"B", shape[2], shape[1], operand, "wmma.matrix_b"},
              {"C", shape[0], shape[1], total, kSums}};
  if (b_is_transposed) std::swap(tiles[1].rows, tiles[1].columns);
  return intrinsic(
      tiles, product_loops(tiles, shape, false, b_is_transposed),
      line(fmt::format("T.tvm_mma_sync(C.data, {2}, A.data, {0}, B.data, {1}, C.data, {2})",
                       fragment(tiles[0]), fragment(tiles[1]), fragment(tiles[2]))));
}

Group wmma_group(const std::string& load_scope, const std::string& store_scope, DType operand,
                 DType total, bool b_is_transposed) {
  const std::string in = short_name(operand);
  const std::string out = short_name(total);
  const std::string trans = b_is_transposed ? "_trans" : "";
  return {{"init", "wmma_fill_16x16x16_" + out},
          {"load_a", fmt::format("wmma_load_16x16x16_{}_a_{}", in, as_name(load_scope))},
          {"load_b", fmt::format("wmma_load_16x16x16_{}_b{}_{}", in, trans, as_name(load_scope))},
          {"compute", fmt::format("wmma_sync_16x16x16_{0}{0}{1}{2}", in, out, trans)},
          {"store", fmt::format("wmma_store_16x16x16_{}_{}", out, as_name(store_scope))}};
}

Group mma_m16n8k8_group(DType total) {
  const std::string out = short_name(total);
  return {{"init", "mma_init_m16n8k8_" + out},
          {"load_a", "mma_load_m16n8k8_f16_A_shared_dyn"},
          {"load_b", "mma_load_m16n8k8_f16_B_shared_dyn"},
          {"compute", "mma_sync_m16n8k8_f16f16" + out},
          {"store", fmt::format("mma_store_m16n8k8_{}_global", out)}};
}

Group mma_group(const std::string& load_scope, const std::string& store_scope, DType operand,
                DType total, bool a_is_transposed, bool b_is_transposed) {
  const std::string in = short_name(operand, 'i');
  const std::string out = short_name(total, 'i');
  const auto load = [&](char side, bool is_transposed) {
    return fmt::format("mma_ldmatrix_{}_{}{}{}", in, side, is_transposed ? "_trans" : "",
                       load_scope == "shared.dyn" ? "_dyn" : "");
  };
  return {{"init", "mma_fill_16x16_" + out},
          {"load_a", load('a', a_is_transposed)},
          {"load_b", load('b', b_is_transposed)},
          {"compute", fmt::format("mma_{0}{0}{1}{2}{3}", in, out, a_is_transposed ? "_trans_a" : "",
                                  b_is_transposed ? "_trans_b" : "")},
          {"store", fmt::format("mma_store_16x16_{}_{}_", out, as_name(store_scope))}};
}

Table cuda_intrinsics() {
  Table table;
  add_m16n8k8(table, kFloat16);
  add_m16n8k8(table, kFloat32);
  for (const auto& [operand, total] : {std::pair{kFloat16, kFloat16}, std::pair{kFloat16, kFloat32},
                                       std::pair{kBFloat16, kFloat32}, std::pair{kInt8, kInt32}}) {
    for (const auto& [from, to] : {std::pair{"shared", "global"}, std::pair{"shared", "shared"},
                                   std::pair{"shared.dyn", "shared.dyn"}}) {
      for (const bool b_is_transposed : {false, true}) {
        add_wmma(table, from, to, operand, total, b_is_transposed);
        // ldmatrix transposes pairs of bytes, and not bytes.
        if (operand.bits == 8 && !b_is_transposed) continue;
        add_warp(table, from, to, operand, total, false, b_is_transposed);
        if (operand.bits != 8) add_warp(table, from, to, operand, total, true, b_is_transposed);
      }
    }
  }
  return table;
}

}  // namespace tilewright
