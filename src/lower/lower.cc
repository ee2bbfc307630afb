#include "tilewright/lower/lower.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

Stmt lower_loops(Analyzer& analyzer, Stmt body, const LowerOptions& options) {
  for_each<For>(body, [](const For& loop) {
    if (loop.kind != LoopKind::kThreadBinding) return;
    fail_at(loop.span, ErrorKind::kProgram, "loop `{}` is bound to {}, but the target is a CPU",
            loop.var.name(), loop.thread);
  });
  body = place_buffers(analyzer, body, options.vector_bits);
  body = serialize_unsafe_loops(analyzer, body);  // Placement has made temporaries private.
  body = flatten_buffers(body);
  body = skip_padding(body);
  body = simplify(analyzer, body);  // Flat indices put the digits of fused loops back together.
  body = unfuse_loops(analyzer, body, options.vector_bits);
  body = fit_vector_loops(body, options.vector_bits);
  body = share_guards(analyzer, body);
  body = peel_edges(analyzer, body);
  body = unroll_loops(body);
  body = simplify(analyzer, body);  // The masks of edge tiles become constants.
  body = vectorize_loops(analyzer, body, /*speculates=*/true);
  body = find_lane_patterns(analyzer, body);
  body = promote_registers(analyzer, body);
  body = transpose_tiles(body);
  body = use_dot_products(body, options.dot_products);
  return body;
}

void lower_function(const Module& module, const std::string& name, const LowerOptions& options,
                    Lowered& lowered) {
  const auto found = module.functions.find(name);
  if (found == module.functions.end()) fail(ErrorKind::kProgram, "there is no function `{}`", name);
  const PrimFunc& func = found->second;
  if (!lowered.module.functions.emplace(name, func).second) return;

  Analyzer analyzer(func);
  const auto finish = [&](const Stmt& part) {
    return options.gpu ? gpu::lower_to_launches(analyzer, part, {module, name, options, lowered})
                       : lower_loops(analyzer, part, options);
  };
  Stmt body = mark_small_loops(func->body);
  body = options.gpu ? gpu::remove_blocks(analyzer, body, *options.gpu)
                     : remove_blocks(analyzer, body);
  if (name == lowered.entry && !options.constants.empty()) {
    std::vector<Buffer> constants;
    for (const Param& param : func->params) {
      if (param.buffer &&
          std::ranges::count(options.constants, std::string(param.buffer->name)) > 0) {
        constants.push_back(param.buffer);
      }
    }
    const Hoisted hoisted = hoist_constants(analyzer, body, constants);
    for (const Buffer& buffer : hoisted.prepared) lowered.prepared.push_back(flattened(buffer));
    lowered.prepare = finish(hoisted.prepare);
    body = hoisted.rest;
  }
  body = finish(body);
  lowered.module.functions[name] = tilewright::with_body(func, body);

  for_each<Call>(body, [&](const Call& call) {
    if (call.op == Op::kFunction) lower_function(module, call.name, options, lowered);
  });
}

}  // namespace
}  // namespace tilewright::passes

namespace tilewright {

std::pair<Expr, int64_t> split_offset(const Expr& index) {
  if (const auto offset = as_int(index)) return {{}, *offset};
  const auto* node = index.as<Binary>();
  if (!node || (node->op != BinaryOp::kAdd && node->op != BinaryOp::kSub) || !as_int(node->b))
    return {index, 0};
  return {node->a, node->op == BinaryOp::kAdd ? *as_int(node->b) : -*as_int(node->b)};
}

Lowered lower(const Module& module, const std::string& entry, const LowerOptions& options) {
  Lowered lowered{.entry = entry};
  passes::lower_function(module, entry, options, lowered);
  return lowered;
}

}  // namespace tilewright
