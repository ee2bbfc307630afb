// Control flow and allocation.
#include "tilewright/codegen/cuda/emitter.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"

namespace tilewright::cuda {

void Emitter::line(const std::string& text) {
  if (!text.starts_with('#')) text_.append(2 * (scopes_.size() - 1), ' ');
  text_ += text + "\n";
}

void Emitter::braces(const std::string& heading, FunctionRef<void()> body) {
  line(heading + " {");
  scopes_.emplace_back();
  body();
  for (const std::string& name : scopes_.back()) names_.release(name);
  scopes_.pop_back();
  line("}");
}

std::string Emitter::local_name(std::string_view wanted) {
  return scopes_.back().emplace_back(names_.fresh(wanted));
}

void Emitter::emit(const Stmt& stmt) {
  stmt.match(
      [&](const Store& node) { emit_store(node); },
      [&](const Seq& node) {
        for (const Stmt& step : node.stmts) emit(step);
      },
      [&](const For& node) { emit_loop(node); }, [&](const If& node) { emit_branch(node); },
      [&](const While& node) {
        braces("while (true)", [&] {
          line(fmt::format("if (!{}) break;",
                           emit(cast(kBool, node.condition)).operand(Binding::kUnary)));
          emit(node.body);
        });
      },
      [&](const Let& node) {
        define(node.var, node.value);
        emit(node.body);
      },
      [&](const Allocate& node) { emit_allocate(node); },
      [&](const Evaluate& node) { line(emit(node.value).text + ";"); },
      [&](const Assert& node) {
        const std::string report = prelude_.define(
            "fail",
            R"(extern "C" __device__ void __assertfail(const char*, const char*, unsigned, const char*, size_t);
__device__ inline void @(const char* message) { __assertfail(message, "", 0, "kernel", 1); })");
        line(fmt::format("if (!{}) {}({});", emit(node.condition).operand(Binding::kUnary), report,
                         quoted(node.message)));
      },
      [&](const Jump& node) {
        if (node.kind == JumpKind::kBreak || node.kind == JumpKind::kContinue)
          return line(node.kind == JumpKind::kBreak ? "break;" : "continue;");
        if (result_.is_void()) return line("return;");
        line(fmt::format("return {};", node.value ? exact(cast(result_, node.value)).text : "{}"));
      },
      [](const auto&) { fail(ErrorKind::kInternal, "a statement was not lowered"); });
}

void Emitter::emit_loop(const For& loop) {
  const Code first = index(loop.min);
  const Code end = index(loop.min + loop.extent);
  const arith::Interval all = unite(first.range, end.range);
  const DType type =
      all.within(std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max()) ? kInt32
                                                                                           : kInt64;
  const std::string name = names_.fresh(loop.var.name());
  values_[loop.var] = {
      name, Binding::kAtom, {all.lo, all.has_hi() ? std::max(all.hi - 1, all.lo) : all.hi}, type};
  if (loop.kind != LoopKind::kUnrolled) counters_.insert(loop.var);
  constexpr int64_t kMaxUnrolled = 1024;
  if (loop.kind == LoopKind::kUnrolled &&
      as_int(loop.extent).value_or(kMaxUnrolled + 1) <= kMaxUnrolled) {
    line("#pragma unroll");
  } else if (loop.annotations.contains(gpu::kRolled)) {
    line("#pragma unroll 1");
  }
  braces(fmt::format("for ({0} {1} = {2}; {1} < {3}; ++{1})", type_of(type), name, first.text,
                     end.operand(Binding::kAdd)),
         [&] { emit(loop.body); });
  names_.release(name);
}

void Emitter::emit_branch(const If& branch) {
  braces(fmt::format("if ({})", emit(branch.condition).text), [&] { emit(branch.then_case); });
  if (branch.else_case && !is_no_op(branch.else_case))
    braces("else", [&] { emit(branch.else_case); });
}

void Emitter::define(const Var& var, const Expr& value) {
  const DType dtype = var.dtype();
  if (uses_any(value, counters_)) counters_.insert(var);
  if (dtype.is_vector()) {
    values_[var] = lane_of(hold(value, var.name()), dtype);
    return;
  }
  Code code = emit(value);
  std::string type = "const " + type_of(code.type);
  if (dtype.is_handle()) {
    const DType element = pointees_.contains(var) ? pointees_[var] : code.type;
    type = type_of(element) + "* const";
    if (element != code.type || !as_call(value, Op::kAccessPtr) ||
        !is_int(value.as<Call>()->args[4], 3))
      code.text = fmt::format("({}*){}", type_of(element), code.operand(Binding::kUnary));
    code.type = element;
  }
  values_[var] = {hoist(var.name(), type, code.text), Binding::kAtom, code.range, code.type};
}

void Emitter::emit_allocate(const Allocate& allocate) {
  const Buffer& buffer = allocate.buffer;
  const std::string name = local_name(buffer->name);
  const std::string type = type_of(buffer->dtype);
  values_[buffer->data] = {.text = name, .type = buffer->dtype};
  if (gpu::is_shared(buffer->scope)) {
    const Code offset = index(std::get<Expr>(allocate.annotations.at(kSharedOffset).value));
    line(fmt::format("{0}* const {1} = ({0}*)(tw_shared + {2});", type, name,
                     offset.operand(Binding::kMul)));
  } else if (const std::optional<int64_t> size = constant_size(buffer)) {
    line(fmt::format("alignas(16) {} {}[{}];", type, name, std::max<int64_t>(*size, 1)));
  } else {
    fail(ErrorKind::kProgram, "`{}` belongs to a thread, so its size must be a constant",
         std::string(buffer->name));
  }
  emit(allocate.body);
}

}  // namespace tilewright::cuda
