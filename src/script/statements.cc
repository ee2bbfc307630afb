#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/elaborator.h"
#include "tilewright/script/operators.h"

namespace tilewright::script {
namespace {

bool is_tuple(const Syntax& node) { return node.form == Form::kTuple || node.form == Form::kList; }

const Directive* as_directive(const Value& value, std::string_view name = {}) {
  const auto* directive = value.as<Shared<Directive>>();
  return directive && (name.empty() || (*directive)->name == name) ? directive->get() : nullptr;
}

/// Whether `source` made a variable that has no name yet, as `T.int32()` does.
bool is_new_variable(const Syntax& source, const Value& value) {
  const Variable* variable = value.as<Expr>() ? value.as<Expr>()->as<Variable>() : nullptr;
  return variable && variable->name.empty() && source.form != Form::kName;
}

/// How many operators a buffer's layout holds. Its attributes and slices copy them.
int64_t layout_weight(const Value& value) {
  const auto* buffer = value.as<Buffer>();
  if (!buffer) return 0;
  int64_t weight = 0;
  const auto count = [&](const Expr& node) {
    weight += node.node()->depth > 1 ? 1 : 0;
    return true;
  };
  for (const Expr& extent : (*buffer)->shape) walk(extent, count);
  for (const Expr& stride : (*buffer)->strides) walk(stride, count);
  walk((*buffer)->elem_offset, count);
  return weight;
}

/// Where the last statement under `node` starts.
uint32_t last_start(const Syntax& node) {
  if (node.form == Form::kSuite && !node.parts.empty()) return last_start(*node.parts.back());
  const Syntax* last = nullptr;
  for (const Syntax* part : node.parts) {
    if (part && part->form == Form::kSuite) last = part;
  }
  return last ? last_start(*last) : node.begin;
}

}  // namespace

void Elaborator::suite(const Syntax& node) {
  for (const Syntax* part : node.parts) {
    if (frame_.returned) return;
    statement(*part);
  }
}

void Elaborator::scoped(const Syntax& body, FunctionRef<void()> enter) {
  const size_t depth = builder(body).depth();
  const size_t names = frame_.names->size();
  const uint32_t outer_end = std::exchange(frame_.suite_end, last_start(body));
  enter();
  const Syntax* opener = at_;
  suite(body);
  at_ = opener;
  builder_->close(depth);
  frame_.names->shrink(names);
  frame_.suite_end = outer_end;
}

void Elaborator::statement(const Syntax& node) {
  const Level level(*this, node, 2);
  switch (node.form) {
    case Form::kAssign: return assignment(node);
    case Form::kAnnotated: return annotated(node);
    case Form::kUpdate: return update(node);
    case Form::kIf: return branch(node);
    case Form::kWhile:
      return scoped(node[1], [&] {
        const size_t depth = builder_->depth();
        const Expr condition = to_condition(evaluate(node[0]));
        if (builder_->depth() != depth)
          reject(node[0], "a loop's condition cannot hold statements");
        builder_->open_while(condition);
      });
    case Form::kFor: return header(node, node[1], node.parts[0], Use::kFor);
    case Form::kWith: return header(node, node[0], node.parts[1], Use::kWith);
    case Form::kAssert:
    case Form::kJump: return jump(node);
    case Form::kDef:
    case Form::kClass:
    case Form::kImport: return (void)define(node, {});
    default: return expression_statement(node);
  }
}

Value Elaborator::run(const Directive& directive, Use use, const Syntax* target,
                      const Syntax& node) {
  std::vector<std::string> names;
  if (target) {
    for (const Syntax* part : is_tuple(*target) ? target->parts : std::span(&target, 1)) {
      names.emplace_back(part->form == Form::kName ? part->text : "v");
    }
  }
  at_ = &node;
  return builder(node).run(directive, use, names, span(node));
}

void Elaborator::expression_statement(const Syntax& node) {
  if (node.form == Form::kPython && node.text == "this statement") {
    reject(node, "this statement is not part of the language");
  }
  const Value value = evaluate(node);
  at_ = &node;
  if (const Directive* check = as_directive(value, "static_assert")) {
    const Parameters p("static_assert", check->arguments, 1, {"condition", "message"});
    if (to_integer(p["condition"]) == 0) {
      reject(node, p["message"].is_none() ? "this is false" : to_string(p["message"]));
    }
  } else if (const Directive* directive = as_directive(value)) {
    run(*directive, Use::kAlone, nullptr, node);
  } else if (const auto* expr = value.as<Expr>()) {
    builder(node).emit(Evaluate{*expr});
  } else if (!value.is_none() && !value.is_plain_number() && !value.as<std::string>()) {
    reject(node, fmt::format("{} is not a statement", describe(value)));
  }
}

void Elaborator::header(const Syntax& node, const Syntax& context, const Syntax* target, Use use) {
  builder(node);
  const Value value = evaluate(context);
  const Directive* directive = as_directive(value);
  if (!directive) {
    at_ = &context;
    expected(use == Use::kFor ? "a loop such as range(n)" : "a scope such as T.block()", value);
  }
  scoped(node[2], [&] {
    const Value defined = run(*directive, use, target, context);
    if (target) bind(*target, defined);
  });
}

void Elaborator::branch(const Syntax& node) {
  const Value condition = evaluate(node[0]);
  at_ = &node[0];
  if (const std::optional<bool> known = truth(condition)) {
    if (const Syntax* taken = node.parts[*known ? 1 : 2]) suite(*taken);
    return;
  }
  scoped(node[1], [&] { builder_->open_if(to_condition(condition)); });
  if (node.parts[2]) scoped(node[2], [&] { builder_->open_else(); });
}

void Elaborator::jump(const Syntax& node) {
  const Value value = evaluate(node.parts[0]);
  const Value message = node.form == Form::kAssert ? evaluate(node.parts[1]) : Value();
  at_ = &node;
  if (node.form == Form::kAssert) {
    if (!truth(value).value_or(false)) builder(node).emit_assert(value, message, span(node));
  } else if (node.text != "return") {
    builder(node).emit_jump(node.text == "break" ? JumpKind::kBreak : JumpKind::kContinue, {});
  } else if (!frame_.macro_depth) {
    builder(node).emit_jump(JumpKind::kReturn, value);
  } else if (builder_ && builder_->branches_since(*frame_.macro_depth)) {
    reject(node, "a macro cannot return from inside a loop, a block or a run-time condition");
  } else {
    frame_.returned = value;
  }
}

std::vector<Value> Elaborator::unpack(const Syntax& target, const Value& value) {
  at_ = &target;
  const bool is_packed = value.as<Sequence>() || value.as<Shared<Foreign>>();
  std::vector<Value> items = is_packed ? items_of(value) : std::vector{value};
  if (items.size() != target.parts.size()) {
    reject(target, fmt::format("there are {} names for {} value{}", target.parts.size(),
                               items.size(), items.size() == 1 ? "" : "s"));
  }
  return items;
}

void Elaborator::bind(const Syntax& target, const Value& value, int64_t weight) {
  if (target.form == Form::kName)
    return frame_.names->bind({target.text, value, weight + layout_weight(value)});
  if (!is_tuple(target)) reject(target, "expected a name");
  const std::vector<Value> items = unpack(target, value);
  for (size_t i = 0; i < items.size(); ++i) bind(target[i], items[i], weight);
}

void Elaborator::assignment(const Syntax& node) {
  const int64_t before = spent_;
  const Value value = evaluate(node[0]);
  const int64_t weight = spent_ - before;
  for (const Syntax* target : node.parts.subspan(1)) {
    if (target != node.parts[1]) spend(node, weight);
    assign(*target, node[0], value, weight);
  }
}

void Elaborator::assign(const Syntax& target, const Syntax& source, const Value& value,
                        int64_t weight) {
  at_ = &source;
  if (const Directive* constant = as_directive(value, "meta_var")) {
    return bind(target, Parameters("meta_var", constant->arguments, 1, {"value"})["value"], weight);
  }
  if (const Directive* directive = builder_ ? as_directive(value) : nullptr) {
    const Value defined = run(*directive, Use::kAssigned, &target, source);
    if (directive->name != "local_scalar" || target.form != Form::kName)
      return bind(target, defined);
    return frame_.names->bind({target.text, defined, 0, true});
  }
  if (is_tuple(target)) {
    std::vector<Value> items = unpack(target, value);
    // As in Python, every value is computed before any is stored.
    const auto is_stored = [&](const Syntax* part) {
      const Binding* binding = part->form == Form::kName ? frame_.names->find(part->text) : nullptr;
      return part->form == Form::kIndex || (binding && binding->is_scalar);
    };
    const bool stores = std::ranges::any_of(target.parts, is_stored);
    for (Value& item : items) {
      if (!stores || !item.as<Expr>() || !item.as<Expr>()->reads_memory()) continue;
      item = Expr(builder(target).open_let("value", *item.as<Expr>()));
    }
    for (size_t i = 0; i < items.size(); ++i) assign(target[i], source, items[i], weight);
  } else if (target.form == Form::kIndex) {
    const Value object = evaluate(target[0]);
    const Value position = evaluate(target[1]);
    at_ = &target;
    if (!object.as<Buffer>()) expected("a buffer", object);
    builder(target).emit(assign_element(*object.as<Buffer>(), position, value, span(target)));
  } else if (target.form == Form::kName) {
    assign_name(target, source, value, weight);
  } else {
    reject(target, "only a name or an element of a buffer can be assigned");
  }
}

bool Elaborator::is_assigned_again(const Syntax& target) const {
  const auto places = frame_.assignments.find(target.text);
  if (!builder_->is_tirx() || places == frame_.assignments.end()) return false;
  const auto next = std::ranges::upper_bound(places->second, target.begin);
  return next != places->second.end() && *next <= frame_.suite_end;
}

void Elaborator::define_variable(const Syntax& target, const Expr& value, bool is_mutable) {
  const std::string text(target.text);
  if (!is_mutable || value.dtype().is_void()) {
    return frame_.names->bind({target.text, Expr(builder_->open_let(text, value))});
  }
  const Buffer scalar = builder_->open_scalar(text, value.dtype());
  builder_->emit(assign_element(scalar, int64_t{0}, value, span(target)));
  frame_.names->bind({target.text, scalar, 0, true});
}

void Elaborator::assign_name(const Syntax& target, const Syntax& source, const Value& value,
                             int64_t weight) {
  if (is_new_variable(source, value)) {
    const DType dtype = value.as<Expr>()->dtype();
    const auto symbol = undeclared_.extract(target.text);
    const bool is_known = symbol && symbol.mapped().dtype() == dtype;
    return bind(target, Expr(is_known ? symbol.mapped() : Var(std::string(target.text), dtype)));
  }
  const Binding* earlier = frame_.names->find(target.text);
  if (earlier && earlier->is_scalar) {
    return builder(target).emit(
        assign_element(*earlier->value.as<Buffer>(), int64_t{0}, value, span(target)));
  }
  const bool is_value = value.as<Expr>() || value.as<BufferRegion>();
  if (!builder_ || (!is_value && !value.is_plain_number())) return bind(target, value, weight);
  const bool is_mutable = is_assigned_again(target);
  if (!is_value && !is_mutable) return bind(target, value);
  define_variable(target, to_expr(value), is_mutable);
}

void Elaborator::annotated(const Syntax& node) {
  const Syntax& target = node[0];
  if (target.form != Form::kName) reject(target, "only a name can be given a type");
  const int64_t before = spent_;
  const Value value = evaluate(node.parts[2]);
  if (!builder_ || as_directive(value)) return assign(target, node, value, spent_ - before);
  const Value type = evaluate(node[1]);
  at_ = &node;
  if (is_new_variable(node, value)) return assign_name(target, node, value, 0);
  const auto* builtin = type.as<Builtin>();
  if (builtin && builtin->name == "let") return define_variable(target, to_expr(value), false);
  const DType dtype = type.as<Expr>() ? to_var(type).dtype() : to_dtype(type);
  if (!node.parts[2]) {
    return frame_.names->bind(
        {target.text, builder_->open_scalar(std::string(target.text), dtype), 0, true});
  }
  const bool is_let = node[1].form == Form::kIndex;
  define_variable(target, cast(dtype, to_expr(value, dtype)), !is_let && is_assigned_again(target));
}

void Elaborator::update(const Syntax& node) {
  const int64_t before = spent_;
  const Value old = evaluate(node[0]);
  const Value operand = evaluate(node[1]);
  at_ = &node;
  const std::optional<Value> result = apply_binary(node.text, old, operand);
  if (!result) {
    reject(node, fmt::format("`{}=` does not apply to {} and {}", node.text, describe(old),
                             describe(operand)));
  }
  assign(node[0], node, *result, spent_ - before);
}

}  // namespace tilewright::script
