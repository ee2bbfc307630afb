// Shared ownership of immutable nodes, and the macro through which a node lists its fields.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

/// Lists a struct's fields, in order. Traversal, rebuilding, hashing and equality follow from the
/// list, and a field that is left out of it fails to compile.
#define TW_FIELDS(...)                                          \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
  auto fields() {                                               \
    auto& [__VA_ARGS__] = *this;                                \
    return std::tie(__VA_ARGS__);                               \
  }                                                             \
  auto fields() const { return std::tie(__VA_ARGS__); }

namespace tilewright {

template <class T>
concept HasFields = requires { T::kFieldNames; };

/// A name that is only for people: equality and hashing pass over it.
struct Name : std::string {
  using std::string::string;
  Name(std::string text) : std::string(std::move(text)) {}
};

/// What makes two nodes the same variable, buffer or block. Later ones compare greater.
enum class Id : uint64_t {};
Id fresh_id();

/// A counted pointer to an immutable `Node`, which has a `references` member and a `destroy`.
template <class Node>
class Handle {
 public:
  Handle() = default;
  Handle(const Handle& other) noexcept : node_(other.node_) {
    if (node_ && count() != kImmortal) node_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Handle(Handle&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~Handle() {
    // Atomic updates are the dearest part of a handle, and a sole owner needs none.
    const uint32_t owners = node_ ? count() : kImmortal;
    if (owners == 1 ||
        (owners != kImmortal && node_->references.fetch_sub(1, std::memory_order_acq_rel) == 1))
      node_->destroy();
  }

  explicit operator bool() const { return node_ != nullptr; }
  /// Whether both point to the same node.
  bool is(const Handle& other) const { return node_ == other.node_; }
  const Node* node() const { return node_; }
  /// Keeps a node that has no other owner yet for ever, so that sharing it costs nothing.
  void make_immortal() const { node_->references = kImmortal; }

 protected:
  explicit Handle(const Node* adopted) : node_(adopted) {}

 private:
  static constexpr uint32_t kImmortal = 0;
  uint32_t count() const { return node_->references.load(std::memory_order_acquire); }

  const Node* node_ = nullptr;
};

/// A node: a header, then the fields.
template <class Header, class Fields>
struct Box : Header {
  explicit Box(Fields&& moved) : fields(std::move(moved)) {}
  Fields fields;
};

/// The node types of one family. A type's position is its tag.
template <class... Types>
struct TypeList {
  template <class T>
  static constexpr bool kHas = (std::is_same_v<T, Types> || ...);

  template <class T>
    requires kHas<T>
  static constexpr uint8_t kTag = [] {
    uint8_t tag = 0;
    (void)((std::is_same_v<T, Types> || (++tag, false)) || ...);
    return tag;
  }();

  /// Calls `f` with the fields of `node`, as their own type.
  template <class Header, class F>
  static decltype(auto) dispatch(const Header& node, F&& f) {
    using First = std::tuple_element_t<0, std::tuple<Types...>>;
    using Result = std::invoke_result_t<F&, const First&>;
    static constexpr Result (*kCases[])(const Header&,
                                        F&) = {[](const Header& header, F& g) -> Result {
      return g(static_cast<const Box<Header, Types>&>(header).fields);
    }...};
    return kCases[node.tag](node, f);
  }
};

/// Joins lambdas into one overload set, for `match`.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace tilewright
