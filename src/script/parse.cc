#include "tilewright/script/parse.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "tilewright/script/elaborator.h"
#include "tilewright/script/limits.h"

namespace tilewright {
namespace script {

Value parse_definition(std::shared_ptr<const Source> source, int line, const Value& decorator,
                       std::shared_ptr<Host> host) {
  auto tree = std::make_shared<const SyntaxTree>(std::move(source), line);
  return Elaborator(std::move(tree), std::move(host)).definition(decorator);
}

std::vector<Value> parse_definitions(std::shared_ptr<const Source> source,
                                     std::shared_ptr<Host> host) {
  const std::string path = source->path;
  std::vector<Value> definitions =
      Elaborator(std::make_shared<const SyntaxTree>(std::move(source)), std::move(host)).file();
  if (definitions.empty()) {
    fail(ErrorKind::kScript, "{}: there is no @T.prim_func or @I.ir_module in it", path);
  }
  return definitions;
}

Module module_of(const std::vector<Value>& definitions, std::string_view path) {
  Module loose;
  const Module* found = nullptr;
  for (const Value& definition : definitions) {
    if (const auto* func = definition.as<PrimFunc>()) {
      loose.functions[(*func)->name] = *func;
    } else if (std::exchange(found, definition.as<Shared<Module>>()->get())) {
      fail(ErrorKind::kScript, "{}: there is more than one @I.ir_module in it", path);
    }
  }
  return found ? *found : loose;
}

}  // namespace script

namespace {

/// Stops one chunk past the limit on size, which the lexer then reports.
std::string read_text(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  constexpr size_t kChunk = 1 << 16;
  std::string text;
  for (size_t count = kChunk; file && count == kChunk && text.size() <= script::kMaxSourceBytes;) {
    const size_t size = text.size();
    text.resize(size + kChunk);
    count = std::fread(&text[size], 1, kChunk, file.get());
    text.resize(size + count);
  }
  if (!file || std::ferror(file.get()) != 0) {
    fail(ErrorKind::kArgument, "cannot read {}: {}", path, std::generic_category().message(errno));
  }
  return text;
}

}  // namespace

Module parse_module(std::string text, std::string path) {
  const auto source = std::make_shared<const Source>(Source{std::move(path), std::move(text)});
  return script::module_of(script::parse_definitions(source, nullptr), source->path);
}

PrimFunc parse_function(std::string text, std::string path) {
  const Module module = parse_module(std::move(text), path);
  if (module.functions.size() == 1) return module.functions.begin()->second;
  const auto main = module.functions.find("main");
  if (main == module.functions.end()) {
    fail(ErrorKind::kScript, "{}: it has {} functions, and none is named `main`", path,
         module.functions.size());
  }
  return main->second;
}

Module parse_module_file(const std::string& path) { return parse_module(read_text(path), path); }

PrimFunc parse_function_file(const std::string& path) {
  return parse_function(read_text(path), path);
}

}  // namespace tilewright
