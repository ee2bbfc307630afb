// The order of the passes, and the division into host and device.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/fragments.h"
#include "tilewright/lower/gpu/host.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/gpu/tiles.h"

namespace tilewright::gpu {
namespace {

Stmt lower_thread(Analyzer& analyzer, Stmt body, Kernel& kernel) {
  body = passes::flatten_buffers(body);
  body = interleave_virtual_threads(analyzer, body);
  body = pipeline_loops(analyzer, body, kernel);  // Before guards leave or shorten the loops.
  body = passes::simplify(analyzer, body);
  body = divide_by_reciprocals(body);
  body = fit_vector_loops(analyzer, body);
  body = passes::vectorize_loops(analyzer, body);
  body = issue_async_copies(body, kernel);
  return body;
}

/// A grid has few blocks along y and z. If those may not be enough, x counts them all.
void fold_grid(Analyzer& analyzer, Kernel& kernel) {
  const auto fits = [&](size_t axis) {
    return analyzer.proves(le(kernel.grid[axis].extent, kernel.gpu.grid_limit[axis]));
  };
  if (fits(1) && fits(2)) return;
  kernel.body = passes::with_bindings(fold_axes(kernel, Var("block", kInt64)), kernel.body);
}

void lower_kernel(Analyzer& analyzer, Kernel& kernel) {
  const Analyzer::Scope scope(analyzer);
  for (const auto& axes : {kernel.grid, kernel.block}) {
    for (const ThreadAxis& axis : axes) {
      if (axis.var) analyzer.bind(axis.var, range(axis.extent));
    }
  }
  if (kernel.annotations.contains(kWarps)) lower_tiles(analyzer, kernel);
  kernel.body = lower_thread(analyzer, kernel.body, kernel);
  if (kernel.producer) kernel.producer = lower_thread(analyzer, kernel.producer, kernel);
  const SharedLayout layout = lay_out_shared_memory(analyzer, kernel);
  kernel.body = plan_barriers(analyzer, kernel, layout);  // On the final addresses.
  if (kernel.producer) join_roles(kernel);
  fold_grid(analyzer, kernel);
}

void lower_callees(const Stmt& body, const Job& job) {
  for_each<Call>(body, [&](const Call& call) {
    const bool is_own =
        call.op == Op::kFunction || ((call.op == Op::kExtern || call.op == Op::kPureExtern) &&
                                     job.module.functions.contains(call.name));
    if (!is_own) return;
    const auto found = job.module.functions.find(call.name);
    if (found == job.module.functions.end())
      fail_at(call.span, ErrorKind::kProgram, "there is no function `{}`", call.name);
    const PrimFunc& func = found->second;
    if (!job.lowered.device_functions.functions.emplace(call.name, func).second) return;
    const auto is_shared_buffer = [](const Allocate& node) {
      return is_shared(node.buffer->scope);
    };
    Analyzer analyzer(func);
    Stmt steps = passes::remove_blocks(analyzer, func->body);
    if (passes::contains<For>(steps, is_bound) ||
        passes::contains<Allocate>(steps, is_shared_buffer)) {
      fail_at(call.span, ErrorKind::kProgram,
              "a kernel calls `{}`, so that cannot have bound loops or shared memory", call.name);
    }
    Kernel thread{{}, *job.options.gpu};
    steps = passes::serialize_unsafe_loops(analyzer, passes::place_buffers(analyzer, steps, 0));
    steps = lower_thread(analyzer, steps, thread);
    job.lowered.device_functions.functions[call.name] = tilewright::with_body(func, steps);
    lower_callees(steps, job);
  });
}

}  // namespace

passes::Bindings fold_axes(Kernel& kernel, const Var& number) {
  ThreadAxis all{number, constant(kInt64, 1)};
  Expr rest = cast(kUInt32, number);
  passes::Bindings bindings;
  for (ThreadAxis& axis : kernel.grid) {
    const Expr extent = cast(kUInt32, axis.extent);
    if (axis.var) bindings.emplace_back(axis.var, cast(kInt64, floormod(rest, extent)));
    rest = floordiv(rest, extent);
    all.extent = all.extent * maximum(axis.extent, 0);
    axis = {{}, constant(kInt64, 1)};
  }
  kernel.grid[0] = all;
  return bindings;
}

Stmt remove_blocks(Analyzer& analyzer, const Stmt& body, const Gpu& gpu) {
  return passes::remove_blocks(analyzer,
                               share_reductions(analyzer, share_tile_copies(body, gpu), gpu));
}

Stmt lower_to_launches(Analyzer& analyzer, const Stmt& function_body, const Job& job) {
  Stmt body = distribute_fragments(analyzer, function_body, job.module.functions.at(job.name));
  body = form_kernels(analyzer, body);
  body = place_buffers(analyzer, body);
  body = issue_matrix_instructions(analyzer, body);
  body = passes::serialize_unsafe_loops(analyzer, body);
  body = split_from_host(analyzer, body, job, [&](Kernel& kernel) {
    lower_kernel(analyzer, kernel);
    lower_callees(kernel.body, job);
  });
  return passes::simplify(analyzer, passes::flatten_buffers(body));
}

}  // namespace tilewright::gpu

namespace tilewright {

Module as_module(const Lowered& lowered) {
  Module module = lowered.module;
  for (const auto& [name, func] : lowered.device_functions.functions)
    module.functions[name + "_device"] = func;
  for (const GpuKernel& kernel : lowered.kernels) {
    FunctionFields func{.name = kernel.name, .body = kernel.body};
    for (const Var& param : kernel.params) func.params.push_back({param});
    for (size_t axis = 2 * gpu::kFirstThreadAxis; axis-- > 0;) {
      const auto& [var, extent] =
          (axis < gpu::kFirstThreadAxis ? kernel.grid : kernel.block)[axis % 3];
      if (var) func.body = gpu::bound_loop(var, extent, axis, func.body);
    }
    module.functions[kernel.name] = PrimFunc(std::move(func));
  }
  return module;
}

}  // namespace tilewright
