// Products of tiles on the matrix units.
#include <algorithm>
#include <bit>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/tiles/lowering.h"

namespace tilewright::gpu {
namespace {

/// Every instruction goes this far along the sum.
constexpr int64_t kStepBytes = 32;
constexpr int64_t kMaxWarpgroupColumns = 256;
constexpr int64_t kOtherRegisters = 30;
constexpr int kFirstMatrixCapability = 80;

/// `expr` without the conversions round it that keep every value.
Expr unconverted(Expr expr) {
  while (const auto* conversion = expr.as<Cast>()) {
    const DType from = conversion->value.dtype();
    const DType to = expr.dtype();
    if (from.is_float() != to.is_float() || to.bits <= from.bits || to.is_unsigned()) break;
    expr = Expr(conversion->value);
  }
  return expr;
}

/// The float32 of which `expr` keeps just the bits that TF32 has, or null.
Expr untruncated(const Expr& expr) {
  constexpr int64_t kKeptBits = 0xffffe000;
  const Call* outer = expr.dtype() == kFloat32 ? as_call(expr, Op::kReinterpret) : nullptr;
  const Binary* masked = outer ? as_binary(outer->args[0], BinaryOp::kBitAnd) : nullptr;
  const Call* inner =
      masked && is_int(masked->b, kKeptBits) ? as_call(masked->a, Op::kReinterpret) : nullptr;
  return inner && inner->args[0].dtype() == kFloat32 ? inner->args[0] : Expr();
}

std::string factor_type(DType dtype) { return dtype == kFloat32 ? "tf32" : ptx_type(dtype); }

}  // namespace

std::optional<std::array<Load, 2>> matrix_factors(const Store& update) {
  const Binary* sum = as_binary(update.value, BinaryOp::kAdd);
  if (!sum) return std::nullopt;
  const auto is_running = [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    return read && read->buffer == update.buffer && identical(read->indices, update.indices);
  };
  if (!is_running(sum->a) && !is_running(sum->b)) return std::nullopt;
  const Expr term = unconverted(is_running(sum->a) ? sum->b : sum->a);
  const Binary* product = as_binary(term, BinaryOp::kMul);
  if (!product) return std::nullopt;
  const bool are_truncated =
      untruncated(product->a) && untruncated(product->b) && update.buffer->dtype == kFloat32;
  const Expr a = are_truncated ? untruncated(product->a) : unconverted(product->a);
  const Expr b = are_truncated ? untruncated(product->b) : unconverted(product->b);
  if (!a.as<Load>() || !b.as<Load>() || a.as<Load>()->predicate || b.as<Load>()->predicate)
    return std::nullopt;
  const auto is_byte = [](DType dtype) { return dtype == kInt8 || dtype == kUInt8; };
  const DType sums = update.buffer->dtype;
  const bool are_halves = a.dtype() == b.dtype() &&
                          (a.dtype() == kFloat16 || a.dtype() == kBFloat16) &&
                          (sums == kFloat32 || sums == a.dtype());
  const bool are_bytes =
      is_byte(a.dtype()) && is_byte(b.dtype()) && term.dtype() == kInt32 && sums == kInt32;
  if (!are_halves && !are_bytes && !are_truncated) return std::nullopt;
  return std::array{*a.as<Load>(), *b.as<Load>()};
}

std::optional<TileLowering::Product> TileLowering::as_product(const TileNest& nest) const {
  const auto sums = fragments_.find(nest.store.buffer);
  if (sums == fragments_.end() || nest.loops.size() != 3 || !nest.body.as<Store>())
    return std::nullopt;
  const auto refuse = [&](std::string_view reason) {
    fail_at(nest.store.span, ErrorKind::kProgram, "the matrix units cannot compute `{}`: {}",
            std::string(nest.store.buffer->name), reason);
  };
  std::optional<std::array<Load, 2>> factors = matrix_factors(nest.store);
  if (!factors)
    refuse(
        "it must add up products of 16-bit floats or TF32 numbers, or of 8-bit integers in int32");
  if (kernel_.gpu.capability < kFirstMatrixCapability) refuse("that needs sm_80 or later");
  if (nest.guard && !is_int(nest.guard, 1))
    refuse("its tile has a guard, which `pad_einsum` would remove");

  // The loops that index a whole tile, in the order of its axes.
  const auto loops_over = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
    std::vector<Var> vars;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (is_int(buffer->shape[axis], 1)) continue;
      vars.push_back(Var::from(indices[axis]));
      if (!is_int(buffer->shape[axis], nest.extent_of(vars.back()))) vars.resize(3);
    }
    if (vars.size() != 2 || vars[0] == vars[1])
      refuse(fmt::format("two of its loops must run over all of `{}`", std::string(buffer->name)));
    return vars;
  };
  const std::vector<Var> output = loops_over(nest.store.buffer, nest.store.indices);
  const Var k = std::ranges::find_if(nest.loops, [&](auto& loop) {
                  return std::ranges::count(output, loop.var) == 0;
                })->var;
  const auto moves_with = [&](const Load& factor, const Var& var) {
    return std::ranges::count(loops_over(factor.buffer, factor.indices), var) > 0;
  };
  if (!moves_with((*factors)[0], output[0])) std::swap((*factors)[0], (*factors)[1]);
  for (size_t side = 0; side < 2; ++side) {
    const Load& factor = (*factors)[side];
    if (!moves_with(factor, output[side]) || !moves_with(factor, k))
      refuse("it is not a matrix product");
    const bool is_held = side == 0 && fragments_.contains(factor.buffer) &&
                         factor.buffer->dtype.bits == 16 && warps_[1] == 1 &&
                         loops_over(factor.buffer, factor.indices)[1] == k;
    if (!is_held && !is_shared(factor.buffer->scope))
      refuse(fmt::format("`{}` must be in shared memory", std::string(factor.buffer->name)));
  }
  const int64_t step = kStepBytes / (*factors)[0].buffer->dtype.bytes();
  if (nest.extent_of(k) % step != 0)
    refuse(fmt::format("it must add a multiple of {} terms at a time", step));
  return Product{sums->second, std::move(*factors), k, nest.extent_of(k),
                 overwritten_.contains(nest.store.buffer->data)};
}

bool TileLowering::uses_warpgroups() const {
  return kernel_.gpu.is_hopper() && warps_[0] * kWarpSize % kWarpGroup == 0;
}

Stmt TileLowering::multiply_in_warps(const Product& product) {
  const auto& [sums, factors, k, depth, overwrites] = product;
  const DType dtype = factors[0].buffer->dtype;
  const int64_t step = kStepBytes / dtype.bytes();
  const DType word = dtype.bits == 32 ? kUInt32 : dtype;  // TF32 factors are untyped.
  const int64_t held = kChunkBytes / dtype.bytes();       // The elements in four registers.
  const Expr quarter = floordiv(lane_, 8);

  // Loads four matrices of 8 rows by 16 bytes. Each lane names one row.
  const auto fetch = [&](const Load& factor, const Expr& outer, const Expr& along,
                         const Buffer& into, const Expr& at) {
    const SharedTile& tile = shared_.at(factor.buffer);
    const bool is_across = factor.indices[tile.row_axis].is(product.k);
    const Expr offset = tile.offset(analyzer_, (is_across ? along : outer) + floormod(lane_, 8),
                                    is_across ? outer : along);
    return instruction(
        is_across ? "load_matrices_across" : "load_matrices",
        fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 $0, [$1];",
                    is_across ? ".trans" : ""),
        {registers(into, at, held, Use::kWrite), shared_address(tile.flat, offset, Use::kRead)});
  };
  const std::string sum_type = ptx_type(sums.registers->dtype);
  const std::string text =
      fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1} $0, $1, $2, $0;", step,
                  sum_type, factor_type(dtype), factor_type(factors[1].buffer->dtype));
  const auto in_registers = fragments_.find(factors[0].buffer);
  const bool is_held = in_registers != fragments_.end();
  const Buffer a = is_held ? in_registers->second.registers
                           : make_buffer("a", word, {wide(product.sums.slabs * held)}, "local");
  const Buffer b = make_buffer("b", word, {wide(held)}, "local");
  const int64_t steps = depth / step;
  const Fragment& out = sums;
  const std::array<Load, 2>& in = factors;
  return unrolled("step", steps, [&](const Expr& along) -> Stmt {
    const Stmt rows = is_held ? Stmt() : unrolled("slab", out.slabs, [&](const Expr& slab) {
      const Expr row =
          (slab * warps_[0] + floormod(warp_, warps_[0])) * kSlabRows + floormod(quarter, 2) * 8;
      return fetch(in[0], row, along * step + floordiv(quarter, 2) * held, a, slab * held);
    });
    const Stmt columns = unrolled("pair", out.columns / 16, [&](const Expr& pair) -> Stmt {
      const Expr column =
          floordiv(warp_, warps_[0]) * out.columns + pair * 16 + floordiv(quarter, 2) * 8;
      const Stmt products = unrolled("slab", out.slabs, [&](const Expr& slab) {
        return unrolled("half", 2, [&](const Expr& half) {
          return instruction(
              "mma", text,
              {registers(out.registers, slab * (out.columns / 2) + (pair * 2 + half) * 4, 4,
                         Use::kUpdate),
               registers(a, (is_held ? slab * steps + along : slab) * held, held, Use::kRead),
               registers(b, half * (held / 2), held / 2, Use::kRead)});
        });
      });
      return Allocate{
          b, seq({fetch(in[1], column, along * step + floormod(quarter, 2) * held, b, wide(0)),
                  products})};
    });
    return is_held ? columns : Allocate{a, seq({rows, columns})};
  });
}

Stmt TileLowering::start_warpgroup_product(const Product& product) {
  const Fragment& sums = product.sums;
  const DType dtype = product.factors[0].buffer->dtype;
  const int64_t step = kStepBytes / dtype.bytes();
  const int64_t steps = product.depth / step;

  // A descriptor has the address, two strides and the swizzle, in units of 16 bytes.
  passes::Bindings bindings;
  std::array<Expr, 2> descriptors;
  std::array<bool, 2> is_across{};
  const auto place = [&](size_t side, const Expr& outer, const Expr& along) {
    const SharedTile& tile = shared_.at(product.factors[side].buffer);
    return is_across[side] ? tile.corner(along, outer) : tile.corner(outer, along);
  };
  for (size_t side = 0; side < 2; ++side) {
    const auto found = shared_.find(product.factors[side].buffer);
    if (found == shared_.end()) continue;
    const SharedTile& tile = found->second;
    is_across[side] = product.factors[side].indices[tile.row_axis].is(product.k);
    const int64_t chunks = tile.panel_bytes() / kChunkBytes;
    const auto swizzle = static_cast<uint64_t>(4 - std::countr_zero(static_cast<uint64_t>(chunks)));
    const auto fields = static_cast<uint64_t>(is_across[side] ? tile.rows * chunks : 1) << 16 |
                        static_cast<uint64_t>(8 * chunks) << 32 | swizzle << 62;
    const Expr own = side == 0 ? floordiv(floormod(warp_, warps_[0]), 4) * (4 * kSlabRows)
                               : floordiv(warp_, warps_[0]) * sums.columns;
    const Expr descriptor =
        instruction(kUInt64, "describe_tile",
                    fmt::format("{{ .reg .b32 low; bfe.u32 low, $0, 4, 14; or.b32 low, low, {:#x}; "
                                "mov.b64 $r, {{low, {:#x}}}; }}",
                                fields & 0xffffffff, fields >> 32),
                    {shared_address(tile.flat, place(side, own, wide(0)), Use::kRead)});
    descriptors[side] =
        bindings.emplace_back(Var(side == 0 ? "a" : "b", kUInt64), descriptor).first;
  }
  const auto described = [&](size_t side, const Expr& outer, const Expr& along) {
    return descriptors[side] +
           cast(kUInt64, floordiv(place(side, outer, along) * dtype.bytes(), kChunkBytes));
  };

  const int64_t unit = is_across[1] ? shared_.at(product.factors[1].buffer).panel : kSlabRows;
  // The assembler wants each instruction to fit in the registers that a thread starts with.
  const int64_t most =
      std::min({sums.columns, kMaxWarpgroupColumns, 2 * (launch_registers() - kOtherRegisters)});
  int64_t width = std::max(most / unit * unit, unit);
  while (sums.columns % width != 0) width -= unit;
  const std::string head =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} $0, $1, $2, ", width, step,
                  ptx_type(sums.registers->dtype), factor_type(dtype),
                  factor_type(product.factors[1].buffer->dtype));
  std::string text = dtype.is_float() ? ", 1, 1" : "";
  if (dtype.bits == 16)
    text += fmt::format("{}, {:d}", descriptors[0] ? fmt::format(", {:d}", is_across[0]) : "",
                        is_across[1]);
  std::vector<Operand> settled{
      registers(sums.registers, wide(0), *constant_size(sums.registers), Use::kUpdate)};
  const Buffer held =
      descriptors[0] ? Buffer() : fragments_.at(product.factors[0].buffer).registers;
  if (held) settled.push_back(registers(held, wide(0), *constant_size(held), Use::kUpdate));

  const auto step_at = [&](const Expr& along, bool adds) {
    return unrolled("slab", sums.slabs, [&](const Expr& slab) {
      return unrolled("part", sums.columns / width, [&](const Expr& part) {
        return instruction(
            adds ? "wgmma" : "wgmma_overwrite", fmt::format("{}{:d}{};", head, adds, text),
            {registers(sums.registers, slab * (sums.columns / 2) + part * (width / 2), width / 2,
                       Use::kUpdate),
             held ? registers(held, (slab * steps + along) * 8, 8, Use::kRead)
                  : Operand(described(0, slab * (warps_[0] * kSlabRows), along * step)),
             described(1, part * width, along * step)});
      });
    });
  };
  const int64_t first = product.overwrites ? 1 : 0;
  const Stmt products = seq({first > 0 ? step_at(wide(0), false) : Stmt(),
                             unrolled("step", steps - first, [&](const Expr& along) {
                               return step_at(along + first, true);
                             })});
  return passes::with_bindings(
      bindings, seq({instruction("wgmma_fence", "wgmma.fence.sync.aligned;", std::move(settled)),
                     products, instruction("wgmma_commit", "wgmma.commit_group.sync.aligned;")}));
}

Stmt TileLowering::wait_for_products(const Product& product, int pending) {
  // Naming the sums keeps the compiler from reading them any sooner.
  const Buffer& sums = product.sums.registers;
  std::vector<Operand> settled;
  if (pending == 0) settled.push_back(registers(sums, wide(0), *constant_size(sums), Use::kUpdate));
  return instruction(fmt::format("wgmma_wait_{}", pending),
                     fmt::format("wgmma.wait_group.sync.aligned {};", pending), std::move(settled));
}

}  // namespace tilewright::gpu
