// Kernels, and the functions that they call.
#include <algorithm>

#include <fmt/ranges.h>

#include "tilewright/codegen/cuda/emitter.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/gpu/pipeline.h"

namespace tilewright {

runtime::DeviceCode generate_cuda(const Lowered& lowered, const Gpu& gpu) {
  runtime::DeviceCode code = cuda::Emitter(lowered).emit_program();
  code.arch = gpu.arch;
  return code;
}

namespace cuda {
namespace {

/// The type of the elements that each pointer is first used for.
struct Pointees : Visitor {
  std::unordered_map<Var, DType> types;

  using Visitor::visit;
  void visit(const Buffer& buffer) override { types.emplace(buffer->data, buffer->dtype); }
  void visit(const Expr& expr) override {
    if (const Call* call = as_call(expr, Op::kAccessPtr))
      types.emplace(Var::from(call->args[1]), call->args[0].dtype().element());
    descend(expr);
  }
};

}  // namespace

runtime::DeviceCode Emitter::emit_program() {
  // Every name at the top level is claimed before a variable could hide it.
  for (const OpInfo& op : all_ops()) {
    names_.fresh(op.name);
    names_.fresh(std::string(op.name) + "f");
  }
  for (const char* name : {"rint", "rintf"}) names_.fresh(name);
  const auto claim_externs = [&](const Stmt& body) {
    for_each<Call>(body, [&](const Call& call) {
      if (call.op == Op::kExtern || call.op == Op::kPureExtern) names_.fresh(call.name);
    });
  };
  runtime::DeviceCode code;
  for (const GpuKernel& kernel : lowered_.kernels) claim_externs(kernel.body);
  for (const GpuKernel& kernel : lowered_.kernels)
    code.kernels.push_back({names_.fresh(kernel.name), {}, kernel.starts_early});
  for (const auto& [name, func] : lowered_.device_functions.functions) {
    claim_externs(func->body);
    functions_[name] = names_.fresh(name);
  }

  // A namespace keeps the functions apart from CUDA's own.
  std::string declarations;
  std::string definitions;
  for (const auto& [name, func] : lowered_.device_functions.functions) {
    begin(func->body);
    const std::string heading = heading_of(func, functions_.at(name));
    if (functions_.size() > 1) declarations += heading + ";\n";
    definitions += emit_function(func, heading) + "\n";
  }
  std::string text =
      functions_.empty() ? "" : "namespace tw_module {\n" + declarations + definitions + "}\n\n";
  for (size_t i = 0; i < lowered_.kernels.size(); ++i) {
    const GpuKernel& kernel = lowered_.kernels[i];
    text += (i == 0 ? "" : "\n") + emit_kernel(kernel, code.kernels[i].name);
    for (const Var& param : kernel.params)
      code.kernels[i].parameters.push_back(kernel.tensor_maps.contains(param) ? runtime::kTensorMap
                                                                              : param.dtype());
  }
  code.source = prelude_.text() + text;
  return code;
}

void Emitter::begin(const Stmt& body) {
  has_short_maths_ = false;
  for (const std::vector<std::string>& scope : scopes_) {
    for (const std::string& name : scope) names_.release(name);
  }
  scopes_.assign(1, {});
  text_.clear();
  values_.clear();
  aligned_.clear();
  constants_.clear();
  Pointees pointees;
  pointees.visit(body);
  pointees_ = std::move(pointees.types);
  written_ = gpu::written_by(body);
}

std::string Emitter::parameter(const Var& var, bool is_exclusive) {
  const std::string name = local_name(var.name());
  if (var.dtype().is_vector())
    fail(ErrorKind::kProgram, "a kernel or function cannot take `{}`, a {}", var.name(),
         var.dtype().name());
  if (!var.dtype().is_handle()) {
    values_[var] = {name, Binding::kAtom,
                    var.dtype().is_float() ? arith::Interval() : arith::range_of(var.dtype()),
                    var.dtype()};
    return type_of(var.dtype()) + " " + name;
  }
  values_[var] = {.text = name, .type = pointees_[var]};
  if (is_exclusive && !written_.contains(var)) constants_.insert(var);
  return fmt::format("{}{}* {}{}", written_.contains(var) ? "" : "const ", type_of(pointees_[var]),
                     is_exclusive ? "__restrict__ " : "", name);
}

std::string Emitter::emit_kernel(const GpuKernel& kernel, const std::string& name) {
  begin(kernel.body);
  aligned_ = kernel.aligned;
  has_short_maths_ = kernel.has_short_maths;
  result_ = kVoid;
  std::vector<std::string> params;
  for (const Var& var : kernel.params) {
    if (!kernel.tensor_maps.contains(var)) {
      params.push_back(parameter(var, kernel.exclusive.contains(var)));
      continue;
    }
    const std::string map = local_name(var.name());
    params.push_back(
        fmt::format("const __grid_constant__ {} {}", prelude_.use("tw_tensor_map"), map));
    values_[var] = {"(void*)&" + map, Binding::kUnary};
  }
  std::string attributes;
  if (const auto threads =
          as_int(kernel.block[0].extent * kernel.block[1].extent * kernel.block[2].extent);
      threads > 0) {
    attributes =
        fmt::format("__launch_bounds__({}{}) ", *threads,
                    kernel.resident_blocks > 0 ? fmt::format(", {}", kernel.resident_blocks) : "");
  }
  if (kernel.cluster > 1) attributes += fmt::format("__cluster_dims__({}, 1, 1) ", kernel.cluster);
  braces(fmt::format("extern \"C\" __global__ void {}{}(\n    {})", attributes, name,
                     fmt::join(params, ",\n    ")),
         [&] {
           if (passes::contains<Allocate>(kernel.body, [](const Allocate& node) {
                 return gpu::is_shared(node.buffer->scope);
               }))
             line("extern __shared__ __align__(1024) unsigned char tw_shared[];");
           for (size_t axis = 0; axis < 2 * gpu::kFirstThreadAxis; ++axis) {
             const auto& [var, extent] =
                 (axis < gpu::kFirstThreadAxis ? kernel.grid : kernel.block)[axis % 3];
             if (!var || !gpu::mentions(kernel.body, var)) continue;
             const int64_t most = axis == 0 ? std::numeric_limits<int32_t>::max() : 1 << 16;
             values_[var] = {local_name(var.name()),
                             Binding::kAtom,
                             {0, std::max<int64_t>(as_int(extent).value_or(most) - 1, 0)},
                             kInt32};
             line(fmt::format("const int {} = {};", values_[var].text, gpu::axis_name(axis)));
           }
           emit(kernel.body);
         });
  return text_;
}

std::string Emitter::heading_of(const PrimFunc& func, const std::string& name) {
  std::vector<std::string> params;
  for (const Param& param : func->params) {
    params.push_back(parameter(param.buffer ? param.buffer->data : param.var, false));
    if (param.buffer && param.var) values_[param.var] = values_[param.buffer->data];
  }
  if (func->result.is_vector())
    fail_at(func->span, ErrorKind::kProgram, "a function cannot return a {}", func->result.name());
  return fmt::format("__device__ inline {} {}({})", type_of(func->result), name,
                     fmt::join(params, ", "));
}

std::string Emitter::emit_function(const PrimFunc& func, const std::string& heading) {
  result_ = func->result;
  braces(heading, [&] {
    emit(func->body);
    const std::vector<Stmt> steps = statements(func->body);
    if (!result_.is_void() && (steps.empty() || !steps.back().as<Jump>())) line("return {};");
  });
  return text_;
}

Code Emitter::call_function(const Call& call, DType dtype) {
  const PrimFunc& callee = lowered_.device_functions.functions.at(call.name);
  if (call.args.size() != callee->params.size()) {
    fail_at(call.span, ErrorKind::kProgram, "`{}` takes {} arguments, not {}", call.name,
            callee->params.size(), call.args.size());
  }
  Pointees pointees;
  pointees.visit(callee->body);
  std::vector<Code> args;
  for (const Param& param : callee->params) {
    const Var& var = param.buffer ? param.buffer->data : param.var;
    Code arg = exact(cast(var.dtype(), call.args[args.size()]));
    if (var.dtype().is_handle())
      arg.text = fmt::format("({}*){}", type_of(pointees.types[var]), arg.operand(Binding::kUnary));
    args.push_back(std::move(arg));
  }
  Code result = apply("tw_module::" + functions_.at(call.name), args, callee->result);
  if (dtype.is_void() || callee->result.is_void() || dtype == callee->result) return result;
  const Var value("result", callee->result);
  values_[value] = std::move(result);
  return emit_cast(value, dtype);
}

}  // namespace cuda
}  // namespace tilewright
