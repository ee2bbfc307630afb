#include "tilewright/ir/verify.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"

namespace tilewright {
namespace {

/// The things of one kind that have been defined, and whether each is still in scope.
template <class T>
class Definitions {
 public:
  bool is_known(const T& thing) const { return in_scope_.contains(thing); }
  bool is_in_scope(const T& thing) const {
    const auto found = in_scope_.find(thing);
    return found != in_scope_.end() && found->second;
  }
  void add(const T& thing) {
    bool& in_scope = in_scope_[thing];
    in_scope = true;
    open_.push_back(&in_scope);
  }
  size_t mark() const { return open_.size(); }
  void close_back_to(size_t mark) {
    for (; open_.size() > mark; open_.pop_back()) *open_.back() = false;
  }

 private:
  std::unordered_map<T, bool> in_scope_;
  std::vector<bool*> open_;
};

class Verifier : public Visitor {
 public:
  Verifier(const PrimFunc& func, const Module* module)
      : func_(func), module_(module), span_(&func->span) {}

  void run() {
    for (const Param& param : func_->params) define(param.var);
    for (const auto& [var, buffer] : func_->params) {
      if (!buffer) continue;
      require(var.dtype().is_handle(), "the array parameter `{}` must be a handle", var.name());
      define_view(buffer);
    }
    require(bool(func_->body), "the function has no body");
    visit(func_->body);
  }

 private:
  using Visitor::visit;

  template <class... Args>
  void require(bool condition, fmt::format_string<Args...> format, Args&&... args) const {
    if (!condition) fail_at(*span_, ErrorKind::kProgram, format, std::forward<Args>(args)...);
  }

  void expect_type(const Expr& expr, DType dtype, std::string_view what) const {
    require(bool(expr), "{} is missing", what);
    if (expr.dtype() == dtype) return;
    require(false, "{} must be {}, not {}", what, dtype.name(), expr.dtype().name());
  }
  void check(const Expr& expr, DType dtype, std::string_view what) {
    expect_type(expr, dtype, what);
    visit(expr);
  }
  void check_integer(const Expr& expr, std::string_view what) {
    require(bool(expr), "{} is missing", what);
    if (!expr.dtype().is_integer() || expr.dtype().is_vector()) {
      require(false, "{} must be a scalar integer, not {}", what, expr.dtype().name());
    }
    visit(expr);
  }
  void check_body(const Stmt& body) {
    require(bool(body), "a statement has no body");
    visit(body);
  }

  /// Errors point to the innermost node that has a span.
  void locate(const Span& span) {
    if (span) span_ = &span;
  }

  // ------------------------------------------------------------------------------------
  // Definitions

  void define(const Var& var) {
    require(bool(var), "a definition has no variable");
    require(!vars_.is_known(var), "the variable `{}` is defined twice", var.name());
    vars_.add(var);
  }

  void define(const Buffer& buffer) {
    const std::string& name = buffer->name;
    require(!buffers_.is_known(buffer), "the buffer `{}` is defined twice", name);
    require(!buffer->dtype.is_void(), "the buffer `{}` has no element type", name);
    require(buffer->strides.empty() || buffer->strides.size() == buffer->shape.size(),
            "`{}` has {} dimensions, but {} strides", name, buffer->shape.size(),
            buffer->strides.size());
    check(buffer->data, kHandle, "a buffer's data");
    for (const Expr& extent : buffer->shape) {
      check_integer(extent, "a buffer's extent");
      require(as_int(extent).value_or(0) >= 0, "`{}` has a negative extent", name);
    }
    for (const Expr& stride : buffer->strides) check_integer(stride, "a buffer's stride");
    if (buffer->elem_offset) check_integer(buffer->elem_offset, "a buffer's offset");
    buffers_.add(buffer);
  }

  void define_allocation(const Buffer& buffer) {
    define(buffer->data);
    define(buffer);
  }

  /// Defines a buffer, and the variables of its layout that are free.
  void define_view(const Buffer& buffer, bool defines_data = true) {
    const auto define_free = [&](const Expr& expr) {
      if (!expr || as_int(expr)) return;
      for (const Var& var : vars_in(expr)) {
        if (!vars_.is_in_scope(var)) vars_.add(var);
      }
    };
    if (defines_data) define_free(buffer->data);
    std::ranges::for_each(buffer->shape, define_free);
    std::ranges::for_each(buffer->strides, define_free);
    define_free(buffer->elem_offset);
    define(buffer);
  }

  void visit(const Buffer& buffer) override {
    require(buffers_.is_in_scope(buffer), "the buffer `{}` is used {}",
            std::string_view(buffer->name),
            buffers_.is_known(buffer) ? "outside its scope" : "but not defined");
  }

  // ------------------------------------------------------------------------------------
  // Expressions

  /// Returns the type of what is accessed.
  DType check_access(const Buffer& buffer, const std::vector<Expr>& indices,
                     const Expr& predicate) {
    visit(buffer);
    const std::string& name = buffer->name;
    require(indices.size() == buffer->shape.size(),
            "`{}` has {} dimensions, but {} indices are given", name, buffer->shape.size(),
            indices.size());
    for (const Expr& index : indices) {
      require(index && index.dtype().is_integer(), "an index of `{}` must be an integer", name);
      require(!index.dtype().is_vector() || &index == &indices.back(),
              "only the last index of `{}` may be a vector", name);
      visit(index);
    }
    const int lanes = buffer->dtype.lanes * (indices.empty() ? 1 : indices.back().dtype().lanes);
    if (predicate) check(predicate, kBool.with_lanes(lanes), "the predicate of an access");
    return buffer->dtype.with_lanes(lanes);
  }

  void check_condition(const Expr& condition, DType dtype) const {
    const bool is_scalar = condition && !condition.dtype().is_vector();
    expect_type(condition, kBool.with_lanes(is_scalar ? 1 : dtype.lanes),
                "a selection's condition");
  }

  void check_function_call(const Call& call, DType dtype) const {
    const auto found = module_->functions.find(call.name);
    require(found != module_->functions.end(), "the module has no function `{}`", call.name);
    const PrimFunc& callee = found->second;
    require(callee->params.size() == call.args.size(), "`{}` takes {} arguments, not {}", call.name,
            callee->params.size(), call.args.size());
    for (size_t k = 0; k < call.args.size(); ++k) {
      const Var& parameter = callee->params[k].var;
      require(call.args[k].dtype().is_handle() == parameter.dtype().is_handle(),
              "argument `{}` of `{}` must be {}, not {}", parameter.name(), call.name,
              parameter.dtype().name(), call.args[k].dtype().name());
    }
    require(dtype.is_void() || dtype == callee->result, "`{}` returns {}, not {}", call.name,
            callee->result.name(), dtype.name());
  }

  void check_call(const Expr& expr, const Call& call) {
    const auto& [op, name, arity, op_class] = info(call.op);
    const std::vector<Expr>& args = call.args;
    const DType dtype = expr.dtype();
    require(arity < 0 || arity == std::ssize(args), "`{}` takes {} arguments, not {}", name, arity,
            args.size());
    require(arity >= 0 || !call.name.empty(), "`{}` must name what it calls", name);
    for (const Expr& arg : args) require(bool(arg), "an argument of `{}` is missing", name);
    if (op_class == OpClass::kTest) {
      require(args[0].dtype().is_float(), "`{}` takes a float", name);
      expect_type(expr, kBool.with_lanes(args[0].dtype().lanes), "the result of a test");
    } else if (op_class == OpClass::kMaths || op_class == OpClass::kBits) {
      require(dtype.is_float() == (op_class == OpClass::kMaths), "`{}` does not apply to {}", name,
              dtype.name());
      for (const Expr& arg : args) expect_type(arg, dtype, "an argument");
    } else if (op == Op::kIfThenElse) {
      check_condition(args[0], dtype);
      expect_type(args[1], dtype, "an arm of a selection");
      expect_type(args[2], dtype, "an arm of a selection");
    } else if (op == Op::kAddressOf) {
      require(args[0].as<Load>() != nullptr, "`address_of` takes an element of a buffer");
    } else if (op == Op::kAccessPtr) {
      expect_type(args[1], kHandle, "the data of an access pointer");
    } else if (op == Op::kFunction && module_) {
      check_function_call(call, dtype);
    }
    descend(expr);
  }

  void check_binary(const Expr& expr, const Binary& binary) {
    require(bool(binary.a), "an operand is missing");
    const DType operands = binary.a.dtype();
    const BinaryOp op = binary.op;
    const bool is_bitwise = op >= BinaryOp::kBitAnd && op <= BinaryOp::kShiftRight;
    if (operands.is_void() || (is_logical(op) && !operands.is_bool()) ||
        (is_bitwise && operands.is_float())) {
      require(false, "`{}` does not apply to {}", spelling(op), operands.name());
    }
    expect_type(expr, is_comparison(op) ? kBool.with_lanes(operands.lanes) : operands, "a result");
    visit(binary.a);
    check(binary.b, operands, "the right operand");
  }

  void check_shuffle(const Expr& expr, const Shuffle& shuffle) {
    int64_t lanes = 0;
    for (const Expr& vector : shuffle.vectors) {
      check(vector, expr.dtype().with_lanes(vector.dtype().lanes), "a shuffled vector");
      lanes += vector.dtype().lanes;
    }
    require(shuffle.indices.size() == expr.dtype().lanes, "a shuffle needs an index for each lane");
    for (const int64_t index : shuffle.indices) {
      require(index >= 0 && index < lanes, "a shuffle of {} lanes has no lane {}", lanes, index);
    }
  }

  void visit(const Expr& expr) override {
    const Span* outer = span_;
    const DType dtype = expr.dtype();
    expr.match(
        [&](const IntImm&) {
          require(!dtype.is_float() && !dtype.is_vector(),
                  "an integer constant has the wrong type");
        },
        [&](const FloatImm&) {
          require(dtype.is_float() && !dtype.is_vector(), "a float constant has the wrong type");
        },
        [](const StringImm&) {},
        [&](const Variable&) {
          const Var var = Var::from(expr);
          if (vars_.is_in_scope(var)) return;
          require(false, "the variable `{}` is used {}", var.name(),
                  vars_.is_known(var) ? "outside its scope" : "but not defined");
        },
        [&](const Cast& cast) {
          check(cast.value, cast.value.dtype().with_lanes(dtype.lanes), "the operand of a cast");
        },
        [&](const Binary& binary) { check_binary(expr, binary); },
        [&](const Not& negation) {
          check(negation.a, kBool.with_lanes(dtype.lanes), "a condition");
        },
        [&](const Select& select) {
          check_condition(select.condition, dtype);
          visit(select.condition);
          check(select.true_value, dtype, "an arm of a selection");
          check(select.false_value, dtype, "an arm of a selection");
        },
        [&](const Load& load) {
          locate(load.span);
          expect_type(expr, check_access(load.buffer, load.indices, load.predicate), "a load");
        },
        [&](const Ramp& ramp) {
          require(dtype.is_integer(), "a ramp is made of integers");
          check(ramp.base, dtype.element(), "a ramp's base");
          check(ramp.stride, dtype.element(), "a ramp's stride");
        },
        [&](const Broadcast& splat) { check(splat.value, dtype.element(), "what is broadcast"); },
        [&](const Shuffle& shuffle) { check_shuffle(expr, shuffle); },
        [&](const Call& call) {
          locate(call.span);
          check_call(expr, call);
        },
        [&](const LetExpr& let) {
          // One expression may appear in many places, and define its variable in each.
          check(let.value, let.var.dtype(), "a bound value");
          require(!vars_.is_in_scope(let.var), "the variable `{}` is defined twice",
                  let.var.name());
          const size_t mark = vars_.mark();
          vars_.add(let.var);
          check(let.body, dtype, "the body of a binding");
          vars_.close_back_to(mark);
        },
        [&](const Reduce&) { require(false, "a `te` reduction cannot appear in a function"); });
    span_ = outer;
  }

  // -------------------------------------------------------------------------------------
  // Statements

  void check_region(const BufferRegion& region) {
    visit(region.buffer);
    require(region.ranges.size() == region.buffer->shape.size(),
            "`{}` has {} dimensions, but a region of it has {}",
            std::string_view(region.buffer->name), region.buffer->shape.size(),
            region.ranges.size());
    for (const Range& range : region.ranges) {
      check_integer(range.min, "the start of a region");
      check_integer(range.extent, "the extent of a region");
    }
  }

  void check_match(const MatchBuffer& match) {
    check_region(match.source);
    const std::string& name = match.buffer->name;
    const std::string& source = match.source.buffer->name;
    const std::vector<Range>& ranges = match.source.ranges;
    const std::vector<Expr>& shape = match.buffer->shape;
    require(match.buffer->dtype == match.source.buffer->dtype,
            "`{}` is {}, but its source `{}` is {}", name, match.buffer->dtype.name(), source,
            match.source.buffer->dtype.name());
    require(shape.size() <= ranges.size(), "`{}` has more dimensions than its source `{}`", name,
            source);
    const size_t dropped = ranges.size() - shape.size();
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      const std::optional<int64_t> has = as_int(ranges[axis].extent);
      const std::optional<int64_t> wants = axis < dropped ? 1 : as_int(shape[axis - dropped]);
      if (!has || !wants) continue;
      require(has == wants, "`{}` needs an extent of {} on axis {} of `{}`, not {}", name, *wants,
              axis, source, *has);
    }
    define_view(match.buffer);
  }

  void check_block(const Block& block) {
    locate(block.span);
    require(blocks_.insert(block.id).second, "the block `{}` appears twice",
            std::string_view(block.name));
    if (block.predicate) check(block.predicate, kBool, "a block's predicate");
    for (const IterVar& iter : block.iters) check_integer(iter.binding, "the binding of an axis");
    for (const IterVar& iter : block.iters) {
      check_integer(iter.domain.min, "the start of an axis");
      check_integer(iter.domain.extent, "the extent of an axis");
      define(iter.var);
      check_integer(iter.var, "an axis");
    }
    for (const Buffer& buffer : block.allocations) define_allocation(buffer);
    for (const MatchBuffer& match : block.matches) check_match(match);
    for (const BufferRegion& region : block.reads) check_region(region);
    for (const BufferRegion& region : block.writes) check_region(region);
    if (block.init) visit(block.init);
    check_body(block.body);
  }

  void check_loop_body(const Stmt& body) {
    ++loop_depth_;
    check_body(body);
    --loop_depth_;
  }

  void check_loop(const For& loop) {
    locate(loop.span);
    check_integer(loop.min, "the start of a loop");
    check_integer(loop.extent, "the extent of a loop");
    if (loop.step) {
      check_integer(loop.step, "the step of a loop");
      require(as_int(loop.step).value_or(1) > 0, "the step of a loop must be positive");
    }
    require(loop.kind != LoopKind::kThreadBinding || !loop.thread.empty(),
            "a loop that is bound to a thread must name it");
    define(loop.var);
    check_integer(loop.var, "a loop's variable");
    check_loop_body(loop.body);
  }

  void check_jump(const Jump& jump) {
    if (jump.kind == JumpKind::kBreak || jump.kind == JumpKind::kContinue) {
      require(loop_depth_ > 0, "`break` and `continue` must be inside a loop");
    }
    if (jump.kind != JumpKind::kReturn) return;
    if (!func_->result.is_void()) expect_type(jump.value, func_->result, "the returned value");
    if (jump.value) visit(jump.value);
  }

  void visit(const Stmt& stmt) override {
    const Span* outer = span_;
    const size_t vars = vars_.mark();
    const size_t buffers = buffers_.mark();
    stmt.match(
        [&](const Store& store) {
          locate(store.span);
          const DType dtype = check_access(store.buffer, store.indices, store.predicate);
          check(store.value, dtype, "the stored value");
        },
        [&](const Seq& sequence) {
          require(sequence.stmts.size() != 1, "a sequence holds just one statement");
          for (const Stmt& step : sequence.stmts) {
            require(step.as<Seq>() == nullptr, "a sequence holds another");
            check_body(step);
          }
        },
        [&](const For& loop) { check_loop(loop); },
        [&](const If& branch) {
          check(branch.condition, kBool, "the condition of an `if`");
          check_body(branch.then_case);
          if (branch.else_case) visit(branch.else_case);
        },
        [&](const While& loop) {
          check(loop.condition, kBool, "the condition of a `while`");
          check_loop_body(loop.body);
        },
        [&](const Let& let) {
          check(let.value, let.var.dtype(), "a bound value");
          define(let.var);
          check_body(let.body);
        },
        [&](const Allocate& allocate) {
          define_allocation(allocate.buffer);
          check_body(allocate.body);
        },
        [&](const Declare& declare) {
          define_view(declare.buffer, false);
          check_body(declare.body);
        },
        [&](const Evaluate&) { descend(stmt); },
        [&](const Assert& assertion) {
          locate(assertion.span);
          check(assertion.condition, kBool, "an assertion");
        },
        [&](const Attr& attr) {
          if (attr.value) visit(attr.value);
          check_body(attr.body);
        },
        [&](const Jump& jump) { check_jump(jump); },
        [&](const Block& block) { check_block(block); });
    vars_.close_back_to(vars);
    buffers_.close_back_to(buffers);
    span_ = outer;
  }

  const PrimFunc& func_;
  const Module* module_;
  const Span* span_;
  Definitions<Var> vars_;
  Definitions<Buffer> buffers_;
  std::unordered_set<Id> blocks_;
  int loop_depth_ = 0;
};

/// A function's attributes stand outside its body, and see only its scalars and symbols.
void check_attributes(const PrimFunc& func) {
  walk(Stmt(Block{.annotations = func->attributes, .body = no_op()}), [&](const Expr& expr) {
    if (const auto* read = expr.as<Load>()) {
      fail_at(func->span, ErrorKind::kProgram, "a function's attribute cannot read `{}`",
              std::string(read->buffer->name));
    }
    const Var var = Var::from(expr);
    if (var && std::ranges::count(func->params, var, &Param::var) == 0 &&
        std::ranges::count(symbols_of(func), var) == 0) {
      fail_at(func->span, ErrorKind::kProgram,
              "a function's attribute uses `{}`, which is not one of its symbols", var.name());
    }
    return true;
  });
}

}  // namespace

void verify(const PrimFunc& func) {
  check_attributes(func);
  Verifier(func, nullptr).run();
}

void verify(const Module& module) {
  for (const auto& [name, func] : module.functions) {
    check_attributes(func);
    Verifier(func, &module).run();
  }
}

}  // namespace tilewright
