// The nesting of statements. `directives.cc` has what each directive means.
#include "tilewright/script/function_builder.h"

#include <algorithm>

#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/limits.h"

namespace tilewright::script {

FunctionBuilder::FunctionBuilder(std::string name, Span span, bool is_private, bool is_tirx)
    : func_{.name = name, .span = span}, is_tirx_(is_tirx) {
  if (!is_private) func_.attributes["global_symbol"] = {string_constant(std::move(name))};
  open_.push_back({OpenBlock{{.name = "root", .span = std::move(span)}}, 0, 0, false});
}

void FunctionBuilder::set_result(DType dtype) {
  func_.result = dtype;
  has_result_ = true;
}

Var FunctionBuilder::symbol(const std::string& name, DType dtype) {
  Var& var = symbols_[name];
  if (!var) var = Var(name, dtype);
  return var;
}

Var FunctionBuilder::find_symbol(const std::string& name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? Var() : found->second;
}

void FunctionBuilder::emit(Stmt stmt) { stmts_.push_back(std::move(stmt)); }

void FunctionBuilder::emit_jump(JumpKind kind, const Value& value) {
  if (value.is_none()) return emit(Jump{kind});
  const Expr result = to_expr(value, func_.result);
  if (!has_result_) set_result(result.dtype());
  if (func_.result.is_void() && !result.dtype().is_void()) {
    fail(ErrorKind::kProgram, "`{}` is declared to return nothing", func_.name.c_str());
  }
  emit(Jump{kind, cast(func_.result, result)});
}

void FunctionBuilder::emit_assert(const Value& condition, const Value& message, const Span& span) {
  // Today's scripts may write (the error's class, [the parts of its message]).
  const std::vector<Value> items = to_items(message);
  std::string text;
  for (const Value& part : items.empty() ? items : to_items(items.back())) text += to_string(part);
  emit(Assert{to_condition(condition), std::move(text), span});
}

Var FunctionBuilder::open_let(const std::string& name, const Expr& value) {
  if (value.dtype().is_void()) fail(ErrorKind::kProgram, "this gives no value to call `{}`", name);
  Var var(name, value.dtype());
  open(Let{var, value});
  return var;
}

Buffer FunctionBuilder::open_scalar(const std::string& name, DType dtype) {
  Buffer buffer = make_buffer(name, dtype, {integer(1)}, "local");
  open(Allocate{buffer});
  return buffer;
}

void FunctionBuilder::open(Header header) {
  if (std::ssize(open_) > kMaxStmtDepth) {
    fail(ErrorKind::kScript, "more than {} loops, blocks, conditions and bindings enclose this",
         kMaxStmtDepth);
  }
  const bool is_block = std::holds_alternative<OpenBlock>(header);
  const bool branches =
      std::visit(Overloaded{[](const OpenBlock&) { return false; }, [](const For&) { return true; },
                            [](const If&) { return true; }, [](const Else&) { return true; },
                            [](const While&) { return true; }, [](const Init&) { return true; },
                            [&](const auto&) { return open_.back().branches; }},
                 header);
  open_.push_back(
      {std::move(header), stmts_.size(), is_block ? depth() : open_.back().block, branches});
}

bool FunctionBuilder::branches_since(size_t depth) const {
  return std::any_of(open_.begin() + static_cast<ptrdiff_t>(depth), open_.end(), [](const Open& o) {
    return !std::holds_alternative<Let>(o.header) && !std::holds_alternative<Allocate>(o.header) &&
           !std::holds_alternative<Declare>(o.header);
  });
}

Stmt FunctionBuilder::take_statements(size_t first) {
  const auto start = stmts_.begin() + static_cast<ptrdiff_t>(first);
  Stmt body = seq({std::make_move_iterator(start), std::make_move_iterator(stmts_.end())});
  stmts_.resize(first);
  return body;
}

Stmt FunctionBuilder::finish_block(OpenBlock opened, Stmt body) {
  Block& block = opened.block;
  block.body = std::move(body);
  has_blocks_ = true;
  if (depth() == 1 && block.iters.empty()) possible_root_ = block;
  if (!opened.has_reads || !opened.has_writes) {
    arith::BlockRegions inferred = arith::infer_regions(block);
    if (!opened.has_reads) block.reads = std::move(inferred.reads);
    if (!opened.has_writes) block.writes = std::move(inferred.writes);
  }
  return std::move(block);
}

void FunctionBuilder::close(size_t depth) {
  while (open_.size() > depth) {
    Stmt body = take_statements(open_.back().first);
    Header header = std::move(open_.back().header);
    open_.pop_back();
    std::visit(
        Overloaded{
            [&](OpenBlock& opened) { emit(finish_block(std::move(opened), body)); },
            [&](Init&) { std::get<OpenBlock>(open_[open_.back().block].header).block.init = body; },
            [&](If& branch) { emit(If{branch.condition, body}); },
            [&](Else&) {
              const If& branch = *stmts_.back().as<If>();
              stmts_.back() = If{branch.condition, branch.then_case, body};
            },
            [&](Launch& launch) {
              launch.loop.body =
                  launch.alias ? substitute(body, {{launch.alias, launch.loop.var}}) : body;
              emit(std::move(launch.loop));
            },
            [&](auto& node) {
              node.body = std::move(body);
              emit(std::move(node));
            }},
        header);
  }
}

PrimFunc FunctionBuilder::finish() {
  close(1);
  Block& root = std::get<OpenBlock>(open_[0].header).block;
  func_.body = take_statements(0);
  const bool is_described = !root.allocations.empty() || !root.matches.empty() ||
                            !root.annotations.empty() || !root.reads.empty() ||
                            !root.writes.empty();
  const Block* written = func_.body.as<Block>();
  if (!is_described && written && possible_root_ && written->id == possible_root_->id) {
    func_.body = std::move(*possible_root_);
  } else if (is_described || has_blocks_) {
    root.body = std::move(func_.body);
    func_.body = std::move(root);
  }
  return PrimFunc(std::move(func_));
}

}  // namespace tilewright::script
