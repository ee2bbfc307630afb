#include "tilewright/script/lexer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "tilewright/script/limits.h"

namespace tilewright::script {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr int kTabStop = 8;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
constexpr bool is_line_end(char c) { return c == '\n' || c == '\r'; }
constexpr bool is_quote(char c) { return c == '"' || c == '\''; }
constexpr bool starts_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || !is_ascii(c);
}
constexpr bool continues_name(char c) { return starts_name(c) || is_digit(c); }

/// Removes the first character of `text` and returns it, or -1 if it is not UTF-8.
int32_t take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<size_t>(std::max(std::countl_one(lead), 1));
  if ((lead & 0xc0) == 0x80 || length > std::min<size_t>(text.size(), 4)) return -1;
  int32_t code = length == 1 ? lead : lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return -1;
    code = code << 6 | (byte & 0x3f);
  }
  text.remove_prefix(length);
  constexpr std::array<int32_t, 4> kLeast{0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code < kLeast.at(length - 1) || code > 0x10ffff || is_surrogate ? -1 : code;
}

void append_character(std::string& text, uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(tail == 0 ? code : (0xff80U >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

/// Whether `text` is UTF-8 without the spaces, dashes and quotes that word processors put in.
bool has_only_letters(std::string_view text) {
  while (!text.empty()) {
    const int32_t code = take_character(text);
    const bool is_punctuation = (code >= 0x80 && code <= 0xa9) || code == 0xd7 ||
                                (code >= 0x2000 && code <= 0x206f) || code == 0x2212 ||
                                code == 0x3000 || code == 0xfeff;
    if (code < 0 || is_punctuation) return false;
  }
  return true;
}

/// Decodes the escape that follows a backslash, and removes it from `rest`.
void decode_escape(std::string_view& rest, std::string& value) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  const char c = rest[0];
  if (is_line_end(c)) {
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  } else if (const size_t at = kLetters.find(c); at != std::string_view::npos) {
    value += kMeanings[at];
    rest.remove_prefix(1);
  } else if (const bool octal = c >= '0' && c <= '7'; octal || c == 'x' || c == 'u' || c == 'U') {
    const size_t width = octal ? 3 : c == 'x' ? 2 : c == 'u' ? 4 : 8;
    const std::string_view digits = rest.substr(octal ? 0 : 1, width);
    uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
    if ((!octal && end != digits.data() + width) || code > 0x10ffff) {
      fail(ErrorKind::kScript, "the string has a malformed \\{} escape", c);
    }
    append_character(value, code);
    rest.remove_prefix(end - rest.data());
  } else {
    value += '\\';
  }
}

}  // namespace

Lexer::Lexer(std::shared_ptr<const Source> source, uint32_t offset)
    : source_(std::move(source)), text_(source_->text), at_(offset) {
  if (text_.size() > kMaxSourceBytes) {
    fail(ErrorKind::kScript, "{}: the text is larger than the limit of {} MiB", source_->path,
         kMaxSourceBytes >> 20);
  }
  if (text_.substr(at_).starts_with(kByteOrderMark)) at_ += kByteOrderMark.size();
  start_line();
}

void Lexer::reject(size_t offset, std::string_view message) const {
  fail_at({source_, static_cast<uint32_t>(offset), 1}, ErrorKind::kScript, "{}", message);
}

void Lexer::skip_comment() {
  while (at_ < text_.size() && !is_line_end(text_[at_])) ++at_;
}

void Lexer::start_line() {
  for (indent_ = 0; at_ < text_.size(); ++at_) {
    if (text_[at_] == '#') skip_comment();
    const char c = peek();
    if (c == ' ') {
      ++indent_;
    } else if (c == '\t') {
      indent_ += kTabStop - indent_ % kTabStop;
    } else if (is_line_end(c) || c == '\f') {
      indent_ = 0;
    } else {
      break;
    }
  }
  if (at_ == text_.size()) indent_ = -1;
}

void Lexer::skip_blanks() {
  for (;;) {
    const char c = peek();
    if (c == ' ' || c == '\t' || c == '\f' || (is_line_end(c) && !open_.empty())) {
      ++at_;
    } else if (c == '#') {
      skip_comment();
    } else if (c == '\\' && is_line_end(peek(1))) {
      at_ += peek(1) == '\r' && peek(2) == '\n' ? 3 : 2;
    } else {
      return;
    }
  }
}

void Lexer::scan_number() {
  const bool is_hex = (peek(1) | 0x20) == 'x';
  for (char last = '\0';; ++at_) {
    const char c = peek();
    const bool is_exponent_sign = (c == '+' || c == '-') && (last | 0x20) == 'e' && !is_hex;
    if (!continues_name(c) && c != '.' && !is_exponent_sign) return;
    last = c;
  }
}

void Lexer::scan_string(size_t start) {
  const bool is_long = peek(1) == peek() && peek(2) == peek();
  const std::string_view quotes = text_.substr(at_, is_long ? 3 : 1);
  for (at_ += quotes.size(); !text_.substr(at_).starts_with(quotes); ++at_) {
    if (peek() == '\\') {
      at_ += peek(1) == '\r' && peek(2) == '\n' ? 2 : 1;
    } else if (is_line_end(peek()) && !is_long) {
      at_ = text_.size();
    }
    if (at_ >= text_.size()) reject(start, "this string is never closed");
  }
  at_ += quotes.size();
}

void Lexer::scan_symbol() {
  const char c = peek();
  if (c == '(' || c == '[' || c == '{') {
    open_.push_back(static_cast<uint32_t>(at_++));
  } else if (c == ')' || c == ']' || c == '}') {
    const char opener = c == ')' ? '(' : c == ']' ? '[' : '{';
    if (open_.empty() || text_[open_.back()] != opener) reject(at_, "this bracket has no partner");
    open_.pop_back();
    ++at_;
  } else if (c == ',' || c == '.' || c == ':' || c == ';' || c == '~') {
    ++at_;
  } else if (c == '-' && peek(1) == '>') {
    at_ += 2;
  } else if (std::string_view("+-*/%<>=!&|^@").find(c) != std::string_view::npos) {
    const bool doubles = c == '*' || c == '/' || c == '<' || c == '>';
    at_ += doubles && peek(1) == c ? 2 : 1;
    if (peek() == '=') ++at_;
  } else {
    reject(at_,
           c == '\0' ? "this is not UTF-8 text" : "this character is not part of the language");
  }
}

Token Lexer::next() {
  if (indent_ < 0) return {TokenKind::kEnd, {}, static_cast<uint32_t>(text_.size())};
  skip_blanks();
  const size_t start = at_;
  const char c = peek();
  TokenKind kind = TokenKind::kSymbol;
  if (at_ == text_.size() || is_line_end(c)) {
    if (!open_.empty()) reject(open_.back(), "this bracket is never closed");
    start_line();
    return {TokenKind::kNewline, {}, static_cast<uint32_t>(start)};
  }
  if (starts_name(c) || is_quote(c)) {
    bool plain = true;
    for (; continues_name(peek()); ++at_) plain = plain && is_ascii(peek());
    const std::string_view word = text_.substr(start, at_ - start);
    kind = TokenKind::kName;
    if (is_quote(peek()) && word.size() <= 2 && word.find_first_not_of("rRbBuUfF") == word.npos) {
      kind = TokenKind::kString;
      scan_string(start);
    } else if (!plain && !has_only_letters(word)) {
      reject(start, is_utf8(word) ? "this holds a typographic space, dash or quote"
                                  : "this is not UTF-8 text");
    }
  } else if (is_digit(c) || (c == '.' && is_digit(peek(1)))) {
    kind = TokenKind::kNumber;
    scan_number();
  } else {
    scan_symbol();
  }
  return {kind, text_.substr(start, at_ - start), static_cast<uint32_t>(start)};
}

bool is_keyword(std::string_view text) {
  static constexpr std::array<std::string_view, 35> kKeywords{
      "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
      "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
      "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
      "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};
  return text.size() > 1 && std::ranges::binary_search(kKeywords, text);
}

bool is_name(std::string_view text) {
  return !text.empty() && starts_name(text[0]) && std::ranges::all_of(text, continues_name) &&
         has_only_letters(text) && !is_keyword(text);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (take_character(text) < 0) return false;
  }
  return true;
}

std::string decode_string(std::string_view token) {
  const size_t opening = token.find_first_of("'\"");
  const bool is_raw = token.substr(0, opening).find_first_of("rR") != std::string_view::npos;
  token.remove_prefix(opening);
  const size_t quotes = token.size() >= 6 && token[1] == token[0] ? 3 : 1;
  std::string_view rest = token.substr(quotes, token.size() - 2 * quotes);
  std::string value;
  while (!rest.empty()) {
    const char c = rest[0];
    rest.remove_prefix(1);
    if (c == '\\' && !is_raw) {
      decode_escape(rest, value);
    } else if (c != '\r' || !rest.starts_with('\n')) {
      value += c;
    }
  }
  if (!is_utf8(value)) fail(ErrorKind::kScript, "this string is not UTF-8 text");
  return value;
}

}  // namespace tilewright::script
