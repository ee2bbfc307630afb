#include "tilewright/simulator/syntax.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "tilewright/support/error.h"

namespace tilewright::simulator {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
         c == '%';
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { next(); }

  Syntax module() {
    Syntax syntax;
    while (!token_.empty()) {
      if (skip_note() || take(".visible") || take(".extern") || take(".weak")) continue;
      if (token_ == ".entry" || token_ == ".func") {
        Function parsed = function();
        if (!parsed.body.empty()) syntax.functions.push_back(std::move(parsed));
      } else {
        syntax.variables.push_back(variable());
        expect(";");
      }
    }
    return syntax;
  }

 private:
  [[noreturn]] void unexpected() const {
    fail(ErrorKind::kRuntime, "PTX line {}: the simulator did not expect `{}`", line_,
         token_.empty() ? "the end of the text" : token_);
  }

  void skip_to(std::string_view end) {
    const size_t stop = std::min(text_.find(end, at_), text_.size());
    line_ += std::count(text_.begin() + at_, text_.begin() + stop, '\n');
    at_ = stop;
  }

  std::string_view next() {
    const std::string_view last = token_;
    const auto ahead = [&](size_t n) { return at_ + n < text_.size() ? text_[at_ + n] : '\0'; };
    while (at_ < text_.size()) {
      if (ahead(0) == '/' && ahead(1) == '/') {
        skip_to("\n");
      } else if (ahead(0) == '/' && ahead(1) == '*') {
        skip_to("*/");
        at_ = std::min(at_ + 2, text_.size());
      } else if (ahead(0) <= ' ') {
        line_ += text_[at_++] == '\n';
      } else {
        break;
      }
    }
    const size_t start = at_;
    const char first = ahead(0);
    if (at_ < text_.size()) ++at_;
    if (first == '"') {
      skip_to("\"");
      at_ = std::min(at_ + 1, text_.size());
    } else if (is_word(first) || first == '.') {
      // A directive ends at the next dot, and an opcode goes on.
      while (true) {
        if (ahead(0) == ':' && ahead(1) == ':') {
          at_ += 2;
        } else if (is_word(ahead(0)) || (ahead(0) == '.' && first != '.')) {
          ++at_;
        } else {
          break;
        }
      }
    }
    token_ = text_.substr(start, at_ - start);
    return last;
  }

  bool take(std::string_view token) {
    if (token_ != token) return false;
    next();
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) unexpected();
  }
  std::string_view word() {
    if (token_.empty() || !is_word(token_[0])) unexpected();
    return next();
  }

  /// Passes over a directive that does not change what the code does.
  bool skip_note() {
    if (token_ == ".section") {
      skip_to("}");
      next();
    } else if (token_ == ".pragma") {
      skip_to(";");
      next();
    } else if (token_ == ".version" || token_ == ".target" || token_ == ".address_size" ||
               token_ == ".file" || token_ == ".loc") {
      skip_to("\n");
    } else {
      return false;
    }
    next();
    return true;
  }

  Operand number() {
    const bool minus = take("-");
    std::string_view digits = token_;
    if (digits.empty() || !is_digit(digits[0])) unexpected();
    if (digits.find('.') != std::string_view::npos) {
      double value = 0;
      std::from_chars(digits.begin(), digits.end(), value);
      next();
      return {.kind = Operand::kDecimal, .bits = std::bit_cast<uint64_t>(minus ? -value : value)};
    }
    if (digits.ends_with('U')) digits.remove_suffix(1);
    int base = 10;
    uint64_t sign = 0;
    if (digits.size() > 1 && digits[0] == '0') {
      const char prefix = static_cast<char>(digits[1] | 0x20);
      base = prefix == 'b' ? 2 : is_digit(prefix) ? 8 : 16;
      sign = prefix == 'f' ? uint64_t{1} << 31 : prefix == 'd' ? uint64_t{1} << 63 : 0;
      if (base != 8) digits.remove_prefix(2);
    }
    uint64_t bits = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, base);
    if (error != std::errc() || end != digits.end()) unexpected();
    next();
    return {.bits = !minus ? bits : sign != 0 ? bits ^ sign : -bits};
  }

  int64_t count() {
    const uint64_t value = number().bits;
    if (value > INT32_MAX) unexpected();
    return static_cast<int64_t>(value);
  }

  std::vector<Operand> operands_until(std::string_view end) {
    if (++depth_ > 8) unexpected();
    std::vector<Operand> parts;
    while (!take(end)) {
      if (!parts.empty()) expect(",");
      parts.push_back(operand());
    }
    --depth_;
    return parts;
  }

  Operand operand() {
    if (take("{")) return {.kind = Operand::kList, .parts = operands_until("}")};
    if (take("(")) return {.kind = Operand::kList, .parts = operands_until(")")};
    if (take("[")) return {.kind = Operand::kAddress, .parts = operands_until("]")};
    if (token_ == "-" || (!token_.empty() && is_digit(token_[0]))) return number();
    Operand named{.kind = Operand::kName, .negated = take("!"), .name = word()};
    if (named.name == "generic" && take("(")) {
      named.name = word();
      expect(")");
    }
    if (take("+") || token_ == "-") named.bits = number().bits;
    if (!take("|")) return named;
    return {.kind = Operand::kList, .parts = {named, {.kind = Operand::kName, .name = word()}}};
  }

  Variable variable() {
    Variable declared;
    if (take(".global") || take(".const")) {
      declared.space = Space::kGlobal;
    } else if (take(".shared")) {
      declared.space = Space::kShared;
    } else if (take(".local")) {
      declared.space = Space::kLocal;
    } else if (take(".param")) {
      declared.space = Space::kParameter;
    } else {
      expect(".reg");
    }
    // What follows `.ptr` describes the memory that is pointed to.
    for (bool pointer = false; token_.starts_with('.');) {
      if (take(".align")) {
        const int64_t alignment = count();
        if (!pointer) declared.alignment = std::max(declared.alignment, alignment);
      } else if (const std::optional<Type> type = Type::parse(token_.substr(1))) {
        declared.type = *type;
        declared.alignment = std::max<int64_t>(declared.alignment, type->bytes());
        next();
      } else if (token_ == ".ptr" || pointer) {
        pointer = true;
        next();
      } else {
        unexpected();
      }
    }
    declarator(declared);
    return declared;
  }

  void declarator(Variable& declared) {
    declared.name = word();
    declared.bytes = declared.type.bytes();
    declared.numbered = take("<");
    if (declared.numbered) {
      count();
      expect(">");
    }
    while (take("[")) {
      declared.bytes *= token_ == "]" ? 0 : count();
      if (declared.bytes > INT32_MAX) unexpected();
      expect("]");
    }
    if (take("=")) declared.values = take("{") ? operands_until("}") : std::vector{operand()};
  }

  std::vector<Variable> signature() {
    std::vector<Variable> variables;
    if (!take("(")) return variables;
    while (!take(")")) {
      if (!variables.empty()) expect(",");
      variables.push_back(variable());
    }
    return variables;
  }

  Function function() {
    Function parsed{.is_kernel = next() == ".entry"};
    parsed.results = signature();
    parsed.name = word();
    parsed.parameters = signature();
    while (token_.starts_with('.')) {
      if (skip_note()) continue;
      const std::string_view directive = next();
      std::vector<uint32_t> numbers;
      while (!token_.empty() && (is_digit(token_[0]) || take(","))) numbers.push_back(count());
      if (directive == ".maxntid") parsed.most_threads = numbers;
      if (directive == ".reqntid") parsed.required_threads = numbers;
      if (directive == ".reqnctapercluster") parsed.cluster = numbers;
    }
    if (take(";")) return parsed;
    if (token_ != "{") unexpected();
    int depth = 0;
    do {
      depth += token_ == "{" ? 1 : token_ == "}" ? -1 : 0;
      statement(parsed.body);
    } while (depth > 0);
    return parsed;
  }

  void statement(std::vector<Statement>& body) {
    if (skip_note() || take(";")) return;
    Statement parsed{.line = line_};
    if (take("{")) {
      parsed.kind = Statement::kOpen;
    } else if (take("}")) {
      parsed.kind = Statement::kClose;
    } else if (token_.starts_with('.')) {
      parsed.kind = Statement::kVariable;
      parsed.variable = variable();
      while (take(",")) {
        body.push_back(parsed);
        declarator(parsed.variable);
      }
      expect(";");
    } else {
      if (take("@")) parsed.guard = {.kind = Operand::kName, .negated = take("!"), .name = word()};
      parsed.name = word();
      if (take(":")) parsed.kind = Statement::kLabel;
      if (parsed.kind != Statement::kLabel || take(".branchtargets")) {
        parsed.operands = operands_until(";");
      }
    }
    body.push_back(std::move(parsed));
  }

  std::string_view text_, token_;
  size_t at_ = 0;
  uint32_t line_ = 1;
  int depth_ = 0;
};

}  // namespace

Syntax parse_ptx(std::string_view text) { return Parser(text).module(); }

std::vector<std::string_view> split_opcode(std::string_view opcode) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start <= opcode.size();) {
    const size_t end = std::min(opcode.find('.', start), opcode.size());
    words.push_back(opcode.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

}  // namespace tilewright::simulator
