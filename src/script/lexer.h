// Python's tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/support/error.h"

namespace tilewright::script {

enum class TokenKind : uint8_t { kName, kNumber, kString, kSymbol, kNewline, kEnd };

struct Token {
  TokenKind kind = TokenKind::kEnd;
  std::string_view text;
  uint32_t offset = 0;
};

/// Reads tokens on demand, so that the text after a definition is never looked at.
class Lexer {
 public:
  /// Starts at `offset`, the start of a line.
  Lexer(std::shared_ptr<const Source> source, uint32_t offset);

  /// A kNewline ends each logical line, the last one too.
  Token next();
  /// The indentation of the latest token's line, or after a kNewline of the next. -1 at the end.
  int indent() const { return indent_; }
  /// How many brackets are open.
  size_t brackets() const { return open_.size(); }

 private:
  char peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }
  [[noreturn]] void reject(size_t offset, std::string_view message) const;
  void skip_comment();
  void skip_blanks();
  void start_line();
  void scan_number();
  void scan_string(size_t start);
  void scan_symbol();

  std::shared_ptr<const Source> source_;
  std::string_view text_;
  size_t at_;
  int indent_ = 0;
  std::vector<uint32_t> open_;  // The offsets of the open brackets.
};

/// Whether `text` can be written as a name: it is an identifier and not a keyword.
bool is_name(std::string_view text);
bool is_keyword(std::string_view text);
bool is_utf8(std::string_view text);
/// The value of a string token.
std::string decode_string(std::string_view token);

}  // namespace tilewright::script
