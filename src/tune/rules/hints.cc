#include "tilewright/tune/rules/hints.h"

#include "tilewright/ir/build.h"

namespace tilewright::rules {
namespace {

constexpr const char* kAlgebraic = "tilewright.algebraic";
constexpr const char* kTypicalSizes = "tilewright.typical_sizes";

PrimFunc with_attribute(const PrimFunc& func, const char* key, std::optional<Attribute> value) {
  FunctionFields fields = *func;
  fields.attributes.erase(key);
  if (value) fields.attributes.emplace(key, *std::move(value));
  return PrimFunc(std::move(fields));
}

std::optional<int64_t> integer_in(const Attribute& attribute) {
  const Expr* value = std::get_if<Expr>(&attribute.value);
  return value ? as_int(*value) : std::nullopt;
}

}  // namespace

bool allows_algebra(const PrimFunc& func) {
  const auto found = func->attributes.find(kAlgebraic);
  return found != func->attributes.end() && integer_in(found->second).value_or(0) != 0;
}

PrimFunc with_algebra(const PrimFunc& func, bool is_allowed) {
  return with_attribute(func, kAlgebraic,
                        is_allowed ? std::optional(Attribute{boolean(true)}) : std::nullopt);
}

VarMap typical_sizes(const PrimFunc& func) {
  const auto found = func->attributes.find(kTypicalSizes);
  if (found == func->attributes.end()) return {};
  const std::vector<Var> symbols = symbols_of(func);
  const auto* list = std::get_if<std::vector<Attribute>>(&found->second.value);
  VarMap sizes;
  for (size_t i = 0; list && list->size() == symbols.size() && i < symbols.size(); ++i) {
    if (const int64_t size = integer_in((*list)[i]).value_or(-1); size >= 0)
      sizes[symbols[i]] = integer(size);
  }
  if (sizes.size() != symbols.size()) {
    fail_at(func->span, ErrorKind::kProgram, "`{}` must list a size for each of the {} symbols",
            kTypicalSizes, symbols.size());
  }
  return sizes;
}

PrimFunc with_typical_sizes(const PrimFunc& func, const std::vector<int64_t>& sizes) {
  std::vector<Attribute> list;
  list.reserve(sizes.size());
  for (const int64_t size : sizes) list.push_back({integer(size)});
  return with_attribute(func, kTypicalSizes,
                        list.empty() ? std::nullopt : std::optional(Attribute{list}));
}

}  // namespace tilewright::rules
