// Assembles a function from its statements and directives, in the order they are written.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "tilewright/script/value.h"

namespace tilewright::script {

bool is_directive(std::string_view name);

/// The buffer that the arguments of `T.Buffer` or `T.decl_buffer` describe, outside any function.
Buffer declare_buffer(const Arguments& arguments);

/// The statement that a directive is part of.
enum class Use : uint8_t { kAlone = 1, kAssigned = 2, kWith = 4, kFor = 8 };

class FunctionBuilder {
 public:
  /// `is_tirx` chooses today's meaning of `T.alloc_buffer`.
  FunctionBuilder(std::string name, Span span, bool is_private, bool is_tirx);

  bool is_tirx() const { return is_tirx_; }
  /// `type` is the parameter's annotation. Returns what its name stands for.
  Value add_parameter(const std::string& name, const Value& type);
  void set_result(DType dtype);
  /// The variable that a string in a shape names, which is made on first mention.
  Var symbol(const std::string& name, DType dtype);
  Var find_symbol(const std::string& name) const;

  /// Carries out a directive. Returns what it defines, under `names`.
  Value run(const Directive& directive, Use use, std::span<const std::string> names,
            const Span& span);
  void emit(Stmt stmt);
  void emit_jump(JumpKind kind, const Value& value);
  void emit_assert(const Value& condition, const Value& message, const Span& span);

  // Each of these encloses what follows, until `close` is called.
  Var open_let(const std::string& name, const Expr& value);
  /// A buffer of one element, for a variable that is assigned again.
  Buffer open_scalar(const std::string& name, DType dtype);
  void open_if(const Expr& condition) { open(If{condition}); }
  /// Follows the closing of an `if`.
  void open_else() { open(Else{}); }
  void open_while(const Expr& condition) { open(While{condition}); }

  size_t depth() const { return open_.size(); }
  /// Closes what was opened since the builder had that depth.
  void close(size_t depth);
  /// Whether a loop, condition or block was opened since then.
  bool branches_since(size_t depth) const;

  PrimFunc finish();

 private:
  struct Else {};
  struct Init {};
  /// A loop over a thread, whose body names it by the variable that `T.env_thread` gave.
  struct Launch {
    For loop;
    Var alias;
  };
  struct OpenBlock {
    Block block;
    bool has_reads = false;
    bool has_writes = false;
  };
  using Header =
      std::variant<For, Launch, If, Else, While, Let, Allocate, Declare, Attr, OpenBlock, Init>;
  struct Open {
    Header header;
    size_t first;   // Its first statement in `stmts_`.
    size_t block;   // The innermost block's place in `open_`.
    bool branches;  // Whether a loop or condition lies between that block and its statements.
  };
  struct Request;
  struct Rule;
  friend bool is_directive(std::string_view name);
  friend Buffer declare_buffer(const Arguments& arguments);
  static const Rule* find_rule(std::string_view name);

  void open(Header header);
  Stmt take_statements(size_t first);
  Stmt finish_block(OpenBlock opened, Stmt body);
  /// The block that a directive describes. With `needs_written`, the implicit root will not do.
  OpenBlock& described_block(const Request& request, bool needs_written);
  /// `shape` and `dtype` are the defaults. A new allocation starts at offset 0, whatever its
  /// factor.
  Buffer buffer_from(const std::string& name, const Parameters& p, std::vector<Expr> shape,
                     DType dtype, bool is_allocated = false);
  std::vector<Expr> extents_from(const Value& value, DType dtype);
  Var open_loop(For loop, const std::string& name, std::optional<DType> dtype = {});
  Expr add_axis(const Request& request, size_t i, IterKind kind, const Range& domain,
                const Expr& binding, std::optional<DType> dtype);

  // One for each family of directives.
  Value loop(const Request& request);
  Value grid(const Request& request);
  Value env_thread(const Request& request);
  Value launch_thread(const Request& request);
  Value block(const Request& request);
  Value init(const Request& request);
  Value axis(const Request& request);
  Value remap(const Request& request);
  Value where(const Request& request);
  Value regions(const Request& request);
  Value block_attr(const Request& request);
  Value func_attr(const Request& request);
  Value match_buffer(const Request& request);
  Value alloc_buffer(const Request& request);
  Value allocate(const Request& request);
  Value decl_buffer(const Request& request);
  Value let(const Request& request);
  Value attr(const Request& request);
  Value evaluate(const Request& request);
  Value jump(const Request& request);
  Value check(const Request& request);
  Value vector_store(const Request& request);

  FunctionFields func_;
  bool is_tirx_;
  bool has_result_ = false;
  bool has_blocks_ = false;
  std::vector<Open> open_;
  std::vector<Stmt> stmts_;
  /// The latest block, with only the regions that were written, in case it proves to be the root.
  std::optional<Block> possible_root_;
  std::unordered_map<std::string, Var> symbols_;
  std::unordered_map<Var, size_t> handles_;  // The parameters that can still be matched.
  std::unordered_map<Var, Range> domains_;
  std::unordered_map<Var, std::string> threads_;
};

}  // namespace tilewright::script
