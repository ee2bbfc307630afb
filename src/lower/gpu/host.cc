#include "tilewright/lower/gpu/host.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/ptx.h"
#include "tilewright/runtime/abi.h"

namespace tilewright::gpu {
namespace {

using runtime::DeviceRequest;

constexpr int64_t kMaxLocalBytes = 512 << 10;

Expr request(DeviceRequest kind, std::vector<Expr> slots, DType result = kVoid) {
  slots.insert(slots.begin(), integer(static_cast<int64_t>(kind)));
  return intrinsic(result, kDeviceRequest, std::move(slots));
}

/// The driver's number for a type. A copy needs only the size, so signedness may be lost.
int64_t tensor_map_type(DType element) {
  if (element.is_float())
    return element == kBFloat16 ? 9 : element.bits == 16 ? 6 : element.bits == 32 ? 7 : 8;
  const int64_t is_signed = element.is_signed() ? 1 : 0;
  return element.bits == 8 ? 0 : element.bits == 16 ? 1 : (element.bits == 32 ? 2 : 4) + is_signed;
}

bool is_text(const Expr& expr, std::string_view text) {
  return expr.as<StringImm>() && expr.as<StringImm>()->value == text;
}

/// TVM's call that fills a tensor map.
Stmt lower_packed_call(const Call& call) {
  const std::vector<Expr>& args = call.args;
  if (args.empty() || !(is_text(args[0], "runtime.cuTensorMapInit") ||
                        is_text(args[0], "runtime.cuTensorMapEncodeTiled")))
    fail_at(call.span, ErrorKind::kProgram,
            "the only packed function is `runtime.cuTensorMapInit`");
  const auto* type = args.size() > 3 ? args[2].as<StringImm>() : nullptr;
  const std::optional<DType> element = type ? DType::parse(type->value) : std::nullopt;
  const int64_t rank = element ? as_int(args[3]).value_or(0) : 0;
  if (rank < 1 || rank > 5 || std::ssize(args) != 4 * rank + 8) {
    fail_at(call.span, ErrorKind::kProgram,
            "a tensor map takes its storage, a type, a rank from 1 to 5, a base, the extents, the "
            "strides, the box, the element strides and four modes");
  }
  return encode_tensor_map(args[1], *element, {args.begin() + 3, args.end()});
}

void check_limits(const Kernel& kernel) {
  const Gpu& gpu = kernel.gpu;
  const auto check = [&](const Expr& amount, int64_t limit, const std::string& what) {
    if (as_int(amount) <= limit) return;
    fail(ErrorKind::kProgram, "`{}` needs {} {}, and the limit of {} is {}", kernel.name,
         *as_int(amount), what, gpu.arch, limit);
  };
  Expr threads = constant(kInt64, 1);
  for (size_t i = 0; i < 3; ++i) {
    check(kernel.grid[i].extent, gpu.grid_limit[i], "blocks along " + axis_name(i));
    check(kernel.block[i].extent, gpu.block_limit[i],
          "threads along " + axis_name(kFirstThreadAxis + i));
    threads = threads * kernel.block[i].extent;
  }
  check(threads, gpu.threads_per_block, "threads in a block");
  check(kernel.shared_bytes, gpu.shared_per_block, "bytes of shared memory");
  for_each<Allocate>(kernel.body, [&](const Allocate& node) {
    if (is_shared(node.buffer->scope)) return;
    const std::string name = node.buffer->name;
    if (!constant_size(node.buffer))
      fail(ErrorKind::kProgram, "`{}` belongs to a thread, so its size must be a constant", name);
    check(node.buffer->shape[0] * node.buffer->dtype.bytes(), kMaxLocalBytes,
          "bytes in each thread for `" + name + "`");
  });
}

class Splitter : public passes::ScopedMutator {
 public:
  Splitter(Analyzer& analyzer, const Job& job, FunctionRef<void(Kernel&)> lower)
      : ScopedMutator(analyzer), job_(job), lower_(lower) {
    for (const Buffer& buffer : job.lowered.prepared) own(buffer->data, true);
    if (job.name != job.lowered.entry) return;
    for (const Param& param : job.module.functions.at(job.name)->params) {
      if (param.buffer) own(param.buffer->data, job.options.aligned);
    }
  }
  using ScopedMutator::mutate;

  Stmt mutate(const Stmt& stmt) override {
    if (const auto* loop = stmt.as<For>(); loop && is_bound(*loop)) return launch(*loop);
    if (const auto* allocate = stmt.as<Allocate>()) return temporary(*allocate);
    if (const auto* let = stmt.as<Let>(); let && as_intrinsic(let->value, "tvm_stack_alloca"))
      maps_.insert(let->var);
    const Call* packed =
        stmt.as<Evaluate>() ? as_intrinsic(stmt.as<Evaluate>()->value, "call_packed") : nullptr;
    return packed ? lower_packed_call(*packed) : ScopedMutator::mutate(stmt);
  }

 private:
  void own(const Var& data, bool is_aligned) {
    distinct_.insert(data);
    if (is_aligned) aligned_.insert(data);
  }

  Stmt temporary(const Allocate& node) {
    const Buffer& buffer = node.buffer;
    int users = 0;
    walk(node.body, [&](const Stmt& stmt) {
      const bool is_kernel = stmt.as<For>() && is_bound(*stmt.as<For>());
      users += is_kernel && mentions(stmt, buffer->data) ? 1 : 0;
      return !is_kernel;
    });
    if (!is_global(buffer->scope) && users == 1) {
      waiting_.push_back(buffer);
      return mutate(node.body);
    }
    own(buffer->data, true);
    const Buffer flat = passes::flattened(buffer);
    return Let{buffer->data,
               request(DeviceRequest::kPush, {flat->shape[0] * flat->dtype.bytes()}, kHandle),
               seq({mutate(node.body), Evaluate{request(DeviceRequest::kPop, {buffer->data})}})};
  }

  Kernel open(const For& outer) {
    Kernel kernel{{}, *job_.options.gpu, outer.annotations};
    const size_t count = job_.lowered.kernels.size();
    kernel.name = job_.name + "_kernel" + (count == 0 ? "" : fmt::format("_{}", count));
    kernel.barrier = barrier();
    for (size_t i = 0; i < 3; ++i)
      kernel.grid[i].extent = kernel.block[i].extent = constant(kInt64, 1);
    kernel.body = rewrite(Stmt(outer), [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      const std::optional<size_t> axis = loop ? axis_of(*loop) : std::nullopt;
      if (!axis) return stmt;
      (*axis < kFirstThreadAxis ? kernel.grid : kernel.block)[*axis % 3] = {loop->var,
                                                                            loop->extent};
      return loop->body;
    });
    for (const Buffer& buffer : waiting_) {
      if (mentions(kernel.body, buffer->data)) kernel.body = Allocate{buffer, kernel.body};
    }
    for (const Attribute& data :
         std::get<std::vector<Attribute>>(outer.annotations.at(kExchanged).value))
      kernel.exchanged.insert(Var::from(std::get<Expr>(data.value)));
    kernel.aligned = aligned_;
    for_each<Allocate>(kernel.body, [&](const Allocate& node) {
      kernel.exchanged.erase(node.buffer->data);
      if (is_shared(node.buffer->scope)) kernel.aligned.insert(node.buffer->data);
    });
    return kernel;
  }

  Stmt launch(const For& outer) {
    Kernel kernel = open(outer);
    lower_(kernel);
    check_limits(kernel);

    std::vector<Expr> slots{integer(std::ssize(job_.lowered.kernels))};
    VarSet axes;
    for (const auto& dimensions : {kernel.grid, kernel.block}) {
      for (const ThreadAxis& axis : dimensions) {
        slots.push_back(axis.extent);
        axes.insert(axis.var);
      }
    }
    slots.push_back(kernel.shared_bytes);
    bool are_distinct = true;
    for (const Var& var : free_variables(kernel.body)) {
      if (axes.contains(var)) continue;
      slots.push_back(kernel.params.emplace_back(var));
      if (maps_.contains(var)) kernel.tensor_maps.insert(var);
      if (!var.dtype().is_handle() || kernel.tensor_maps.contains(var)) continue;
      are_distinct = are_distinct && distinct_.contains(var);
      if (!kernel.exchanged.contains(var)) kernel.exclusive.insert(var);
    }
    // The CUDA compiler may move a load from a restricted pointer ahead of any wait.
    if (!are_distinct || kernel.starts_early) kernel.exclusive.clear();
    kernel.host_steps.emplace_back(Evaluate{request(DeviceRequest::kLaunch, std::move(slots))});
    job_.lowered.kernels.push_back(kernel);
    return passes::with_bindings(kernel.host_bindings, seq(kernel.host_steps));
  }

  const Job& job_;
  FunctionRef<void(Kernel&)> lower_;
  VarSet distinct_;  // The pointers to storage that no other one reaches.
  VarSet aligned_;
  VarSet maps_;
  std::vector<Buffer> waiting_;  // For the one kernel that uses each.
};

}  // namespace

Expr tensor_map_storage() {
  return intrinsic(kHandle, "tvm_stack_alloca", {string_constant("tensormap"), integer(1)});
}

Stmt encode_tensor_map(const Expr& map, DType element, std::vector<Expr> fields) {
  fields.insert(fields.begin(), {map, integer(tensor_map_type(element))});
  return Evaluate{request(DeviceRequest::kTensorMap, std::move(fields))};
}

Stmt split_from_host(Analyzer& analyzer, const Stmt& body, const Job& job,
                     FunctionRef<void(Kernel&)> lower) {
  return Splitter(analyzer, job, lower).mutate(body);
}

}  // namespace tilewright::gpu
