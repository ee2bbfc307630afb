// Functions, modules and macros, and the frames in which their bodies are read.
#include <algorithm>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/ir/verify.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/builtins.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/elaborator.h"
#include "tilewright/script/lexer.h"
#include "tilewright/script/limits.h"

namespace tilewright::script {
namespace {

using Assignments = std::unordered_map<std::string_view, std::vector<uint32_t>>;

void note_target(const Syntax& target, uint32_t statement, Assignments& found) {
  if (target.form == Form::kName) found[target.text].push_back(statement);
  if (target.form != Form::kTuple && target.form != Form::kList) return;
  for (const Syntax* part : target.parts) note_target(*part, statement, found);
}

void find_assignments(const Syntax& node, Assignments& found) {
  if (node.form == Form::kUpdate) note_target(node[0], node.begin, found);
  for (const Syntax* part : node.parts) {
    if (node.form == Form::kAssign && part != node.parts[0]) note_target(*part, node.begin, found);
    if (part && part->form >= Form::kSuite) find_assignments(*part, found);
  }
}

/// The name of the decorator, whether or not it is called.
std::string_view decorator_name(const Value& decorator) {
  if (const auto* builtin = decorator.as<Builtin>()) return builtin->name;
  if (const auto* directive = decorator.as<Shared<Directive>>()) return (*directive)->name;
  return {};
}

bool is_tirx(const Value& decorator) {
  const auto* builtin = decorator.as<Builtin>();
  return builtin ? builtin->is_tirx : (*decorator.as<Shared<Directive>>())->is_tirx;
}

/// Whether a decorator is spelled like one of the language's, so that others need no evaluating.
bool looks_native(const Syntax& decorator) {
  const std::string_view last = (decorator.form == Form::kCall ? decorator[0] : decorator).text;
  return last == "prim_func" || last == "ir_module" || last == "macro" || last == "inline";
}

/// Gives each constant that is passed to a function of the module its parameter's type.
void convert_arguments(Module& module) {
  const auto convert = [&](const Expr& expr) {
    const Call* call = as_call(expr, Op::kFunction);
    const auto callee = call ? module.functions.find(call->name) : module.functions.end();
    if (callee == module.functions.end()) return expr;
    Call converted = *call;
    const std::vector<Param>& params = callee->second->params;
    for (size_t i = 0; i < std::min(params.size(), converted.args.size()); ++i) {
      Expr& arg = converted.args[i];
      const DType dtype = params[i].var.dtype();
      if ((arg.as<IntImm>() || arg.as<FloatImm>()) && !dtype.is_handle()) arg = cast(dtype, arg);
    }
    return Expr(callee->second->result, std::move(converted));
  };
  for (auto& [name, func] : module.functions) {
    func = with_body(func, rewrite(func->body, FunctionRef<Expr(const Expr&)>(convert)));
  }
}

}  // namespace

void Environment::bind(Binding binding) {
  const Binding& stored = bindings_.emplace_back(std::move(binding));
  by_name_[stored.name].push_back(&stored);
}

const Binding* Environment::find(std::string_view name) const {
  for (const Environment* scope = this; scope; scope = scope->outer_.get()) {
    const auto found = scope->by_name_.find(name);
    if (found != scope->by_name_.end() && !found->second.empty()) return found->second.back();
  }
  return nullptr;
}

std::vector<const Binding*> Environment::all() const {
  std::vector<const Binding*> found = outer_ ? outer_->all() : std::vector<const Binding*>();
  for (const Binding& binding : bindings_) found.push_back(&binding);
  return found;
}

void Environment::shrink(size_t size) {
  for (; bindings_.size() > size; bindings_.pop_back()) by_name_[bindings_.back().name].pop_back();
}

Elaborator::Elaborator(std::shared_ptr<const SyntaxTree> tree, std::shared_ptr<Host> host)
    : frame_{tree, std::make_shared<Environment>(nullptr, std::move(host))},
      budget_(kMaxExpansion + 4 * std::ssize(tree->source().text)) {}

Elaborator::Level::Level(Elaborator& elaborator, const Syntax& node, int weight)
    : elaborator_(elaborator), weight_(weight) {
  elaborator.at_ = &node;
  elaborator.spend(node, 1);
  if (elaborator.depth_ + weight > kMaxSyntaxDepth) {
    elaborator.reject(node, fmt::format("this nests deeper than the limit of {}", kMaxSyntaxDepth));
  }
  elaborator.depth_ += weight;
}

void Elaborator::reject(const Syntax& node, std::string_view message) const {
  fail_at(span(node), ErrorKind::kScript, "{}", message);
}

void Elaborator::spend(const Syntax& node, int64_t nodes) {
  spent_ += nodes;
  if (spent_ > budget_) {
    reject(node, fmt::format("macros and constants expand to more than the limit of {} nodes",
                             kMaxExpansion));
  }
}

FunctionBuilder& Elaborator::builder(const Syntax& node) const {
  if (!builder_) reject(node, "this belongs inside a function");
  return *builder_;
}

Elaborator::Frame Elaborator::new_frame(std::shared_ptr<const SyntaxTree> tree,
                                        std::shared_ptr<const Environment> outer,
                                        std::shared_ptr<Host> host, const Syntax& body) {
  Frame frame{std::move(tree), std::make_shared<Environment>(std::move(outer), std::move(host))};
  frame.suite_end = std::numeric_limits<uint32_t>::max();
  find_assignments(body, frame.assignments);
  return frame;
}

Value Elaborator::in_frame(Frame frame, FunctionRef<Value()> f) {
  std::swap(frame_, frame);
  const Syntax* outer = at_;
  try {
    Value result = f();
    frame_ = std::move(frame);
    at_ = outer;
    return result;
  } catch (const Error& error) {
    if (error.span() || !at_) throw;
    throw Error(error.kind(), error.message(), span(*at_));
  }
}

std::vector<Value> Elaborator::file() {
  in_frame(frame_, [&] {
    suite(frame_.tree->root());
    return Value();
  });
  return std::move(definitions_);
}

Value Elaborator::definition(const Value& decorator) {
  return in_frame(frame_, [&] { return define(frame_.tree->root(), decorator, {}); });
}

Value Elaborator::define(const Syntax& node, const Options& inherited) {
  if (node.form == Form::kImport) {
    if (auto builtin = predefined(node[0].text))
      frame_.names->bind({node.text, std::move(*builtin)});
    return {};
  }
  const auto decorator =
      std::ranges::find_if(node[0].parts, [](const Syntax* part) { return looks_native(*part); });
  if (decorator == node[0].parts.end()) {
    if (builder_) reject(node, "a definition inside a function must be a macro");
    return {};
  }
  Value defined = define(node, evaluate(**decorator), inherited);
  frame_.names->bind({node.text, defined});
  if (!defined.as<std::shared_ptr<const Macro>>()) definitions_.push_back(defined);
  return defined;
}

Value Elaborator::define(const Syntax& node, const Value& decorator, Options options) {
  at_ = &node;
  const std::string_view kind = decorator_name(decorator);
  if (node.form != (kind == "ir_module" ? Form::kClass : Form::kDef) ||
      (kind != "ir_module" && kind != "prim_func" && kind != "macro")) {
    reject(node, fmt::format("this cannot be decorated with {}", describe(decorator)));
  }
  if (const auto* called = decorator.as<Shared<Directive>>()) {
    const Parameters p(kind, (*called)->arguments, 0,
                       {"private", "check_well_formed", "s_tir", "hygienic"});
    const auto flag = [&](std::string_view name, bool otherwise) {
      return p[name].is_none() ? otherwise : to_integer(p[name]) != 0;
    };
    options = {flag("private", false), flag("s_tir", false) || options.is_tirx,
               flag("check_well_formed", options.is_checked), flag("hygienic", true)};
  }
  options.is_tirx = options.is_tirx || is_tirx(decorator);
  if (kind == "macro") {
    return std::make_shared<const Macro>(
        Macro{frame_.tree, &node, frame_.names, frame_.names->host(), options.is_hygienic});
  }
  if (builder_) reject(node, "a definition inside a function must be a macro");
  const Level level(*this, node, 8);
  return in_frame(new_frame(frame_.tree, frame_.names, frame_.names->host(), node[1]), [&] {
    return kind == "prim_func" ? Value(function(node, options))
                               : Value(Shared(module(node, options)));
  });
}

void Elaborator::declare_symbols(const Syntax& body) {
  undeclared_.clear();
  const auto declare = [&](const Syntax& target, const Syntax& value) {
    if (target.form != Form::kName || value.form != Form::kCall) return;
    const std::optional<DType> dtype = DType::parse(value[0].text);
    if (!dtype || !dtype->is_integer() || value.parts.size() != 1) return;
    undeclared_[target.text] = builder_->symbol(std::string(target.text), *dtype);
  };
  for (const Syntax* stmt : body.parts) {
    if (stmt->form != Form::kAssign) continue;
    const Syntax& value = (*stmt)[0];
    const Syntax& target = (*stmt)[1];
    declare(target, value);
    if (value.form != Form::kTuple || target.parts.size() != value.parts.size()) continue;
    for (size_t i = 0; i < value.parts.size(); ++i) {
      if (target.form == Form::kTuple) declare(target[i], value[i]);
    }
  }
}

/// A signature cannot mention a symbol before it exists, so it may hold a formula as a string.
Value Elaborator::with_extents_read(const Value& type) {
  const auto* written = type.as<Shared<Directive>>();
  if (!written) return type;
  Directive directive = **written;
  const auto read_items = [&](Value& argument) {
    auto* extents = std::get_if<Sequence>(&argument.data);
    for (Value& item : extents ? std::span(extents->items) : std::span<Value>()) {
      const auto* text = item.as<std::string>();
      if (text && !is_name(*text)) item = read_extent(*text);
    }
  };
  for (Value& argument : directive.arguments.positional) read_items(argument);
  for (Keyword& keyword : directive.arguments.keywords) read_items(keyword.value);
  return Shared(std::move(directive));
}

Value Elaborator::read_extent(const std::string& text) {
  const auto source =
      std::make_shared<const Source>(Source{frame_.tree->source().path + ": an extent", text});
  const auto tree = std::make_shared<const SyntaxTree>(source, 1);
  const DType dtype = text.find("int64") == std::string::npos ? kInt32 : kInt64;
  for (std::vector<const Syntax*> pending{&tree->root()}; !pending.empty();) {
    const Syntax* node = pending.back();
    pending.pop_back();
    if (!node || node->form == Form::kAttribute) continue;
    if (node->form == Form::kName) builder_->symbol(std::string(node->text), dtype);
    pending.insert(pending.end(), node->parts.begin(), node->parts.end());
  }
  return in_frame(new_frame(tree, nullptr, nullptr, tree->root()),
                  [&] { return evaluate(tree->root()); });
}

DType Elaborator::result_type(const Syntax& node) {
  const Value type = evaluate(node.parts[3]);
  if (type.is_none()) return kVoid;
  return type.as<Expr>() ? to_var(type).dtype() : to_dtype(type);
}

PrimFunc Elaborator::function(const Syntax& node, const Options& options) {
  FunctionBuilder built(std::string(node.text), span(node), options.is_private, options.is_tirx);
  builder_ = &built;
  declare_symbols(node[1]);
  for (const Syntax* param : node[2].parts) {
    if (param->form == Form::kVariadic)
      reject(*param, "a function's parameters are listed one by one");
    if (!param->parts[0]) reject(*param, fmt::format("`{}` needs a type", param->text));
    const Value type = with_extents_read(evaluate((*param)[0]));
    at_ = param->parts[0];
    frame_.names->bind({param->text, built.add_parameter(std::string(param->text), type)});
    undeclared_.erase(param->text);
  }
  if (const DType result = result_type(node); !result.is_void()) built.set_result(result);
  suite(node[1]);
  at_ = &node;
  PrimFunc func = built.finish();
  builder_ = nullptr;
  undeclared_.clear();
  if (options.is_checked) verify(func);
  return func;
}

Module Elaborator::module(const Syntax& node, const Options& options) {
  // The functions may call each other in any order, so their names and results come first.
  Module declared;
  for (const Syntax* member : node[1].parts) {
    if (member->form != Form::kDef || (*member)[0].parts.empty()) continue;
    const std::string name(member->text);
    declared.functions[name] = PrimFunc({.name = name, .result = result_type(*member)});
  }
  frame_.names->bind({node.text, Shared(std::move(declared))});
  const size_t earlier = definitions_.size();
  Module result;
  for (const Syntax* member : node[1].parts) {
    if (member->form == Form::kDef) {
      const Value defined = define(*member, options);
      if (const auto* func = defined.as<PrimFunc>()) result.functions[(*func)->name] = *func;
    } else if (member->form == Form::kCall && (*member)[0].text == "module_attrs") {
      const Arguments given = arguments(*member);
      Attributes added = to_attributes(Parameters("module_attrs", given, 1, {"attrs"})["attrs"]);
      for (auto& [key, value] : added) result.attributes[key] = std::move(value);
    } else {
      statement(*member);
      const Binding* bound =
          member->form == Form::kAssign ? frame_.names->find((*member)[1].text) : nullptr;
      if (const auto* func = bound ? bound->value.as<PrimFunc>() : nullptr) {
        result.functions[std::string(bound->name)] = *func;
      }
    }
  }
  definitions_.resize(earlier);
  at_ = &node;
  if (calls_functions_) convert_arguments(result);
  if (calls_functions_ && options.is_checked) verify(result);
  return result;
}

void Elaborator::bind_parameters(const Syntax& definition, const Arguments& arguments,
                                 int64_t weight) {
  std::span<const Value> positional = arguments.positional;
  std::unordered_map<std::string_view, const Value*> keywords;
  for (const Keyword& keyword : arguments.keywords) keywords[keyword.name] = &keyword.value;
  spend(definition, std::ssize(definition[2].parts));
  for (const Syntax* param : definition[2].parts) {
    Value value;
    if (param->form == Form::kVariadic && frame_.tree->text(*param).starts_with("**")) {
      Dictionary rest;
      for (const Keyword& keyword : arguments.keywords) {
        if (keywords.erase(keyword.name) == 0) continue;
        rest.keys.emplace_back(keyword.name);
        rest.values.push_back(keyword.value);
      }
      value = std::move(rest);
    } else if (param->form == Form::kVariadic) {
      value = Sequence{{positional.begin(), positional.end()}};
      positional = {};
    } else if (!positional.empty()) {
      value = positional.front();
      positional = positional.subspan(1);
    } else if (const auto given = keywords.extract(param->text)) {
      value = *given.mapped();
    } else if (param->parts[1]) {
      const int64_t before = spent_;
      value = evaluate((*param)[1]);
      weight += spent_ - before;
    } else {
      reject(*param,
             fmt::format("a call of `{}` does not give `{}`", definition.text, param->text));
    }
    const bool is_leaf =
        value.is_plain_number() || (value.as<Expr>() && value.as<Expr>()->node()->depth == 1);
    frame_.names->bind({param->text, std::move(value), is_leaf ? 0 : weight});
  }
  if (!positional.empty() || !keywords.empty()) {
    reject(definition, fmt::format("a call of `{}` has arguments left over", definition.text));
  }
}

Value Elaborator::expand(const Macro& macro, const Arguments& arguments, const Syntax& site,
                         int64_t weight) {
  const Level level(*this, site, 8);
  const Syntax& definition = *macro.definition;
  const std::shared_ptr<const Environment> outer =
      macro.is_hygienic ? macro.outer.lock() : frame_.names;
  Frame frame = new_frame(macro.tree, outer, macro.is_hygienic ? macro.host : frame_.names->host(),
                          definition[1]);
  frame.macro_depth = builder_ ? builder_->depth() : 0;
  spend(site, (definition[1].end - definition[1].begin) / 16);
  return in_frame(std::move(frame), [&] {
    bind_parameters(definition, arguments, weight);
    suite(definition[1]);
    return frame_.returned.value_or(Value());
  });
}

}  // namespace tilewright::script
