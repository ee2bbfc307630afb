#include "tilewright/support/error.h"

#include <algorithm>

namespace tilewright {
namespace {

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

int count_characters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, starts_character));
}

/// The text from the start of the span's line up to the span.
std::string_view line_prefix(const Span& span) {
  const std::string_view before = std::string_view(span.source->text).substr(0, span.offset);
  return before.substr(before.rfind('\n') + 1);
}

std::string describe(ErrorKind kind, const std::string& message, const Span& span) {
  if (kind == ErrorKind::kInternal) return "internal error (please report it): " + message;
  return span.render(message);
}

}  // namespace

int Span::line() const {
  const std::string_view before = std::string_view(source->text).substr(0, offset);
  return source->first_line + static_cast<int>(std::ranges::count(before, '\n'));
}

int Span::column() const { return count_characters(line_prefix(*this)) + 1; }

std::string Span::render(std::string_view message) const {
  if (!source) return std::string(message);
  const std::string_view prefix = line_prefix(*this);
  std::string_view rest = source->text;
  rest.remove_prefix(std::min<size_t>(offset, rest.size()));
  rest = rest.substr(0, rest.find_first_of("\r\n"));
  std::string underline;
  for (const char byte : prefix) {
    if (starts_character(byte)) underline += byte == '\t' ? '\t' : ' ';
  }
  underline.append(std::max(count_characters(rest.substr(0, length)), 1), '^');
  return fmt::format("{}:{}:{}: {}\n  {}{}\n  {}", source->path, line(), column(), message, prefix,
                     rest, underline);
}

Error::Error(ErrorKind kind, std::string message, Span span)
    : std::runtime_error(describe(kind, message, span)),
      kind_(kind),
      message_(std::move(message)),
      span_(std::move(span)) {}

void throw_error(ErrorKind kind, const Span& span, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args), span);
}

}  // namespace tilewright
