#include "tilewright/ir/equal.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "tilewright/ir/fields.h"
#include "tilewright/support/integer.h"

namespace tilewright {
namespace {

uint64_t float_bits(double value) { return std::isnan(value) ? 1 : std::bit_cast<uint64_t>(value); }

/// Numbers variables and buffers in order of first appearance, which is all that tells them apart
/// once names are set aside.
class Numbering {
 public:
  /// The node's number, and whether this is its first appearance.
  std::pair<size_t, bool> operator()(const void* node) {
    const auto [entry, is_new] = numbers_.emplace(node, numbers_.size());
    return {entry->second, is_new};
  }

 private:
  std::unordered_map<const void*, size_t> numbers_;
};

/// With `kRename`, variables and buffers pair off. Without, they must be the same objects.
template <bool kRename>
class Comparer {
 public:
  template <class T>
  bool same(const T& a, const T& b) {
    if constexpr (Incidental<T>) {
      return true;
    } else if constexpr (std::is_same_v<T, double>) {
      return float_bits(a) == float_bits(b);
    } else if constexpr (Plain<T>) {
      return a == b;
    } else if constexpr (std::is_base_of_v<Expr, T>) {
      return same_expr(a, b);
    } else if constexpr (std::is_same_v<T, Stmt>) {
      return a && b ? same_node(a, b) : a.is(b);
    } else if constexpr (kIsA<T, Shared>) {
      if (!kRename || !a || !b) return a.is(b);
      const auto number = left_(a.get());
      return number == right_(b.get()) && (!number.second || same(*a, *b));
    } else if constexpr (HasFields<T>) {
      return same_fields<T>(a.fields(), b.fields(),
                            std::make_index_sequence<std::tuple_size_v<decltype(a.fields())>>());
    } else if constexpr (kIsA<T, std::vector>) {
      if (a.size() != b.size()) return differ([] { return ".length"; });
      for (size_t i = 0; i < a.size(); ++i) {
        if (!same(a[i], b[i])) return differ([&] { return "[" + std::to_string(i) + "]"; });
      }
      return true;
    } else if constexpr (kIsA<T, std::map>) {
      return std::ranges::equal(a, b, [&](const auto& x, const auto& y) {
        return (x.first == y.first && same(x.second, y.second)) ||
               differ([&] { return "[\"" + x.first + "\"]"; });
      });
    } else {
      return a.index() == b.index() &&
             std::visit([&]<class U>(const U& x) { return same(x, std::get<U>(b)); }, a);
    }
  }

  std::string path() const { return "<root>" + path_; }

 private:
  bool same_expr(const Expr& a, const Expr& b) {
    if (!a || !b) return a.is(b);
    if (!kRename && (a.is(b) || a.node()->hash != b.node()->hash)) return a.is(b);
    if (a.dtype() != b.dtype()) return differ([] { return ".dtype"; });
    if (a.as<Variable>() && b.as<Variable>()) return kRename && left_(a.node()) == right_(b.node());
    return same_node(a, b);
  }

  template <class Tree>
  bool same_node(const Tree& a, const Tree& b) {
    return a.match([&]<class T>(const T& fields) {
      const T* other = b.template as<T>();
      return other && same(fields, *other);
    });
  }

  template <class T, class Tuple, size_t... kPositions>
  bool same_fields(const Tuple& a, const Tuple& b, std::index_sequence<kPositions...> /*all*/) {
    size_t position = 0;
    return ((position = kPositions, same(std::get<kPositions>(a), std::get<kPositions>(b))) &&
            ...) ||
           differ([&] { return "." + field_name(T::kFieldNames, position); });
  }

  /// Adds a step to the front of the path, on the way out of the recursion.
  template <class Step>
  bool differ(const Step& step) {
    if constexpr (kRename) path_.insert(0, step());
    return false;
  }

  Numbering left_;
  Numbering right_;
  std::string path_;
};

class Hasher {
 public:
  template <class T>
  void operator()(const T& value) {
    if constexpr (Incidental<T>) {
      return;
    } else if constexpr (std::is_same_v<T, double>) {
      add(float_bits(value));
    } else if constexpr (std::is_same_v<T, DType>) {
      (*this)(value.code);
      add(value.bits << 16 | value.lanes);
    } else if constexpr (std::is_same_v<T, std::string>) {
      add(value.size());
      for (const char byte : value) add(static_cast<unsigned char>(byte));
    } else if constexpr (Plain<T>) {
      add(static_cast<uint64_t>(value));
    } else if constexpr (std::is_base_of_v<Expr, T> || std::is_same_v<T, Stmt>) {
      add(value ? value.node()->tag + 1 : 0);
      if (!value) return;
      if constexpr (!std::is_same_v<T, Stmt>) {
        (*this)(value.dtype());
        if (value.template as<Variable>()) add(numbering_(value.node()).first);
      }
      value.match([&](const auto& fields) { (*this)(fields); });
    } else if constexpr (kIsA<T, Shared>) {
      if (!value) return add(0);
      const auto [number, is_new] = numbering_(value.get());
      add(number + 1);
      if (is_new) (*this)(*value);
    } else {
      if constexpr (kIsA<T, std::vector>) add(value.size());
      if constexpr (kIsA<T, std::variant>) add(value.index());
      if constexpr (kIsA<T, std::map>) {
        add(value.size());
        for (const auto& entry : value) (*this)(entry.first);
      }
      for_each_part(value, *this);
    }
  }

  uint64_t hash() const { return hash_; }

 private:
  void add(uint64_t value) { hash_ = hash_combine(hash_, value); }

  Numbering numbering_;
  uint64_t hash_ = 0;
};

template <class T>
std::optional<std::string> compare(const T& a, const T& b) {
  Comparer<true> comparer;
  if (comparer.same(a, b)) return std::nullopt;
  return comparer.path();
}

template <class T>
uint64_t hash_of(const T& value) {
  Hasher hasher;
  hasher(value);
  return hasher.hash();
}

}  // namespace

bool identical(const Expr& a, const Expr& b) {
  if (a.is(b)) return true;
  return a && b && a.node()->hash == b.node()->hash && Comparer<false>().same(a, b);
}

bool identical(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return identical(x, y); });
}

std::optional<std::string> first_difference(const Expr& a, const Expr& b) { return compare(a, b); }
std::optional<std::string> first_difference(const Stmt& a, const Stmt& b) { return compare(a, b); }
std::optional<std::string> first_difference(const Buffer& a, const Buffer& b) {
  return compare(a, b);
}
std::optional<std::string> first_difference(const Attribute& a, const Attribute& b) {
  return compare(a, b);
}
std::optional<std::string> first_difference(const PrimFunc& a, const PrimFunc& b) {
  return compare(a, b);
}

std::optional<std::string> first_difference(const Module& a, const Module& b) {
  if (const auto path = compare(a.attributes, b.attributes)) return *path + " of the attributes";
  if (a.functions.size() != b.functions.size()) return "<root>.functions.length";
  // Functions share nothing, even if they were made from the same nodes.
  for (const auto& [name, func] : a.functions) {
    const auto other = b.functions.find(name);
    if (other == b.functions.end()) return "the name of function " + name;
    if (const auto path = compare(func, other->second)) return *path + " of function " + name;
  }
  return std::nullopt;
}

uint64_t structural_hash(const Expr& expr) { return hash_of(expr); }
uint64_t structural_hash(const Stmt& stmt) { return hash_of(stmt); }
uint64_t structural_hash(const PrimFunc& func) { return hash_of(func); }

uint64_t structural_hash(const Module& module) {
  uint64_t hash = hash_of(module.attributes);
  for (const auto& [name, func] : module.functions) {
    hash = hash_combine(hash_combine(hash, hash_of(name)), hash_of(func));
  }
  return hash;
}

}  // namespace tilewright
