// Any text is either refused with an error of the user's kind, or gives a module that prints and
// reads back equal.
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string_view>

#include "tilewright/ir/equal.h"
#include "tilewright/ir/verify.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"

namespace {

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view line_at(std::string_view text, size_t at) {
  text.remove_prefix(text.substr(0, at).rfind('\n') + 1);
  return text.substr(0, text.find('\n') + 1);
}

/// The first word that ends after `at`.
std::string_view word_at(std::string_view text, size_t at) {
  while (at < text.size() && !is_word(text[at])) ++at;
  size_t end = at;
  while (at > 0 && is_word(text[at - 1])) --at;
  while (end < text.size() && is_word(text[end])) ++end;
  return text.substr(at, end - at);
}

/// A word with its attributes, subscripts and arguments.
std::string_view phrase_at(std::string_view text, size_t at) {
  size_t start = word_at(text, at).data() - text.data();
  while (start > 0 && (is_word(text[start - 1]) || text[start - 1] == '.')) --start;
  size_t end = start;
  for (int depth = 0; end < text.size(); ++end) {
    const char c = text[end];
    if (c == '(' || c == '[') {
      ++depth;
    } else if (depth > 0) {
      depth -= c == ')' || c == ']' ? 1 : 0;
    } else if (!is_word(c) && c != '.') {
      break;
    }
  }
  return text.substr(start, end - start);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tilewright;
  Module module;
  try {
    module = parse_module(std::string(data, data + size));
    verify(module);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return 0;
  }
  const std::string text = to_script(module);
  Module reread;
  try {
    reread = parse_module(text);
  } catch (const Error& error) {
    // The printed form may nest more deeply, as where `~x` becomes a call.
    if (error.message().find("nests deeper than the limit") == std::string::npos) throw;
    return 0;
  }
  if (const auto path = first_difference(module, reread)) {
    std::fprintf(stderr, "%s\n\nreads back different at %s\n", text.c_str(), path->c_str());
    std::abort();
  }
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

// Changing bytes seldom leaves a program. So most mutations copy one phrase or line over another.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  const unsigned choice = random() % 8;
  if (choice < 2 || size == 0) return LLVMFuzzerMutate(data, size, capacity);
  std::string text(data, data + size);
  const auto pick = choice == 2 ? line_at : choice == 3 ? word_at : phrase_at;
  const std::string copied(pick(text, random() % size));
  const std::string_view replaced = pick(text, random() % size);
  text.replace(replaced.data() - text.data(), choice == 2 ? 0 : replaced.size(), copied);
  return text.copy(reinterpret_cast<char*>(data), capacity);
}
