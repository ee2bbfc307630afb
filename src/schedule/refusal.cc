#include "tilewright/schedule/refusal.h"

#include "tilewright/script/print.h"

namespace tilewright {
namespace {

std::string describe(const Stmt& stmt, Span& span) {
  if (const auto* loop = stmt.as<For>()) {
    if (!span) span = loop->span;
    return fmt::format("loop `{}`", loop->var.name());
  }
  if (const auto* block = stmt.as<Block>()) {
    if (!span) span = block->span;
    return "block `" + block->name + "`";
  }
  return "a statement outside any block";
}

}  // namespace

Error Refusal::error() const {
  std::string text = primitive_.empty() ? "" : std::string(primitive_) + ": ";
  Span span;
  std::string_view rest = reason_;
  for (const Subject& subject : subjects_) {
    const size_t hole = rest.find("{}");
    if (hole == std::string_view::npos) break;
    text += rest.substr(0, hole);
    text += std::visit(Overloaded{[](int64_t value) { return std::to_string(value); },
                                  [](const std::string& value) { return value; },
                                  [](const Expr& value) { return "`" + to_script(value) + "`"; },
                                  [](const Buffer& value) { return "`" + value->name + "`"; },
                                  [&](const Stmt& value) { return describe(value, span); }},
                       subject);
    rest.remove_prefix(hole + 2);
  }
  return {ErrorKind::kSchedule, text.append(rest), span};
}

const char* Refusal::what() const noexcept {
  if (!formatted_) formatted_ = error();
  return formatted_->what();
}

}  // namespace tilewright
