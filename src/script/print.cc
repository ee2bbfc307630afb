#include "tilewright/script/print.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/expr_printer.h"

namespace tilewright {
namespace {

using script::ExprPrinter;

constexpr int kIndent = 4;

void append(std::string& list, const std::string& item) {
  (list += list.empty() ? "" : ", ") += item;
}

std::string type_name(DType dtype) { return "T." + dtype.name(); }

bool has_plain_range(const For& loop) {
  return is_int(loop.min, 0) && loop.min.dtype() == loop.var.dtype() &&
         loop.extent.dtype() == loop.var.dtype();
}

bool fits_grid(const For* loop) {
  return loop && loop->kind == LoopKind::kSerial && !loop->step && loop->annotations.empty() &&
         has_plain_range(*loop);
}

std::string_view loop_function(LoopKind kind) {
  switch (kind) {
    case LoopKind::kSerial: return "T.serial";
    case LoopKind::kParallel: return "T.parallel";
    case LoopKind::kVectorized: return "T.vectorized";
    case LoopKind::kUnrolled: return "T.unroll";
    case LoopKind::kThreadBinding: return "T.thread_binding";
  }
  return {};
}

std::string_view axis_function(IterKind kind) {
  switch (kind) {
    case IterKind::kSpatial: return "spatial";
    case IterKind::kReduce: return "reduce";
    case IterKind::kScan: return "scan";
    case IterKind::kOpaque: return "opaque";
  }
  return {};
}

/// Whether the parser would put a root block round this one's contents, were it not written.
bool is_implicit_root(const Block& root) {
  if (!root.iters.empty() || root.predicate || root.init || !root.matches.empty() ||
      !root.reads.empty() || !root.writes.empty() || !root.annotations.empty() ||
      root.name != "root") {
    return false;
  }
  if (!root.allocations.empty()) return true;
  if (const auto* only = root.body.as<Block>()) return !only->iters.empty();
  bool has_blocks = false;
  walk(root.body, [&](const Stmt& stmt) { return !(has_blocks = has_blocks || stmt.as<Block>()); });
  return has_blocks;
}

class Printer : public ExprPrinter {
 public:
  explicit Printer(const Module* module = nullptr, int depth = 0)
      : ExprPrinter(module), depth_(depth) {}

  std::string take() { return std::move(out_); }

  void function(const FunctionFields& func, const std::string& key, bool is_member) {
    const std::string title = script::nearest_name(key);
    Attributes rest = func.attributes;
    const auto symbol = rest.find("global_symbol");
    const bool is_private = symbol == rest.end();
    if (!is_private && attribute(symbol->second) == quote(title)) rest.erase(symbol);
    line(is_private ? "@T.prim_func(private=True, s_tir=True)" : "@T.prim_func(s_tir=True)");
    std::vector<const Param*> unmatched;
    line("def {}({}){}:", title, parameters(func, unmatched),
         func.result.is_void() ? "" : " -> " + type_name(func.result));
    ++depth_;
    if (is_member && title != key) line("T.func_name({})", quote(key));
    // The symbols are declared first, but are known only when all else has been written.
    const std::string head = take();
    if (!rest.empty()) line("T.func_attr({})", attributes(rest));
    for (const Param* param : unmatched) {
      declaration(param->buffer, "match_buffer", expr(param->var) + ", ");
    }
    if (const auto* root = func.body.as<Block>(); root && is_implicit_root(*root)) {
      line("# with T.sblock(\"root\"):");
      for (const Buffer& buffer : root->allocations) declaration(buffer, "sblock_alloc_buffer");
      suite(root->body);
    } else {
      suite(func.body);
    }
    const std::string body = std::exchange(out_, head);
    for (const auto& [var, text] : free_vars()) line("{} = {}()", text, type_name(var.dtype()));
    out_ += body;
  }

  /// A statement that is the last in its scope needs no `with` to show how far a binding reaches.
  void suite(const Stmt& body) {
    for (const Stmt* next = &body; next;) {
      const auto* sequence = next->as<Seq>();
      if (sequence && !sequence->stmts.empty()) {
        for (size_t i = 0; i + 1 < sequence->stmts.size(); ++i)
          statement(sequence->stmts[i], false);
        next = &sequence->stmts.back();
      }
      next = statement(*next, true);
    }
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    out_.append(static_cast<size_t>(depth_) * kIndent, ' ');
    fmt::format_to(std::back_inserter(out_), format, std::forward<Args>(args)...);
    out_ += '\n';
  }
  void line(const char* text) { line("{}", text); }

  void indented(const Stmt& body) {
    const size_t names = defined();
    ++depth_;
    suite(body);
    --depth_;
    forget(names);
  }

  /// A buffer's shape, type and whatever else differs from the default. Names the buffer.
  std::string layout(const Buffer& buffer, bool shows_type, bool is_allocated = false,
                     std::string_view usual_scope = "global") {
    std::string text = tuple(buffer->shape);
    if (shows_type || buffer->dtype != kFloat32) append(text, quote(buffer->dtype.name()));
    const bool owns_data = !has_name(buffer->data);
    if (!owns_data) append(text, "data=" + expr(buffer->data));
    if (!buffer->strides.empty()) append(text, "strides=" + tuple(buffer->strides));
    const Var offset = Var::from(buffer->elem_offset);
    const DType index_type = buffer->shape.empty() ? kInt32 : buffer->shape[0].dtype();
    const bool owns_offset =
        !is_allocated && offset && !has_name(offset) && offset.dtype() == index_type;
    if (!owns_offset && (buffer->elem_offset || buffer->offset_factor != 1)) {
      append(text, "elem_offset=" + (buffer->elem_offset ? expr(buffer->elem_offset) : "0"));
    }
    if (buffer->scope != usual_scope) append(text, "scope=" + quote(buffer->scope));
    if (buffer->alignment != BufferFields().alignment)
      append(text, fmt::format("align={}", buffer->alignment));
    if (owns_offset || buffer->offset_factor != 1)
      append(text, fmt::format("offset_factor={}", buffer->offset_factor));
    std::string separators;
    for (const int64_t axis : buffer->axis_separators) append(separators, std::to_string(axis));
    if (!separators.empty()) append(text, "axis_separators=[" + separators + "]");
    const std::string title = define(buffer);
    if (owns_data) alias(buffer->data, title + ".data");
    if (owns_offset) alias(offset, title + ".elem_offset");
    return text;
  }

  void declaration(const Buffer& buffer, std::string_view directive,
                   const std::string& first = {}) {
    const std::string text = layout(buffer, false, first.empty());
    line("{} = T.{}({}{})", name(buffer), directive, first, text);
  }

  std::string parameters(const FunctionFields& func, std::vector<const Param*>& unmatched) {
    VarSet handles;
    for (const Param& param : func.params) {
      if (param.buffer) handles.insert(param.var);
    }
    VarSet mentioned;
    walk(func.body, [&](const Expr& node) {
      if (node.dtype().is_handle() && handles.contains(Var::from(node)))
        mentioned.insert(Var::from(node));
      return true;
    });
    const auto is_plain = [&](const Param& param) {
      const auto is_constant = [](const Expr& extent) { return extent.as<IntImm>() != nullptr; };
      const BufferFields& buffer = *param.buffer;
      return std::ranges::all_of(buffer.shape, is_constant) &&
             std::ranges::all_of(buffer.strides, is_constant) && !buffer.elem_offset &&
             !has_name(buffer.data) && !handles.contains(buffer.data) &&
             !mentioned.contains(param.var);
    };
    std::string text;
    for (const Param& param : func.params) {
      if (param.buffer && is_plain(param)) {
        const std::string arguments = layout(param.buffer, true);
        append(text, fmt::format("{}: T.Buffer({})", name(param.buffer), arguments));
      } else {
        append(text, define(param.var) + ": " + type_name(param.var.dtype()));
        if (param.buffer) unmatched.push_back(&param);
      }
    }
    return text;
  }

  const std::string& define_iterator(const Var& var, const Range& domain) {
    domains_[var] = domain;
    return define(var);
  }

  void loop(const For& first) {
    std::vector<const For*> nest{&first};
    VarSet vars{first.var};
    for (const For* next = first.body.as<For>();
         fits_grid(&first) && fits_grid(next) && !uses_any(next->extent, vars);
         next = next->body.as<For>()) {
      nest.push_back(next);
      vars.insert(next->var);
    }
    std::string arguments;
    for (const For* each : nest) append(arguments, range({each->min, each->extent}, ", ", true));
    const bool is_typed = first.var.dtype() != common_type(first.min.dtype(), first.extent.dtype());
    const bool is_range = first.kind == LoopKind::kSerial && first.annotations.empty() &&
                          !is_typed && !first.step && !arguments.starts_with("T.Range");
    if (first.kind == LoopKind::kThreadBinding) append(arguments, "thread=" + quote(first.thread));
    if (!first.annotations.empty())
      append(arguments, "annotations=" + attributes(first.annotations));
    if (first.step)
      append(arguments,
             "step=" + exact(first.step, is_int(first.step, 1) || first.extent.dtype() != kInt32));
    if (is_typed) append(arguments, "dtype=" + quote(first.var.dtype().name()));
    const size_t names = defined();
    std::string targets;
    for (const For* each : nest)
      append(targets, define_iterator(each->var, {each->min, each->extent}));
    line("for {} in {}({}):", targets,
         nest.size() > 1 ? "T.grid"
         : is_range      ? "range"
                         : loop_function(first.kind),
         arguments);
    indented(nest.back()->body);
    forget(names);
  }

  /// Where a bare number would mean something else, an int32 is written with its type.
  std::string exact(const Expr& value, bool is_ambiguous = true) {
    const bool is_bare = value.dtype() == kInt32 && as_int(value);
    return is_bare && is_ambiguous ? "T.int32(" + expr(value) + ")" : expr(value);
  }

  bool is_remapped(const IterVar& iter) const {
    const auto outer = domains_.find(Var::from(iter.binding));
    return iter.kind <= IterKind::kReduce && outer != domains_.end() &&
           iter.var.dtype() == iter.binding.dtype() &&
           identical(outer->second.min, iter.domain.min) &&
           identical(outer->second.extent, iter.domain.extent);
  }

  void axis(const IterVar& iter) {
    std::string arguments = range(iter.domain, ", ", true);
    if (!arguments.starts_with("T.Range") && !is_int(iter.domain.min, 0))
      arguments = "(" + arguments + ")";
    append(arguments, expr(iter.binding));
    if (iter.var.dtype() !=
        common_type(common_type(iter.domain.min.dtype(), iter.domain.extent.dtype()), kInt32)) {
      append(arguments, "dtype=" + quote(iter.var.dtype().name()));
    }
    line("{} = T.axis.{}({})", define_iterator(iter.var, iter.domain), axis_function(iter.kind),
         arguments);
  }

  void axes(const std::vector<IterVar>& iters) {
    for (size_t i = 0; i < iters.size();) {
      size_t end = i;
      while (end < iters.size() && is_remapped(iters[end])) ++end;
      if (end < i + 2) {
        axis(iters[i++]);
        continue;
      }
      std::string targets;
      std::string kinds;
      std::string bindings;
      for (; i < end; ++i) {
        append(bindings, expr(iters[i].binding));
        append(targets, define_iterator(iters[i].var, iters[i].domain));
        kinds += iters[i].kind == IterKind::kSpatial ? 'S' : 'R';
      }
      line("{} = T.axis.remap(\"{}\", [{}])", targets, kinds, bindings);
    }
  }

  void regions(std::string_view directive, const std::vector<BufferRegion>& list) {
    std::string text;
    for (const BufferRegion& each : list) append(text, region(each));
    line("T.{}({})", directive, text);
  }

  void block(const Block& node) {
    const size_t names = defined();
    line("with T.sblock({}):", quote(node.name));
    ++depth_;
    axes(node.iters);
    if (node.predicate) line("T.where({})", expr(node.predicate));
    // Regions usually come first, but cannot mention a buffer that is yet to be declared.
    std::string head = take();
    for (const Buffer& buffer : node.allocations) declaration(buffer, "sblock_alloc_buffer");
    for (const MatchBuffer& match : node.matches) {
      const std::string source = region(match.source);
      const std::string text = layout(match.buffer, match.source.buffer->dtype != kFloat32, false,
                                      match.source.buffer->scope);
      line("{} = T.match_buffer({}, {})", name(match.buffer), source, text);
    }
    const std::string buffers = take();
    regions("reads", node.reads);
    regions("writes", node.writes);
    if (!node.annotations.empty()) line("T.sblock_attr({})", attributes(node.annotations));
    const std::string summary = std::exchange(out_, std::move(head));
    out_ += mentions_own(node, summary) ? buffers + summary : summary + buffers;
    if (node.init) {
      line("with T.init():");
      indented(node.init);
    }
    suite(node.body);
    --depth_;
    forget(names);
  }

  bool mentions_own(const Block& node, const std::string& text) {
    const auto is_mentioned = [&](const Buffer& buffer) {
      for (const std::string_view before : {"(", " ", "[", ":"}) {
        for (const std::string_view after : {"[", "."}) {
          if (text.find(fmt::format("{}{}{}", before, name(buffer), after)) != std::string::npos)
            return true;
        }
      }
      return false;
    };
    return std::ranges::any_of(node.allocations, is_mentioned) ||
           std::ranges::any_of(node.matches, is_mentioned, &MatchBuffer::buffer);
  }

  void branch(const If& first) {
    const If* node = &first;
    for (std::string_view word = "if";; word = "elif") {
      line("{} {}:", word, expr(node->condition));
      indented(node->then_case);
      if (!node->else_case.as<If>()) break;
      node = node->else_case.as<If>();
    }
    if (!node->else_case) return;
    line("else:");
    indented(node->else_case);
  }

  /// Writes `target = source`, or the `with` form and its body. `names` is from before `target`.
  const Stmt* binding(const std::string& target, const std::string& source, const Stmt& body,
                      size_t names, bool is_last) {
    if (is_last) {
      line("{} = {}", target, source);
      return &body;
    }
    line("with {} as {}:", source, target);
    indented(body);
    forget(names);
    return nullptr;
  }

  // The statements whose reach is plain to see.
  void simple(const Store& node) {
    if (!node.predicate) {
      const std::string place = element(node.buffer, node.indices);
      return line("{} = {}", place, expr(node.value));
    }
    const std::string indices = list(node.indices);
    const std::string value = expr(node.value);
    line("{}.vstore([{}], {}, predicate={})", name(node.buffer), indices, value,
         expr(node.predicate));
  }
  void simple(const Seq& node) {
    if (node.stmts.empty()) line("T.evaluate(0)");
    for (const Stmt& stmt : node.stmts) statement(stmt, false);
  }
  void simple(const Evaluate& node) {
    if (node.value.as<Call>()) return line("{}", expr(node.value));
    line("T.evaluate({})", exact(node.value));
  }
  void simple(const Assert& node) {
    line("assert {}, {}", expr(node.condition), quote(node.message));
  }
  void simple(const Jump& node) {
    switch (node.kind) {
      case JumpKind::kReturn: return line("return{}", node.value ? " " + expr(node.value) : "");
      case JumpKind::kBreak: return line("break");
      case JumpKind::kContinue: return line("continue");
      case JumpKind::kThreadReturn: return line("T.thread_return()");
    }
  }
  void simple(const For& node) { loop(node); }
  void simple(const If& node) { branch(node); }
  void simple(const Block& node) { block(node); }
  void simple(const While& node) {
    line("while {}:", expr(node.condition));
    indented(node.body);
  }
  void simple(const Attr& node) {
    const std::string subject = node.subject ? expr(node.subject) : "None";
    line("with T.attr({}, {}, {}):", subject, quote(node.key), expr(node.value));
    indented(node.body);
  }

  /// Returns the body that is still to be written at the same depth, if there is one.
  const Stmt* statement(const Stmt& stmt, bool is_last) {
    const size_t names = defined();
    return stmt.match(
        [&](const Let& node) {
          const std::string value = expr(node.value);
          const std::string& target = define(node.var);
          if (!is_last) return binding(target, "T.LetStmt(" + value + ")", node.body, names, false);
          return binding(target + ": T.let[" + type_name(node.var.dtype()) + "]", value, node.body,
                         names, true);
        },
        [&](const Allocate& node) {
          std::string text = layout(node.buffer, false, true);
          if (!node.annotations.empty())
            append(text, "annotations=" + attributes(node.annotations));
          return binding(name(node.buffer), "T.alloc_buffer(" + text + ")", node.body, names,
                         is_last);
        },
        [&](const Declare& node) {
          expr(node.buffer->data);
          const std::string text = layout(node.buffer, false);
          return binding(name(node.buffer), "T.decl_buffer(" + text + ")", node.body, names,
                         is_last);
        },
        [&](const auto& node) -> const Stmt* {
          simple(node);
          return nullptr;
        });
  }

  std::string out_;
  int depth_;
  std::unordered_map<Var, Range> domains_;
};

std::string without_last_newline(std::string text) {
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

constexpr std::string_view kImportT = "# from tilewright.script import tirx as T\n\n";

}  // namespace

std::string quote(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      (out += '\\') += c;
    } else if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
      out += c == '\n' ? "\\n" : fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  return out + '"';
}

std::string to_script(const Expr& expr) { return expr ? ExprPrinter().expr(expr) : "None"; }
std::string to_script(const BufferRegion& region) { return ExprPrinter().region(region); }
std::string to_script(const Attribute& attribute) { return ExprPrinter().attribute(attribute); }

std::string to_script(const Stmt& stmt) {
  if (!stmt) return "None";
  Printer printer;
  printer.suite(stmt);
  return without_last_newline(printer.take());
}

std::string to_script(const PrimFunc& func) {
  Printer printer;
  printer.function(*func, func->name.empty() ? "main" : func->name, false);
  return std::string(kImportT) + without_last_newline(printer.take());
}

std::string to_script(const Module& module) {
  std::string text = fmt::format(
      "# from tilewright.script import ir as I\n{}@I.ir_module\nclass Module:", kImportT);
  if (!module.attributes.empty()) {
    text += "\n    I.module_attrs(" + ExprPrinter().attributes(module.attributes) + ")\n";
  } else if (module.functions.empty()) {
    text += "\n    pass";
  }
  for (const auto& [name, func] : module.functions) {
    Printer printer(&module, 1);
    printer.function(*func, name, true);
    text += '\n' + printer.take();
  }
  return without_last_newline(std::move(text));
}

}  // namespace tilewright
