#include "tilewright/script/syntax.h"

#include <algorithm>
#include <vector>

#include "tilewright/script/lexer.h"
#include "tilewright/script/limits.h"
#include "tilewright/script/precedence.h"

namespace tilewright::script {
namespace {

using Node = const Syntax*;

/// Recursive descent, with precedence climbing for the operators.
class Parser {
 public:
  Parser(const std::shared_ptr<const Source>& source, uint32_t offset,
         std::pmr::memory_resource& arena)
      : source_(source), lexer_(source, offset), arena_(arena), token_(lexer_.next()) {}

  Node file() {
    const Node all = statements(lexer_.indent());
    if (token_.kind != TokenKind::kEnd) reject("this line's indentation matches no outer one");
    return all;
  }

  Node one_statement() {
    statement();
    if (pending_.empty()) expected("a definition");
    return pending_.front();
  }

 private:
  // ---------------------------------------------------------------------------------------- Tokens

  Token advance() {
    if (token_.kind != TokenKind::kNewline) {
      end_ = token_.offset + static_cast<uint32_t>(token_.text.size());
    }
    indent_ = lexer_.indent();
    return std::exchange(token_, lexer_.next());
  }
  bool at(std::string_view text) const { return token_.text == text; }
  bool at_line_end() const { return token_.kind >= TokenKind::kNewline; }
  bool accept(std::string_view text) { return at(text) && (advance(), true); }

  [[noreturn]] void reject(std::string_view message) const {
    fail_at({source_, token_.offset, static_cast<uint32_t>(token_.text.size())}, ErrorKind::kScript,
            "{}", message);
  }
  [[noreturn]] void expected(std::string_view what) const {
    reject(fmt::format("expected {}{}", what, at_line_end() ? " before the end of the line" : ""));
  }
  void expect(std::string_view text) {
    if (!accept(text)) expected(fmt::format("`{}`", text));
  }
  std::string_view name() {
    if (token_.kind != TokenKind::kName || is_keyword(token_.text)) expected("a name");
    return advance().text;
  }

  // ----------------------------------------------------------------------------------------- Nodes

  void check_depth(int depth) const {
    if (depth > kMaxSyntaxDepth) {
      reject(fmt::format("this nests deeper than the limit of {}", kMaxSyntaxDepth));
    }
  }

  /// Makes a node that ends with the latest token.
  Syntax* make(Form form, uint32_t begin, std::string_view text, std::span<const Node> parts) {
    std::pmr::polymorphic_allocator<> allocator(&arena_);
    Node* stored = allocator.allocate_object<Node>(parts.size());
    std::ranges::copy(parts, stored);
    int depth = 0;
    for (const Node part : parts) depth = std::max<int>(depth, part ? part->depth : 0);
    check_depth(depth + 1);
    return allocator.new_object<Syntax>(Syntax{form,
                                               static_cast<uint16_t>(depth + 1),
                                               begin,
                                               std::max(begin, end_),
                                               text,
                                               {stored, parts.size()}});
  }
  Syntax* make(Form form, uint32_t begin, std::string_view text = {},
               std::initializer_list<Node> parts = {}) {
    return make(form, begin, text, std::span(parts.begin(), parts.size()));
  }
  /// Makes a node of what was pushed on `pending_` since it had size `mark`.
  Syntax* gather(Form form, uint32_t begin, size_t mark, std::string_view text = {}) {
    Syntax* node = make(form, begin, text, std::span(pending_).subspan(mark));
    pending_.resize(mark);
    return node;
  }
  void push(Node node) { pending_.push_back(node); }

  // ----------------------------------------------------------------------------------- Expressions

  bool starts_expression() const {
    if (token_.kind != TokenKind::kSymbol) return !at_line_end() && !at("in");
    return token_.text.size() == 1 && std::string_view("([{+-~*").find(token_.text[0]) != kNowhere;
  }

  /// One item, or a tuple without brackets.
  template <class Item>
  Node sequence(Item item) {
    const Node first = item();
    if (!at(",") && first->form != Form::kUnpack) return first;
    const size_t mark = pending_.size();
    push(first);
    while (accept(",") && (starts_expression() || (at(":") && lexer_.brackets() > 0))) push(item());
    return gather(Form::kTuple, first->begin, mark);
  }
  Node expressions(Precedence least = Precedence::kConditional) {
    return sequence([&] { return item(least); });
  }

  /// An expression, perhaps unpacked.
  Node item(Precedence least = Precedence::kConditional) {
    if (!at("*") && !at("**")) return expression(least);
    const Token star = advance();
    return make(Form::kUnpack, star.offset, star.text, {expression(least)});
  }

  Node subscript() {
    const uint32_t begin = token_.offset;
    const Node start = at(":") ? nullptr : item();
    if (!accept(":")) return start;
    const Node stop = starts_expression() ? expression() : nullptr;
    const Node step = accept(":") && starts_expression() ? expression() : nullptr;
    return make(Form::kSlice, begin, {}, {start, stop, step});
  }

  /// Skips to the end of the innermost bracket, before which the lexer had `outer` open.
  void skip_bracket(size_t outer) {
    while (lexer_.brackets() > outer) advance();
  }

  /// Pushes the comma-separated items up to `closer`.
  void items(std::string_view closer, size_t outer) {
    while (!at(closer)) {
      Node next = item();
      if (at("for")) {
        skip_bracket(outer);
        next = make(Form::kPython, next->begin, "a comprehension");
      } else if (closer == ")" && next->form == Form::kName && accept("=")) {
        next = make(Form::kKeyword, next->begin, next->text, {expression()});
      }
      push(next);
      if (!accept(",")) break;
    }
    if (!at(closer)) expected(fmt::format("`,` or `{}`", closer));
  }

  Node bracketed() {
    const size_t mark = pending_.size();
    const size_t outer = lexer_.brackets() - 1;
    const Token opener = advance();
    const bool is_list = opener.text == "[";
    items(is_list ? "]" : ")", outer);
    const bool is_alone = pending_.size() == mark + 1;
    const bool has_comma = source_->text[end_ - 1] == ',';
    advance();
    Syntax* node = gather(is_list ? Form::kList : Form::kTuple, opener.offset, mark);
    if (!is_alone) return node;
    Syntax only = (*node)[0];
    const bool is_comprehension = only.form == Form::kPython && only.text == "a comprehension";
    if (is_comprehension || (!is_list && !has_comma)) {
      only.begin = node->begin;
      only.end = node->end;
      *node = only;
    }
    return node;
  }

  Node dictionary() {
    const size_t mark = pending_.size();
    const size_t outer = lexer_.brackets() - 1;
    const uint32_t begin = advance().offset;
    bool is_plain = true;
    while (is_plain && !at("}")) {
      push(item());
      is_plain = accept(":");
      if (is_plain) push(expression());
      is_plain = is_plain && !at("for");
      if (is_plain && !at("}")) expect(",");
    }
    skip_bracket(outer);
    advance();
    if (is_plain) return gather(Form::kDict, begin, mark);
    pending_.resize(mark);
    return make(Form::kPython, begin, "a set or a computed dictionary");
  }

  Node strings() {
    const uint32_t begin = token_.offset;
    const size_t mark = pending_.size();
    const auto is_formatted = [](std::string_view text) {
      return text.substr(0, text.find_first_of("'\"")).find_first_of("fF") != kNowhere;
    };
    const std::string_view first = advance().text;
    bool formatted = is_formatted(first);
    while (token_.kind == TokenKind::kString) {
      const Token next = advance();
      formatted = formatted || is_formatted(next.text);
      push(make(Form::kString, next.offset, next.text));
    }
    return formatted ? gather(Form::kPython, begin, mark, "an f-string")
                     : gather(Form::kString, begin, mark, first);
  }

  Node atom() {
    const Token first = token_;
    if (first.kind == TokenKind::kString) return strings();
    if (first.kind == TokenKind::kNumber) return make(Form::kNumber, first.offset, advance().text);
    if (at("(") || at("[")) return bracketed();
    if (at("{")) return dictionary();
    if (accept("lambda")) {
      const size_t outer = lexer_.brackets();
      while (!at_line_end() && !(at(":") && lexer_.brackets() <= outer)) advance();
      expect(":");
      expression();
      return make(Form::kPython, first.offset, "a lambda");
    }
    const bool is_constant = at("True") || at("False") || at("None");
    if (first.kind != TokenKind::kName || (is_keyword(first.text) && !is_constant)) {
      expected("an expression");
    }
    return make(Form::kName, first.offset, advance().text);
  }

  Node trailers(Node node) {
    for (;;) {
      if (accept(".")) {
        node = make(Form::kAttribute, node->begin, name(), {node});
      } else if (accept("[")) {
        const Node index = sequence([&] { return subscript(); });
        expect("]");
        node = make(Form::kIndex, node->begin, {}, {node, index});
      } else if (at("(")) {
        const size_t mark = pending_.size();
        const size_t outer = lexer_.brackets() - 1;
        push(node);
        advance();
        items(")", outer);
        advance();
        node = gather(Form::kCall, node->begin, mark);
      } else {
        return node;
      }
    }
  }

  Node operand() {
    if (!at("-") && !at("+") && !at("~") && !at("not")) return trailers(atom());
    const Token op = advance();
    const Node argument = expression(op.text == "not" ? Precedence::kNot : Precedence::kUnary);
    return make(Form::kUnary, op.offset, op.text, {argument});
  }

  Node expression(Precedence least = Precedence::kConditional) {
    check_depth(++depth_);
    Node left = operand();
    Node compared = nullptr;  // The right operand of the comparison that `left` ends in.
    for (Precedence level; (level = precedence(token_.text)) >= least;) {
      std::string_view op = advance().text;
      if (op == "not") {
        expect("in");
        op = "not in";
      } else if (op == "is" && accept("not")) {
        op = "is not";
      }
      const Node right = expression(op == "**" ? Precedence::kUnary : tighter(level));
      if (op == "if") {
        expect("else");
        left = make(Form::kConditional, left->begin, {}, {right, left, expression()});
      } else if (compared && level == Precedence::kComparison) {
        const Node link = make(Form::kBinary, compared->begin, op, {compared, right});
        left = make(Form::kChain, left->begin, {}, {left, link});
      } else {
        left = make(Form::kBinary, left->begin, op, {left, right});
      }
      compared = level == Precedence::kComparison ? right : nullptr;
    }
    --depth_;
    return left;
  }

  // ------------------------------------------------------------------------------------ Statements

  /// The statements that follow at one indentation.
  Node statements(int indent) {
    const size_t mark = pending_.size();
    const uint32_t begin = token_.offset;
    indent_ = indent;
    while (indent_ == indent && token_.kind != TokenKind::kEnd) statement();
    if (indent_ > indent) reject("this line's indentation matches no outer one");
    return gather(Form::kSuite, begin, mark);
  }

  /// A colon and what it governs, under a header at `indent`.
  Node suite(int indent) {
    expect(":");
    depth_ += kSuiteWeight;
    check_depth(depth_);
    Node body = nullptr;
    if (at_line_end()) {
      advance();
      if (indent_ <= indent) expected("an indented block");
      body = statements(indent_);
    } else {
      const size_t mark = pending_.size();
      const uint32_t begin = token_.offset;
      simple_line();
      body = gather(Form::kSuite, begin, mark);
    }
    depth_ -= kSuiteWeight;
    return body;
  }

  static Node with_header(Syntax* node, uint32_t header_end) {
    node->end = header_end;
    return node;
  }

  Node if_statement(int indent) {
    check_depth(++depth_);
    const uint32_t begin = advance().offset;
    const Node condition = expression();
    const Node then = suite(indent);
    Node otherwise = nullptr;
    if (indent_ == indent && at("elif")) {
      const uint32_t start = token_.offset;
      otherwise = make(Form::kSuite, start, {}, {if_statement(indent)});
    } else if (indent_ == indent && accept("else")) {
      otherwise = suite(indent);
    }
    --depth_;
    return with_header(make(Form::kIf, begin, {}, {condition, then, otherwise}), condition->end);
  }

  Node with_statement(int indent) {
    check_depth(++depth_);
    const uint32_t begin = advance().offset;
    const Node context = expression();
    const Node target = accept("as") ? expression() : nullptr;
    const Node body =
        at(",") ? make(Form::kSuite, begin, {}, {with_statement(indent)}) : suite(indent);
    --depth_;
    return with_header(make(Form::kWith, begin, {}, {context, target, body}), context->end);
  }

  Node parameters() {
    const size_t mark = pending_.size();
    const uint32_t begin = token_.offset;
    expect("(");
    while (!accept(")")) {
      const uint32_t start = token_.offset;
      const bool is_variadic = accept("*") || accept("**") || accept("/");
      if (!is_variadic || token_.kind == TokenKind::kName) {
        const std::string_view text = name();
        const Node annotation = accept(":") ? expression() : nullptr;
        const Node initial = accept("=") ? expression() : nullptr;
        push(make(is_variadic ? Form::kVariadic : Form::kParameter, start, text,
                  {annotation, initial}));
      }
      if (!at(")")) expect(",");
    }
    return gather(Form::kList, begin, mark);
  }

  Node definition(int indent) {
    const size_t mark = pending_.size();
    while (accept("@")) {
      push(expression());
      end_line();
    }
    const uint32_t begin = token_.offset;
    const Node decorators = gather(Form::kList, begin, mark);
    const bool is_class = accept("class");
    if (!is_class) expect("def");
    const std::string_view text = name();
    const uint32_t header_end = end_;
    if (is_class) {
      if (at("(")) bracketed();
      return with_header(make(Form::kClass, begin, text, {decorators, suite(indent)}), header_end);
    }
    const Node params = parameters();
    const Node result = accept("->") ? expression() : nullptr;
    return with_header(make(Form::kDef, begin, text, {decorators, suite(indent), params, result}),
                       header_end);
  }

  /// Passes over a statement that is outside the subset, and what is indented under it.
  Node foreign_statement(int indent) {
    const Token first = advance();
    const Node node = make(Form::kPython, first.offset, "this statement");
    do {
      while (!at_line_end()) advance();
      advance();
    } while (indent_ > indent);
    return node;
  }

  void statement() {
    const int indent = indent_;
    const uint32_t begin = token_.offset;
    if (at("if")) return push(if_statement(indent));
    if (at("with")) return push(with_statement(indent));
    if (at("@") || at("def") || at("class")) return push(definition(indent));
    if (accept("while")) {
      const Node condition = expression();
      return push(
          with_header(make(Form::kWhile, begin, {}, {condition, suite(indent)}), condition->end));
    }
    if (accept("for")) {
      const Node target = expressions(tighter(Precedence::kComparison));
      expect("in");
      const Node iterable = expressions();
      return push(with_header(make(Form::kFor, begin, {}, {target, iterable, suite(indent)}),
                              iterable->end));
    }
    for (const std::string_view word :
         {"try", "except", "finally", "raise", "del", "global", "async", "yield"}) {
      if (at(word)) return push(foreign_statement(indent));
    }
    simple_line();
  }

  void end_line() {
    if (!at_line_end()) expected("the end of the line");
    advance();
  }

  void simple_line() {
    do {
      simple_statement();
    } while (accept(";") && !at_line_end());
    end_line();
  }

  /// Keeps only the aliases, which may rename `T` and `I`.
  void imports() {
    for (Token last; !at_line_end() && !at(";");) {
      if (accept("as")) {
        const Node imported = make(Form::kName, last.offset, last.text);
        push(make(Form::kImport, last.offset, name(), {imported}));
      } else {
        last = advance();
      }
    }
  }

  void simple_statement() {
    const uint32_t begin = token_.offset;
    if (at("import") || at("from") || at("nonlocal")) return imports();
    if (accept("pass")) return;
    if (at("return") || at("break") || at("continue")) {
      const std::string_view word = advance().text;
      const Node value = word == "return" && starts_expression() ? expressions() : nullptr;
      return push(make(Form::kJump, begin, word, {value}));
    }
    if (accept("assert")) {
      const Node condition = expression();
      return push(
          make(Form::kAssert, begin, {}, {condition, accept(",") ? expression() : nullptr}));
    }
    Node value = expressions();
    if (accept(":")) {
      const Node annotation = expression();
      const Node initial = accept("=") ? expressions() : nullptr;
      return push(make(Form::kAnnotated, begin, {}, {value, annotation, initial}));
    }
    if (token_.kind == TokenKind::kSymbol && token_.text.size() > 1 && token_.text.ends_with('=')) {
      const std::string_view op = advance().text;
      return push(make(Form::kUpdate, begin, op.substr(0, op.size() - 1), {value, expressions()}));
    }
    if (!at("=")) return push(value);
    const size_t mark = pending_.size();
    push(nullptr);
    for (; accept("="); value = expressions()) push(value);
    pending_[mark] = value;
    push(gather(Form::kAssign, begin, mark));
  }

  static constexpr size_t kNowhere = std::string_view::npos;
  /// A level of statements takes about as much stack as this many levels of expressions.
  static constexpr int kSuiteWeight = 2;

  const std::shared_ptr<const Source>& source_;
  Lexer lexer_;
  std::pmr::memory_resource& arena_;
  Token token_;
  uint32_t end_ = 0;              // Of the token before `token_`.
  int indent_ = lexer_.indent();  // Of the line that `token_` starts, if it starts one.
  int depth_ = 0;
  std::vector<Node> pending_;
};

uint32_t offset_of_line(const Source& source, int line) {
  size_t offset = 0;
  for (int at = source.first_line; at < line; ++at) {
    offset = source.text.find('\n', offset) + 1;
    if (offset == 0) fail(ErrorKind::kScript, "{} has no line {}", source.path, line);
  }
  return static_cast<uint32_t>(offset);
}

}  // namespace

SyntaxTree::SyntaxTree(std::shared_ptr<const Source> source)
    : source_(std::move(source)), root_(Parser(source_, 0, arena_).file()) {}

SyntaxTree::SyntaxTree(std::shared_ptr<const Source> source, int line)
    : source_(std::move(source)),
      root_(Parser(source_, offset_of_line(*source_, line), arena_).one_statement()) {}

}  // namespace tilewright::script
