// Any text is either refused with an error of the user's kind, or gives a module that prints and
// reads back equal.
#include <cstdio>
#include <cstdlib>

#include "tilewright/ir/equal.h"
#include "tilewright/ir/verify.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"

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
  if (const auto path = first_difference(module, parse_module(text))) {
    std::fprintf(stderr, "%s\n\nreads back different at %s\n", text.c_str(), path->c_str());
    std::abort();
  }
  return 0;
}
