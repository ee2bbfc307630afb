#include "facts.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include <nlohmann/json.hpp>

#include "tilewright/support/error.h"

namespace tilewright::cli {

void print_text(const std::string& text) {
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
  if (std::fflush(stdout) != 0) fail(ErrorKind::kRuntime, "cannot print: {}", std::strerror(errno));
}

void print_json(const Facts& facts) {
  using Json = nlohmann::ordered_json;
  Json object = Json::object();
  for (const auto& [key, fact] : facts)
    object[key] = std::visit([](const auto& value) { return Json(value); }, fact);
  print_text(object.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void print_row(const std::string& topic, const std::string& text) {
  print_text(fmt::format("{:12}{}", topic, text));
}

}  // namespace tilewright::cli
