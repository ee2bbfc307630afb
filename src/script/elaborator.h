// Turns syntax into IR. It works out what is known now, and builds what is left for run time.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tilewright/script/function_builder.h"
#include "tilewright/script/host.h"
#include "tilewright/script/syntax.h"
#include "tilewright/support/function_ref.h"

namespace tilewright::script {

struct Binding {
  std::string_view name;
  Value value;
  int64_t weight = 0;      // How many nodes each mention stands for, beyond itself.
  bool is_scalar = false;  // The value is a buffer of one element, which the name reads and writes.
};

/// The names in sight within one file, function or macro call.
class Environment {
 public:
  Environment(std::shared_ptr<const Environment> outer, std::shared_ptr<Host> host)
      : outer_(std::move(outer)), host_(std::move(host)) {}

  void bind(Binding binding);
  const Binding* find(std::string_view name) const;
  /// Outermost first, so that a later one hides an earlier one.
  std::vector<const Binding*> all() const;
  size_t size() const { return bindings_.size(); }
  /// Forgets the names that were bound since it had that size.
  void shrink(size_t size);
  const std::shared_ptr<Host>& host() const { return host_; }

 private:
  std::shared_ptr<const Environment> outer_;
  std::shared_ptr<Host> host_;
  std::deque<Binding> bindings_;
  std::unordered_map<std::string_view, std::vector<const Binding*>> by_name_;
};

struct Macro {
  std::shared_ptr<const SyntaxTree> tree;
  const Syntax* definition;
  std::weak_ptr<const Environment> outer;
  std::shared_ptr<Host> host;
  bool is_hygienic = true;  // If not, it sees its caller's names.
};

class Elaborator {
 public:
  Elaborator(std::shared_ptr<const SyntaxTree> tree, std::shared_ptr<Host> host);

  /// The functions and modules of a file.
  std::vector<Value> file();
  /// The tree's one definition, as if it had that decorator.
  Value definition(const Value& decorator);

 private:
  struct Options {
    bool is_private = false;
    bool is_tirx = false;
    bool is_checked = true;
    bool is_hygienic = true;
  };
  /// What differs between a function's body and that of each macro that it calls.
  struct Frame {
    std::shared_ptr<const SyntaxTree> tree;
    std::shared_ptr<Environment> names;
    /// Where each name is assigned, and where the innermost suite's last statement starts.
    std::unordered_map<std::string_view, std::vector<uint32_t>> assignments;
    uint32_t suite_end = 0;
    std::optional<size_t> macro_depth;  // The builder's depth when the macro was called.
    std::optional<Value> returned;
  };
  /// Counts one level of recursion, for as long as it lives.
  class Level {
   public:
    Level(Elaborator& elaborator, const Syntax& node, int weight = 1);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { elaborator_.depth_ -= weight_; }

   private:
    Elaborator& elaborator_;
    int weight_;
  };

  Span span(const Syntax& node) const { return frame_.tree->span(node); }
  [[noreturn]] void reject(const Syntax& node, std::string_view message) const;
  void spend(const Syntax& node, int64_t nodes);
  /// Runs `f` in `frame`. An error that has no place gets that of the node in hand.
  Value in_frame(Frame frame, FunctionRef<Value()> f);
  static Frame new_frame(std::shared_ptr<const SyntaxTree> tree,
                         std::shared_ptr<const Environment> outer, std::shared_ptr<Host> host,
                         const Syntax& body);
  FunctionBuilder& builder(const Syntax& node) const;
  Host* host() const { return frame_.names->host().get(); }

  // expressions.cc
  Value evaluate(const Syntax& node);
  Value evaluate(const Syntax* node) { return node ? evaluate(*node) : Value(); }
  Value name(const Syntax& node);
  Value string(const Syntax& node);
  Value attribute(const Syntax& node, const Value& object);
  Value index(const Syntax& node);
  Value call(const Syntax& node);
  Arguments arguments(const Syntax& node);
  Value unary(const Syntax& node);
  Value binary(const Syntax& node);
  Value logical(const Syntax& node);
  Value conditional(const Syntax& node);
  Value collection(const Syntax& node);
  void append_item(const Syntax& node, std::vector<Value>& items);
  std::vector<Value> items_of(const Value& value);
  std::optional<Value> ask_host(const Syntax& node);

  // statements.cc
  void suite(const Syntax& node);
  /// Elaborates `body` after `enter`, and then closes whatever either opened or bound.
  void scoped(const Syntax& body, FunctionRef<void()> enter);
  void statement(const Syntax& node);
  void expression_statement(const Syntax& node);
  void assignment(const Syntax& node);
  void annotated(const Syntax& node);
  void update(const Syntax& node);
  void branch(const Syntax& node);
  void header(const Syntax& node, const Syntax& context, const Syntax* target, Use use);
  void jump(const Syntax& node);
  void assign(const Syntax& target, const Syntax& source, const Value& value, int64_t weight);
  void assign_name(const Syntax& target, const Syntax& source, const Value& value, int64_t weight);
  void define_variable(const Syntax& target, const Expr& value, bool is_mutable);
  bool is_assigned_again(const Syntax& target) const;
  /// Gives names to a value as it is.
  void bind(const Syntax& target, const Value& value, int64_t weight = 0);
  std::vector<Value> unpack(const Syntax& target, const Value& value);
  Value run(const Directive& directive, Use use, const Syntax* target, const Syntax& node);

  // definitions.cc
  /// Gives None for a definition that has none of the language's decorators.
  Value define(const Syntax& node, const Options& inherited);
  Value define(const Syntax& node, const Value& decorator, Options options);
  PrimFunc function(const Syntax& node, const Options& options);
  void declare_symbols(const Syntax& body);
  Value with_extents_read(const Value& type);
  Value read_extent(const std::string& text);
  DType result_type(const Syntax& node);
  Module module(const Syntax& node, const Options& options);
  Value expand(const Macro& macro, const Arguments& arguments, const Syntax& site, int64_t weight);
  void bind_parameters(const Syntax& definition, const Arguments& arguments, int64_t weight);

  Frame frame_;
  FunctionBuilder* builder_ = nullptr;
  const Syntax* at_ = nullptr;  // The node that an error would be about.
  /// The symbols that the function's body has yet to declare.
  std::unordered_map<std::string_view, Var> undeclared_;
  int depth_ = 0;
  int64_t spent_ = 0;
  int64_t budget_;
  bool calls_functions_ = false;
  bool wants_regions_ =
      false;  // If so, a subscript may leave out its last axes to mean all of them.
  std::vector<Value> definitions_;
};

}  // namespace tilewright::script
