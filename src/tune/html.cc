#include "tilewright/tune/html.h"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

namespace tilewright::html {
namespace {

constexpr std::string_view kKeywords =
    " __device__ __global__ __shared__ and asm assert break class const continue def elif else "
    "extern "
    "for if in not or return struct template void while with ";

bool is_in_word(char c) { return c == '_' || std::isalnum(static_cast<unsigned char>(c)) != 0; }

/// The length of the first token, and its colour if it has one.
std::pair<size_t, const char*> next_token(std::string_view text) {
  const size_t line = std::min(text.find('\n'), text.size());
  if (text.starts_with("# ")) return {line, "#8a8f98"};
  if (text[0] == '"') {
    size_t end = 1;
    while (end < line && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    return {std::min(end + 1, line), "#2e9e5b"};
  }
  const size_t word = std::ranges::find_if_not(text, is_in_word) - text.begin();
  if (word == 0) return {1, nullptr};
  if (text[0] <= '9') return {word, "#c9752b"};
  const bool is_keyword =
      kKeywords.find(fmt::format(" {} ", text.substr(0, word))) != std::string_view::npos;
  return {word, is_keyword ? "#a35ad9" : text.substr(word).starts_with('(') ? "#3b82d6" : nullptr};
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (std::string_view("&<>\"'$").find(c) == std::string_view::npos) {
      safe += c;
    } else {
      safe += fmt::format("&#{};", int{c});
    }
  }
  return safe;
}

std::string code(std::string_view text) {
  std::string page = R"(<pre style="overflow-x:auto;white-space:pre;line-height:1.35">)";
  while (!text.empty()) {
    const auto [length, colour] = next_token(text);
    const std::string token = escaped(text.substr(0, length));
    page += colour ? fmt::format(R"(<span style="color:{}">{}</span>)", colour, token) : token;
    text.remove_prefix(length);
  }
  return page + "</pre>";
}

}  // namespace tilewright::html
