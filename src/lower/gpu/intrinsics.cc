// Instructions whose operands must stay visible as plain accesses until buffers are placed.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/fragments.h"
#include "tilewright/lower/gpu/ptx.h"

namespace tilewright::gpu {
namespace {

/// The key of an `Attr` whose subject is the name and whose value is the text of an instruction.
/// Its body has an `Attr` of `kOperand` for each operand, reads first, round two loops.
constexpr const char* kPending = "pending_instruction";
constexpr const char* kOperand = "pending_operand";

constexpr int64_t kRowAlignment = 16;  // In bytes.

Expr wide(int64_t value) { return constant(kInt64, value); }

Stmt witness(const Pending& operand, size_t position) {
  const Var row("row", kInt64);
  const Var column("column", kInt64);
  const std::vector<Expr> element = operand.at(row, column);
  const Stmt access = operand.is_written
                          ? store(operand.buffer, element, constant(operand.buffer->dtype, 0))
                          : Evaluate{load(operand.buffer, element)};
  return Attr{integer(static_cast<int64_t>(position)), kOperand,
              integer(static_cast<char>(operand.kind)),
              loop(row, wide(operand.rows), loop(column, wide(operand.columns), access))};
}

class Issuer : public passes::ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Stmt mutate(const Stmt& stmt) override {
    const auto* pending = stmt.as<Attr>();
    if (!pending || pending->key != kPending) return ScopedMutator::mutate(stmt);
    name_ = pending->subject.as<StringImm>()->value;
    std::map<int64_t, std::vector<Operand>> by_position;
    for_each<Attr>(pending->body, [&](const Attr& operand) {
      by_position[as_int(operand.subject).value_or(0)] = operands_for(operand);
    });
    std::vector<Operand> operands;
    for (const auto& [position, some] : by_position)
      operands.insert(operands.end(), some.begin(), some.end());
    return instruction(name_, pending->value.as<StringImm>()->value, std::move(operands));
  }

  VarSet held;  // The buffers whose elements are the instructions' registers.

 private:
  std::vector<Operand> operands_for(const Attr& operand) {
    std::vector<const For*> loops;
    for_each<For>(operand.body, [&](const For& each) { loops.push_back(&each); });
    Buffer buffer;
    Expr offset;
    Use use = Use::kRead;
    for_each<Load>(operand.body, [&](const Load& read) {
      if (!buffer) offset = flat_index(buffer = read.buffer, read.indices);
    });
    for_each<Store>(operand.body, [&](const Store& write) {
      offset = flat_index(buffer = write.buffer, write.indices);
      use = Use::kWrite;
    });
    TW_ASSERT(loops.size() == 2 && buffer);
    const Analyzer::Scope scope(analyzer_);
    for (const For* each : loops) analyzer_.bind(*each);
    const Var& row = loops[0]->var;
    const Var& column = loops[1]->var;
    const Expr first = analyzer_.simplify(substitute(offset, {{row, wide(0)}, {column, wide(0)}}));
    const Expr pitch =
        analyzer_.simplify(substitute(offset, {{row, wide(1)}, {column, wide(0)}}) - first);
    if (!analyzer_.proves_equal(offset, first + row * pitch + column))
      reject(buffer, "to be rows of neighbouring elements");
    const int64_t columns = as_int(loops[1]->extent).value_or(1);
    const auto kind = static_cast<Pending::Kind>(as_int(operand.value).value_or(0));
    if (kind == Pending::Kind::kRegisters) {
      if (!is_private(buffer->scope)) reject(buffer, "to stay within one kernel");
      held.insert(buffer->data);
      return {registers(buffer, first, columns, use)};
    }
    const auto is_aligned = [&](const Expr& elements, int64_t bytes) {
      return analyzer_.proves_equal(floormod(elements * buffer->dtype.bytes(), bytes), wide(0));
    };
    if (!is_aligned(first, kRowAlignment) ||
        (kind == Pending::Kind::kTile && !is_aligned(pitch, kRowAlignment))) {
      reject(buffer, "to have rows that start at multiples of 16 bytes");
    }
    if (kind == Pending::Kind::kRow) {
      if (!is_shared(buffer->scope)) reject(buffer, "to be in shared memory");
      return {{Operand::Kind::kShared, pointer(buffer, first, use, columns)}};
    }
    if (is_private(buffer->scope)) reject(buffer, "to be in shared or global memory");
    const int64_t reach = analyzer_.bounds(pitch * (loops[0]->extent - 1) + columns).hi;
    return {pointer(buffer, first, use, reach), cast(kInt32, pitch)};
  }

  [[noreturn]] void reject(const Buffer& buffer, std::string_view need) const {
    fail(ErrorKind::kProgram, "{} needs its tile of `{}` {}", name_, std::string(buffer->name),
         need);
  }

  std::string name_;
};

/// Unrolls the loops that index `held`, since a register cannot be chosen at run time.
Stmt unroll_over(const Stmt& body, const VarSet& held) {
  VarSet indexing;
  const auto note = [&](const Expr& data, const std::vector<Expr>& indices) {
    for (const Expr& index : held.contains(Var::from(data)) ? indices : std::vector<Expr>{}) {
      for (const Var& var : vars_in(index)) indexing.insert(var);
    }
  };
  for_each<Store>(body, [&](const Store& write) { note(write.buffer->data, write.indices); });
  for_each<Load>(body, [&](const Load& read) { note(read.buffer->data, read.indices); });
  for_each<Call>(body, [&](const Call& call) {
    if (call.op == Op::kAccessPtr) note(call.args[1], {call.args[2]});
  });
  return rewrite(body, [&](const Stmt& stmt) {
    const auto* each = stmt.as<For>();
    const bool unrolls = each && each->kind == LoopKind::kSerial && as_int(each->extent) &&
                         indexing.contains(each->var);
    return unrolls ? passes::with_kind(*each, LoopKind::kUnrolled) : stmt;
  });
}

/// Gives the copy's elements to the threads in turn, several neighbours at a time.
Stmt spread(const Block& copy, const std::map<size_t, int64_t, std::greater<>>& threads) {
  std::vector<const For*> loops;
  const Stmt* body = &copy.body;
  int64_t count = 1;
  for (; body->as<For>(); body = &body->as<For>()->body) {
    const For& each = *loops.emplace_back(body->as<For>());
    if (!as_int(each.extent) || !is_int(each.min, 0) || each.step || is_bound(each))
      return copy.body;
    count *= as_int(each.extent).value_or(1);
  }
  if (loops.empty() || count == 0) return copy.body;
  const std::vector<int64_t> bytes = integers_in(copy.annotations, "vector_bytes");
  int64_t lanes =
      bytes.empty() ? 1 : std::max<int64_t>(bytes[0] / copy.writes[0].buffer->dtype.bytes(), 1);
  if (as_int(loops.back()->extent).value_or(1) % lanes != 0) lanes = 1;

  const Var turn("turn");
  const Var lane("lane");
  std::vector<Var> bound;
  Expr number = turn;
  int64_t per_turn = lanes;
  for (const auto& [axis, extent] : threads) {
    number = number * extent + bound.emplace_back("thread");
    per_turn *= extent;
  }
  VarMap values;
  Expr rest = number * lanes + lane;
  for (size_t i = loops.size(); i-- > 0; rest = floordiv(rest, loops[i]->extent))
    values[loops[i]->var] = i == 0 ? rest : floormod(rest, loops[i]->extent);
  Stmt result = loop(lane, integer(lanes), substitute(*body, values), LoopKind::kVectorized);
  if (count % per_turn != 0) result = guarded(lt(number * lanes, count), result);
  for (auto axis = threads.rbegin(); axis != threads.rend(); ++axis, bound.pop_back()) {
    For each =
        *loop(bound.back(), integer(axis->second), result, LoopKind::kThreadBinding).as<For>();
    each.thread = axis_name(axis->first);
    result = std::move(each);
  }
  return loop(turn, integer((count + per_turn - 1) / per_turn), result);
}

Stmt share_in_kernel(const Stmt& kernel, const Gpu& gpu) {
  std::map<size_t, int64_t, std::greater<>> threads;
  bool is_known = true;
  for_each<For>(kernel, [&](const For& each) {
    if (axis_of(each).value_or(0) < kFirstThreadAxis) return;
    is_known &= as_int(each.extent) > 0;
    threads.emplace(axis_of(each).value_or(0), as_int(each.extent).value_or(1));
  });
  for_each<Block>(kernel, [&](const Block& block) {
    if (block.annotations.contains("warp_execution"))
      threads.emplace(kFirstThreadAxis, gpu.warp_size);
  });
  if (!is_known || threads.empty()) return kernel;
  return rewrite(kernel, [&](const Stmt& stmt) -> Stmt {
    const auto* block = stmt.as<Block>();
    if (!block || !block->annotations.contains("auto_copy") || block->writes.size() != 1 ||
        !is_shared(block->writes[0].buffer->scope)) {
      return stmt;
    }
    // What differs from thread to thread is that thread's own work.
    bool is_common = std::ranges::none_of(block->reads, [](const BufferRegion& read) {
      return is_private(read.buffer->scope) || is_shared(read.buffer->scope);
    });
    for_each<For>(kernel, [&](const For& each) {
      const bool varies = is_virtual(each) || axis_of(each).value_or(0) >= kFirstThreadAxis;
      is_common &= !varies || !uses(stmt, each.var);
    });
    Block shared = *block;
    if (is_common) shared.body = spread(*block, threads);
    return shared;
  });
}

}  // namespace

Stmt pending_instruction(const std::string& name, const std::string& text,
                         const std::vector<Pending>& operands) {
  std::vector<Stmt> accesses;
  for (const bool is_written : {false, true}) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].is_written == is_written) accesses.push_back(witness(operands[i], i));
    }
  }
  return Attr{string_constant(name), kPending, string_constant(text), seq(std::move(accesses))};
}

Stmt issue_matrix_instructions(Analyzer& analyzer, const Stmt& body) {
  const auto is_pending = [](const Attr& attr) { return attr.key == kPending; };
  if (!passes::contains<Attr>(body, is_pending)) return body;
  Issuer issuer(analyzer);
  const Stmt issued = issuer.mutate(body);
  return unroll_over(issued, issuer.held);
}

Stmt share_tile_copies(const Stmt& body, const Gpu& gpu) {
  class Finder : public Mutator {
   public:
    explicit Finder(const Gpu& of) : gpu_(of) {}
    using Mutator::mutate;
    Expr mutate(const Expr& expr) override { return expr; }
    Stmt mutate(const Stmt& stmt) override {
      return stmt.as<For>() && is_bound(*stmt.as<For>()) ? share_in_kernel(stmt, gpu_)
                                                         : descend(stmt);
    }

   private:
    const Gpu& gpu_;
  };
  const auto is_copy = [](const Block& block) { return block.annotations.contains("auto_copy"); };
  return passes::contains<Block>(body, is_copy) ? Finder(gpu).mutate(body) : body;
}

}  // namespace tilewright::gpu
