// Writes expressions, and chooses the names that a printed program uses.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/script/precedence.h"

namespace tilewright::script {

/// A valid name that is as close to `hint` as can be, and hides none that a script needs.
std::string nearest_name(std::string_view hint);

class ExprPrinter {
 public:
  /// Calls to the functions of `module` are written as `Module.name(...)`.
  explicit ExprPrinter(const Module* module = nullptr) : module_(module) {}

  /// Bracketed if it binds less tightly than `context`.
  std::string expr(const Expr& node, Precedence context = Precedence::kNone);
  std::string list(const std::vector<Expr>& exprs);
  std::string tuple(const std::vector<Expr>& exprs);
  /// `buffer[indices]`.
  std::string element(const Buffer& buffer, const std::vector<Expr>& indices);
  std::string region(const BufferRegion& node);
  /// "start", `separator` and "stop", if that reads back as the same range. Else a `T.Range`.
  /// With `omit_zero`, a start of 0 is left out.
  std::string range(const Range& node, std::string_view separator, bool omit_zero);
  std::string attribute(const Attribute& node);
  std::string attributes(const Attributes& entries);

  /// Gives a name that lasts until `forget` is called.
  const std::string& define(const Var& var);
  const std::string& define(const Buffer& buffer);
  /// Lets `var` be written as `text`, such as `A.data`.
  void alias(const Var& var, std::string text);
  bool has_name(const Var& var) const { return names_.contains(var.node()); }
  const std::string& name(const Buffer& buffer);
  size_t defined() const { return scoped_.size(); }
  /// Frees the names that were given since there were `count`.
  void forget(size_t count);
  /// The variables that were mentioned with no definition in sight, and the names they got.
  const std::vector<std::pair<Var, std::string>>& free_vars() const { return free_vars_; }

 private:
  const std::string& give_name(const void* node, std::string_view hint, bool is_scoped);
  void write(const Expr& node, Precedence context, std::string& out);
  void write_binary(const Expr& node, Precedence context, std::string& out);
  std::string call(const Expr& node);
  std::string reduction(const Reduce& node);

  const Module* module_;
  std::unordered_map<const void*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> last_suffix_;
  std::vector<const void*> scoped_;
  std::vector<std::pair<Var, std::string>> free_vars_;
};

}  // namespace tilewright::script
