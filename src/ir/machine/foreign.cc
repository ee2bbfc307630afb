#include "tilewright/ir/machine/foreign.h"

#include <algorithm>
#include <array>

#include "tilewright/ir/build.h"
#include "tilewright/runtime/loader.h"

namespace tilewright::machine {
namespace {

constexpr size_t kIntegerRegisters = 6;
constexpr size_t kFloatRegisters = 8;

/// Both kinds of register fill independently, so one prototype serves every such function.
template <class Result>
[[gnu::no_sanitize("undefined")]] Result invoke(void* address,
                                                const std::array<int64_t, kIntegerRegisters>& i,
                                                const std::array<double, kFloatRegisters>& f) {
  return reinterpret_cast<Result (*)(int64_t, ...)>(address)(
      i[0], i[1], i[2], i[3], i[4], i[5], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]);
}

/// Reads `a` and `b` as vectors of the given types, and sums their products in groups of
/// neighbours.
Expr grouped_products(const Expr& a, DType a_type, const Expr& b, DType b_type, int group) {
  const auto lanes = static_cast<int>(a.dtype().bytes() / a_type.bytes());
  const Expr products = cast(kInt32.with_lanes(lanes), reinterpret(a_type.with_lanes(lanes), a)) *
                        cast(kInt32.with_lanes(lanes), reinterpret(b_type.with_lanes(lanes), b));
  Expr sum;
  for (int member = 0; member < group; ++member) {
    std::vector<int64_t> picked;
    for (int lane = member; lane < lanes; lane += group) picked.push_back(lane);
    const Expr term = shuffle({products}, std::move(picked));
    sum = sum ? sum + term : term;
  }
  return sum;
}

Expr expand_x86(std::string_view name, const std::vector<Expr>& args) {
  const auto is = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (is(".vpdpbusd.") && args.size() == 3) {
    const Expr sums = grouped_products(args[1], kUInt8, args[2], kInt8, 4);
    return reinterpret(sums.dtype(), args[0]) + sums;
  }
  if (is(".vpdpwssd.") && args.size() == 3) {
    const Expr sums = grouped_products(args[1], kInt16, args[2], kInt16, 2);
    return reinterpret(sums.dtype(), args[0]) + sums;
  }
  if ((is(".pmaddubs.w") || is(".pmadd.ub.sw")) && args.size() == 2) {
    const Expr sums = grouped_products(args[0], kUInt8, args[1], kInt8, 2);
    return cast(kInt16.with_lanes(sums.dtype().lanes), maximum(minimum(sums, 32767), -32768));
  }
  if ((is(".pmaddw.d") || is(".pmadd.wd")) && args.size() == 2) {
    return grouped_products(args[0], kInt16, args[1], kInt16, 2);
  }
  return {};
}

/// Intrinsics such as "llvm.sqrt.f32".
Expr expand_generic(std::string_view name, const std::vector<Expr>& args) {
  name.remove_prefix(name.find('.') + 1);
  name = name.substr(0, name.find('.'));
  if (name == "fmuladd") name = "fma";
  if (name == "ctpop") name = "popcount";
  if (name == "round") return {};  // LLVM's takes ties away from zero.
  const std::optional<Op> op = find_op(name);
  if (!op || info(*op).op_class > OpClass::kBits || info(*op).arity != std::ssize(args)) return {};
  return call(*op, args);
}

}  // namespace

CFunction::CFunction(const Call& call, DType dtype)
    : address_(runtime::find_external(call.name)), result_(dtype.element()) {
  for (const Expr& arg : call.args) types_.push_back(arg.dtype().element());
  const auto floats = static_cast<size_t>(std::ranges::count_if(types_, &DType::is_float));
  const bool has_matching_lanes = std::ranges::all_of(call.args, [&](const Expr& arg) {
    return !arg.dtype().is_vector() || arg.dtype().lanes == dtype.lanes;
  });
  if (floats > kFloatRegisters || types_.size() - floats > kIntegerRegisters ||
      !has_matching_lanes) {
    fail_at(
        call.span, ErrorKind::kProgram,
        "the interpreter cannot call `{}`: it passes only scalars, up to {} floats and {} others",
        call.name, kFloatRegisters, kIntegerRegisters);
  }
}

Scalar CFunction::operator()(std::span<const Scalar> args) const {
  std::array<int64_t, kIntegerRegisters> integers{};
  std::array<double, kFloatRegisters> floats{};
  // A narrow float is in the low bits of its register.
  for (size_t k = 0, i = 0, f = 0; k < args.size(); ++k) {
    if (types_[k].is_float()) {
      write_scalar(&floats[f++], types_[k], args[k]);
    } else {
      integers[i++] = args[k].i;
    }
  }
  if (result_.is_float()) {
    const auto bits = invoke<double>(address_, integers, floats);
    return read_scalar(&bits, result_);
  }
  const auto bits = invoke<int64_t>(address_, integers, floats);
  return result_.is_void() ? Scalar{} : read_scalar(&bits, result_);
}

Expr expand_llvm_intrinsic(const Call& call, DType dtype) {
  if (call.name.starts_with("llvm.prefetch")) return integer(0);
  const Expr expanded = call.name.starts_with("llvm.x86.") ? expand_x86(call.name, call.args)
                                                           : expand_generic(call.name, call.args);
  if (!expanded) {
    fail_at(call.span, ErrorKind::kProgram, "the interpreter does not know `{}` with {} arguments",
            call.name, call.args.size());
  }
  return reinterpret(dtype, expanded, call.span);
}

}  // namespace tilewright::machine
