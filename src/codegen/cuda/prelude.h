// The types and small functions that generated CUDA source may use.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

namespace tilewright::cuda {

/// Gathers the definitions that a source needs, each once and after those that it uses.
class Prelude {
 public:
  /// One of the fixed definitions. Returns its name.
  std::string use(std::string_view name);
  /// A function that the caller has written, in which ` @(` marks its name. Returns the name,
  /// which is `wanted` unless another definition has that.
  std::string define(const std::string& wanted, const std::string& definition);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::set<std::string, std::less<>> names_;
  std::map<std::string, std::string> defined_;
};

/// Gives out identifiers that resemble the user's names, and that C++ and CUDA have no use for.
class Names {
 public:
  std::string fresh(std::string_view wanted);
  /// Lets a name be given out again, once its scope has ended.
  void release(const std::string& name) { taken_.erase(name); }

 private:
  std::set<std::string> taken_;
};

bool is_identifier(std::string_view text);
/// A C++ string literal.
std::string quoted(std::string_view text);

}  // namespace tilewright::cuda
