// Generic access to the field lists. Only the files that derive behaviour from them include this.
#pragma once

#include <type_traits>

#include "tilewright/ir/ir.h"

namespace tilewright {

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <template <class...> class Template, class... Args>
inline constexpr bool kIsA<Template<Args...>, Template> = true;

/// Fields that say nothing about what a program computes.
template <class T>
concept Incidental = std::is_same_v<T, Name> || std::is_same_v<T, Span> || std::is_same_v<T, Id> ||
                     std::is_same_v<T, Opaque>;

/// Fields that hold no nodes.
template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, std::string> ||
                std::is_same_v<T, DType> || Incidental<T>;

/// One name out of a struct's `kFieldNames`.
inline std::string field_name(std::string_view names, size_t position) {
  for (; position > 0; --position) names.remove_prefix(names.find(',') + 2);
  return std::string(names.substr(0, names.find(',')));
}

/// Calls `f` on each part of a struct, a container or a variant.
template <class T, class F>
void for_each_part(T& value, F&& f) {
  using Bare = std::remove_const_t<T>;
  if constexpr (HasFields<Bare>) {
    std::apply([&](auto&... field) { (f(field), ...); }, value.fields());
  } else if constexpr (kIsA<Bare, std::vector>) {
    for (auto& item : value) f(item);
  } else if constexpr (kIsA<Bare, std::map>) {
    for (auto& [key, item] : value) f(item);
  } else {
    std::visit(f, value);
  }
}

}  // namespace tilewright
