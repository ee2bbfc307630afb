#include "tilewright/script/calls.h"

#include <algorithm>
#include <unordered_map>

#include "tilewright/ir/build.h"

namespace tilewright::script {
namespace {

/// A device operation's type: that of an argument, or else a fixed one.
struct ResultRule {
  DType dtype;
  int like_argument = -1;
};

const std::unordered_map<std::string_view, ResultRule> kIntrinsics{
    {"tvm_mma_sync", {kHandle}},
    {"tvm_bmma_sync", {kHandle}},
    {"tvm_fill_fragment", {kHandle}},
    {"tvm_load_matrix_sync", {kHandle}},
    {"tvm_store_matrix_sync", {kHandle}},
    {"tvm_thread_allreduce", {kHandle}},
    {"tvm_stack_alloca", {kHandle}},
    {"tvm_stack_make_array", {kHandle}},
    {"tvm_stack_make_shape", {kHandle}},
    {"tvm_tuple", {kHandle}},
    {"tvm_storage_sync", {kInt32}},
    {"call_packed", {kInt32}},
    {"call_cpacked", {kInt32}},
    {"vscale", {kInt32}},
    {"tvm_warp_activemask", {kUInt32}},
    {"isnullptr", {kBool}},
    {"handle_add_byte_offset", {kHandle}},
    {"tvm_thread_invariant", {kVoid, 0}},
    {"ignore_loop_partition", {kVoid, 0}},
    {"tvm_warp_shuffle", {kVoid, 1}},
    {"tvm_warp_shuffle_up", {kVoid, 1}},
    {"tvm_warp_shuffle_down", {kVoid, 1}},
    {"tvm_warp_shuffle_xor", {kVoid, 1}}};

/// The families whose members take their type as an argument, and are void without one.
bool is_device_family(std::string_view name) {
  const std::string_view head = name.substr(0, name.find_first_of("._"));
  return head == "ptx" || head == "cuda" || head == "metal" || name == "mma_fill" ||
         name == "mma_store" || name == "create_barriers";
}

const Value* dtype_keyword(const Invocation& call) {
  const Value* found = nullptr;
  for (const Keyword& keyword : call.arguments.keywords) {
    if (keyword.name != "dtype") call.reject(fmt::format("has no parameter `{}`", keyword.name));
    found = &keyword.value;
  }
  return found;
}

/// A buffer is passed by its address.
std::vector<Expr> to_arguments(std::span<const Value> values) {
  std::vector<Expr> args;
  for (const Value& value : values) {
    const auto* buffer = value.as<Buffer>();
    args.push_back(buffer ? Expr((*buffer)->data) : to_expr(value));
  }
  return args;
}

std::string take_name(const Invocation& call, std::vector<Expr>& args) {
  if (args.empty() || !args[0].as<StringImm>()) call.reject("needs the name of what it calls");
  std::string name = args[0].as<StringImm>()->value;
  args.erase(args.begin());
  return name;
}

Expr plain_call(DType dtype, Op op, std::vector<Expr> args, const Span& span,
                std::string name = {}) {
  return {dtype, Call{op, std::move(args), std::move(name), span}};
}

Expr address_of(const Invocation& call) {
  const Value& place = call.bind(1, {"buffer_load", "dtype"})["buffer_load"];
  Expr element = place.as<Expr>() ? *place.as<Expr>() : Expr();
  if (!element.as<Load>()) {
    const BufferRegion region = to_region(place);
    std::vector<Expr> corner;
    for (const Range& range : region.ranges) corner.push_back(range.min);
    element = load(region.buffer, std::move(corner), {}, call.span);
  }
  return plain_call(kHandle, Op::kAddressOf, {element}, call.span);
}

Expr access_pointer(const Invocation& call) {
  const Parameters p = call.bind(5, {"ptype", "data", "offset", "extent", "rw_mask", "dtype"});
  const DType element = p["ptype"].as<Expr>() ? to_expr(p["ptype"]).dtype() : to_dtype(p["ptype"]);
  const Expr data = to_arguments({&p["data"], 1})[0];
  if (!data.dtype().is_handle()) expected("a buffer's data", data);
  return plain_call(kHandle, Op::kAccessPtr,
                    {constant(element, 0), data, to_index(p["offset"]), to_index(p["extent"]),
                     to_index(p["rw_mask"])},
                    call.span);
}

/// `T.call_intrin(dtype, "tirx.exp", x)` is `T.exp(x)`, unfolded.
Expr named_intrinsic(const Invocation& call) {
  auto [dtype, args] = call.typed_arguments();
  std::string name = take_name(call, args);
  if (name.starts_with("tir.") || name.starts_with("tirx.")) name.erase(0, name.find('.') + 1);
  const std::optional<Op> op = find_op(name);
  if (!op || info(*op).arity < 0) return plain_call(dtype, Op::kIntrinsic, args, call.span, name);
  if (*op == Op::kReinterpret && args.size() == 1) return plain_call(dtype, *op, args, call.span);
  const Arguments arguments{{args.begin(), args.end()}, {{"dtype", dtype.name()}}};
  const Expr checked = make_call({name, arguments, call.span});
  if (*op == Op::kIfThenElse) {
    return plain_call(
        dtype, *op, {to_condition(args[0]), cast(dtype, args[1]), cast(dtype, args[2])}, call.span);
  }
  const bool was_folded = (checked.as<IntImm>() || checked.as<FloatImm>()) &&
                          args[0].dtype().is_float() != (info(*op).op_class == OpClass::kBits);
  if (was_folded && !args[0].dtype().is_bool())
    return plain_call(checked.dtype(), *op, args, call.span);
  return cast(dtype, checked);
}

Expr external_call(Op op, const Invocation& call) {
  auto [dtype, args] = call.typed_arguments();
  std::string name = take_name(call, args);
  // Older scripts pass LLVM the number of arguments, or 0, ahead of them.
  if ((op == Op::kLlvm || op == Op::kPureLlvm) && !call.is_tirx && !args.empty() &&
      args[0].dtype() == kUInt32 && as_int(args[0]) && *as_int(args[0]) < std::ssize(args)) {
    args.erase(args.begin());
  }
  return plain_call(dtype, op, std::move(args), call.span, std::move(name));
}

Expr device_operation(const Invocation& call) {
  std::span<const Value> values = call.arguments.positional;
  std::optional<DType> dtype;
  if (const Value* keyword = dtype_keyword(call)) dtype = to_dtype(*keyword);
  if (!dtype && is_device_family(call.name) && !values.empty()) {
    dtype = as_dtype(values[0]);
    if (dtype) values = values.subspan(1);
  }
  std::vector<Expr> args = to_arguments(values);
  if (!dtype) dtype = is_device_family(call.name) ? kVoid : intrinsic_type(call.name, args);
  if (!dtype) call.reject("has too few arguments");
  std::string name(call.name);
  if (name.starts_with("ptx_legacy.")) name.replace(0, name.find('.') + 1, "ptx_");
  std::ranges::replace(name, '.', '_');
  // Today's scripts spell out that a barrier is neither partial nor numbered.
  if (name == "tvm_storage_sync" && args.size() == 3 && is_int(args[1], 0) && is_int(args[2], -1)) {
    args.resize(1);
  }
  return plain_call(*dtype, Op::kIntrinsic, std::move(args), call.span, std::move(name));
}

}  // namespace

void Invocation::reject(std::string_view complaint) const {
  fail(ErrorKind::kProgram, "`{}` {}", name.substr(name.starts_with(' ') ? 1 : 0), complaint);
}

std::vector<Expr> Invocation::operands(size_t count) const {
  dtype_keyword(*this);
  if (arguments.positional.size() != count) {
    reject(fmt::format("takes {} argument{}, not {}", count, count == 1 ? "" : "s",
                       arguments.positional.size()));
  }
  return to_operands(arguments.positional);
}

std::pair<DType, std::vector<Expr>> Invocation::typed_arguments() const {
  const std::span<const Value> values = arguments.positional;
  if (const Value* keyword = dtype_keyword(*this))
    return {to_dtype(*keyword), to_arguments(values)};
  if (values.empty()) reject("needs a type");
  return {to_dtype(values[0]), to_arguments(values.subspan(1))};
}

bool is_call(std::string_view name) {
  return find_op(name) || kIntrinsics.contains(name) || is_device_family(name);
}

Expr make_call(const Invocation& call) {
  const std::optional<Op> op = find_op(call.name);
  if (!op) return device_operation(call);
  switch (*op) {
    case Op::kIfThenElse: {
      const Parameters p = call.bind(3, {"cond", "t", "f", "dtype"});
      const std::vector<Expr> arms = to_operands({p["t"], p["f"]});
      return if_then_else(to_condition(p["cond"]), arms[0], arms[1], call.span);
    }
    case Op::kReinterpret: {
      const auto [dtype, args] = call.typed_arguments();
      if (args.size() != 1) call.reject("takes a type and a value");
      return reinterpret(dtype, args[0], call.span);
    }
    case Op::kLikely: {
      const Expr value = call.operands(1)[0];
      return plain_call(value.dtype(), *op, {value}, call.span);
    }
    case Op::kAssume: return plain_call(kBool, *op, {to_condition(call.operands(1)[0])}, call.span);
    case Op::kUndef: {
      const Value& dtype = call.bind(0, {"dtype"})["dtype"];
      return plain_call(dtype.is_none() ? kInt32 : to_dtype(dtype), *op, {}, call.span);
    }
    case Op::kAddressOf: return address_of(call);
    case Op::kAccessPtr: return access_pointer(call);
    case Op::kIntrinsic: return named_intrinsic(call);
    default:
      if (info(*op).arity < 0) return external_call(*op, call);
      return tilewright::call(*op, call.operands(info(*op).arity), call.span);
  }
}

Expr call_function(const PrimFunc& callee, const Arguments& arguments, const Span& span) {
  if (!arguments.keywords.empty()) {
    fail(ErrorKind::kProgram, "`{}` takes its arguments by position", callee->name.c_str());
  }
  return plain_call(callee->result, Op::kFunction, to_arguments(arguments.positional), span,
                    callee->name);
}

std::optional<DType> intrinsic_type(std::string_view name, const std::vector<Expr>& args) {
  const auto found = kIntrinsics.find(name);
  if (found == kIntrinsics.end()) return std::nullopt;
  const ResultRule& rule = found->second;
  if (rule.like_argument < 0) return rule.dtype;
  if (rule.like_argument >= std::ssize(args)) return std::nullopt;
  return args[rule.like_argument].dtype();
}

Var to_var(const Value& value) {
  Var var = value.as<Expr>() ? Var::from(*value.as<Expr>()) : Var();
  if (!var) expected("a variable", value);
  return var;
}

std::vector<Expr> vector_indices(const Buffer& buffer, const Value& begin, int lanes) {
  std::vector<Expr> indices = to_arguments(to_items(begin));
  const int count = lanes / buffer->dtype.lanes;
  if (count > 1 && !indices.empty() && !indices.back().dtype().is_vector()) {
    indices.back() = ramp(indices.back(), literal_like(indices.back(), 1), count);
  }
  return indices;
}

}  // namespace tilewright::script
