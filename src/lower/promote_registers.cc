#include <algorithm>
#include <map>
#include <numeric>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/lower.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// More than any processor has. The register allocator spills what does not fit.
constexpr size_t kMaxRegisters = 64;

/// A run of adjacent elements that is always accessed as a whole.
struct Piece {
  Expr index;
  Expr mask;
  bool has_one_mask = true;
  bool is_written = false;
  bool is_read = false;
  bool is_surely_used = false;
  Buffer home;  // Its register.

  /// How many elements it spans. A mask that keeps only the first lanes shortens it.
  int64_t length() const {
    const int64_t lanes = index.dtype().lanes;
    const Binary* test = has_one_mask && mask ? as_binary(mask, BinaryOp::kLt) : nullptr;
    const Ramp* lane = test ? test->a.as<Ramp>() : nullptr;
    const Broadcast* limit = test ? test->b.as<Broadcast>() : nullptr;
    if (!lane || !limit || !is_int(lane->base, 0) || !is_int(lane->stride, 1)) return lanes;
    return std::min(as_int(limit->value).value_or(lanes), lanes);
  }
};

/// How one piece of storage is used under a statement.
struct Usage {
  Buffer buffer;
  bool is_regular = true;  // Its pieces do not overlap, and do not move within the statement.
  Expr origin;             // What the pieces' offsets count from.
  std::map<int64_t, Piece> pieces;
  /// The loads with no mask. Each may read a whole piece, or some of its lanes.
  struct Read {
    Expr index;
    bool is_sure;
  };
  std::vector<Read> reads;

  /// The piece in which the element at `offset` would be.
  auto piece_round(int64_t offset) const {
    const auto after = pieces.upper_bound(offset);
    return after == pieces.begin() ? pieces.end() : std::prev(after);
  }
};

std::pair<Expr, int64_t> origin_and_offset(const Expr& index) {
  return split_offset(index.as<Ramp>() ? index.as<Ramp>()->base : index);
}

class Surveyor : public Visitor {
 public:
  Surveyor(Analyzer& analyzer, const Stmt& root) : analyzer_(analyzer), root_(root) {}

  /// The storage that could live in registers throughout the statement.
  std::vector<Usage> candidates() {
    visit(root_);
    if (has_parallel_loop_) return {};
    for (Usage& usage : usages_) place_reads(usage);
    std::erase_if(usages_, [&](const Usage& usage) {
      return !usage.is_regular || excluded_.contains(usage.buffer->data) ||
             usage.pieces.size() > kMaxRegisters ||
             std::ranges::adjacent_find(usage.pieces, [](const auto& a, const auto& b) {
               return a.first + a.second.length() > b.first;
             }) != usage.pieces.end();
    });
    return std::move(usages_);
  }

  using Visitor::visit;

  void visit(const Expr& expr) override {
    if (!expr.reads_memory()) return;
    if (const auto* read = expr.as<Load>())
      see(read->buffer, read->indices, read->predicate, false);
    if (const auto* let = expr.as<LetExpr>()) excluded_.insert(let->var);
    const auto* logical = expr.as<Binary>();
    maybe(as_call(expr, Op::kIfThenElse) || (logical && is_logical(logical->op)), expr);
  }

  void visit(const Stmt& stmt) override {
    const auto* loop = stmt.as<For>();
    if (loop) excluded_.insert(loop->var);
    if (const auto* let = stmt.as<Let>()) excluded_.insert(let->var);
    if (const auto* allocate = stmt.as<Allocate>()) excluded_.insert(allocate->buffer->data);
    if (const auto* write = stmt.as<Store>())
      see(write->buffer, write->indices, write->predicate, true);
    has_parallel_loop_ |= loop && loop->kind == LoopKind::kParallel;
    const bool may_be_empty = loop && !stmt.is(root_) && analyzer_.bounds(loop->extent).lo < 1;
    maybe(may_be_empty || stmt.as<If>() || stmt.as<While>(), stmt);
  }

 private:
  template <class Node>
  void maybe(bool is_conditional, const Node& node) {
    conditions_ += is_conditional ? 1 : 0;
    descend(node);
    conditions_ -= is_conditional ? 1 : 0;
  }

  void see(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& mask,
           bool is_write) {
    if (indices.empty()) return;
    const Expr& index = indices[0];
    const Expr origin = origin_and_offset(index).first;
    auto usage =
        std::ranges::find(usages_, buffer->data, [](const Usage& u) { return u.buffer->data; });
    if (usage == usages_.end()) usage = usages_.insert(usage, {.buffer = buffer, .origin = origin});
    if (!usage->is_regular) return;
    const auto is_fixed = [&](const Expr& expr) {
      return !expr || (!expr.reads_memory() && !uses_any(expr, excluded_));
    };
    const bool is_dense =
        !index.dtype().is_vector() || (index.as<Ramp>() && is_int(index.as<Ramp>()->stride, 1));
    usage->is_regular =
        buffer == usage->buffer && is_dense && is_fixed(index) && identical(origin, usage->origin);
    if (!is_write && !mask) {
      usage->reads.push_back({index, conditions_ == 0});
      return;
    }
    Piece& piece = use_piece(*usage, index, mask, conditions_ == 0);
    piece.has_one_mask = piece.has_one_mask && is_fixed(mask);
    (is_write ? piece.is_written : piece.is_read) = true;
  }

  static Piece& use_piece(Usage& usage, const Expr& index, const Expr& mask, bool is_sure) {
    Piece& piece =
        usage.pieces.try_emplace(origin_and_offset(index).second, Piece{index, mask}).first->second;
    usage.is_regular = usage.is_regular && piece.index.dtype() == index.dtype();
    piece.has_one_mask = piece.has_one_mask && identical(mask, piece.mask);
    piece.is_surely_used |= is_sure;
    return piece;
  }

  static void place_reads(Usage& usage) {
    for (size_t i = 0; i < usage.reads.size() && usage.is_regular; ++i) {
      const auto& [index, is_sure] = usage.reads[i];
      const int64_t offset = origin_and_offset(index).second;
      const int64_t lanes = index.dtype().lanes;
      const auto round = usage.piece_round(offset);
      const int64_t room = round == usage.pieces.end() ? 0 : round->second.index.dtype().lanes;
      if (lanes >= room || offset + lanes > round->first + room ||
          (round->second.mask && round->second.has_one_mask))
        use_piece(usage, index, {}, is_sure).is_read = true;
    }
  }

  Analyzer& analyzer_;
  const Stmt& root_;
  VarSet excluded_;  // What the statement defines.
  std::vector<Usage> usages_;
  int conditions_ = 0;
  bool has_parallel_loop_ = false;
};

/// Sends the accesses to one buffer to its pieces' registers.
class Redirector : public Mutator {
 public:
  explicit Redirector(const Usage& usage) : usage_(usage) {}
  using Mutator::mutate;

  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Expr mutate(const Expr& expr) override {
    if (!expr.reads_memory()) return expr;
    const auto* call = expr.as<Call>();
    const bool mixes_lanes =
        expr.as<Shuffle>() || expr.as<Load>() || (call && info(call->op).op_class > OpClass::kBits);
    const Expr outer = mixes_lanes ? std::exchange(wanted_, Expr()) : wanted_;
    Expr result = descend(expr);
    wanted_ = outer;
    const auto* read = result.as<Load>();
    if (!read || read->buffer != usage_.buffer) return result;
    const int64_t offset = origin_and_offset(read->indices[0]).second;
    const auto& [start, piece] = *usage_.piece_round(offset);
    Expr value = load(piece.home, {});
    if (value.dtype() != result.dtype()) {
      std::vector<int64_t> lanes(result.dtype().lanes);
      std::iota(lanes.begin(), lanes.end(), offset - start);
      return shuffle({value}, std::move(lanes));
    }
    if (!read->predicate || identical(read->predicate, wanted_)) return value;
    return select(read->predicate, value, constant(value.dtype(), 0));
  }

  Stmt mutate(const Stmt& stmt) override {
    const auto* original = stmt.as<Store>();
    if (!original) return descend(stmt);
    wanted_ = original->predicate;
    Stmt result = descend(stmt);
    wanted_ = {};
    const Store& write = *result.as<Store>();
    if (write.buffer != usage_.buffer) return result;
    const Piece& piece = usage_.pieces.at(origin_and_offset(write.indices[0]).second);
    // Where every access has the same mask, the other lanes are never seen.
    const bool keeps_lanes = write.predicate && !piece.has_one_mask;
    return store(
        piece.home, {},
        keeps_lanes ? select(write.predicate, write.value, load(piece.home, {})) : write.value);
  }

 private:
  const Usage& usage_;
  Expr wanted_;  // The mask of the store whose value this is. Its other lanes do not matter.
};

class Promoter : public ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Stmt mutate(const Stmt& stmt) override {
    if (const auto* allocate = stmt.as<Allocate>(); allocate && !allocate->buffer->shape.empty()) {
      for (Usage& usage : Surveyor(analyzer_, allocate->body).candidates()) {
        if (usage.buffer == allocate->buffer && !usage.origin)
          return mutate(promote(usage, allocate->body, false));
      }
    }
    if (const auto* allocate = stmt.as<Allocate>()) owners_[allocate->buffer] = parallel_depth_;
    const auto* loop = stmt.as<For>();
    if (loop && loop->kind == LoopKind::kParallel) {
      ++parallel_depth_;
      Stmt result = ScopedMutator::mutate(stmt);
      --parallel_depth_;
      return result;
    }
    if (!loop || has_effects(loop->body)) return ScopedMutator::mutate(stmt);
    for (Usage& usage : Surveyor(analyzer_, stmt).candidates()) {
      bool is_safe = true;
      bool is_updated = false;
      for (const auto& [offset, piece] : usage.pieces) {
        is_safe = is_safe && piece.has_one_mask &&
                  (piece.is_surely_used || is_private(usage.buffer, piece));
        is_updated = is_updated || (piece.is_written && piece.is_read);
      }
      if (is_safe && is_updated) {
        return guarded(analyzer_.simplify(gt(loop->extent, 0)), mutate(promote(usage, stmt, true)));
      }
    }
    return ScopedMutator::mutate(stmt);
  }

 private:
  /// Whether the piece may be loaded and stored back even if the program would not have touched it.
  bool is_private(const Buffer& buffer, const Piece& piece) {
    const auto owner = owners_.find(buffer);
    const Expr& first = piece.index.as<Ramp>() ? piece.index.as<Ramp>()->base : piece.index;
    return owner != owners_.end() && owner->second == parallel_depth_ &&
           analyzer_.proves(
               logical_and(ge(first, 0), le(first + piece.index.dtype().lanes, buffer->shape[0])));
  }

  /// With `is_backed`, the registers are loaded before `body` and stored after it.
  static Stmt promote(Usage& usage, const Stmt& body, bool is_backed) {
    std::vector<Stmt> before;
    std::vector<Stmt> after;
    for (auto& [offset, piece] : usage.pieces) {
      piece.home =
          make_buffer(usage.buffer->name, usage.buffer->dtype.with_lanes(piece.index.dtype().lanes),
                      {}, kRegisterScope);
      if (!is_backed) continue;
      before.push_back(store(piece.home, {}, load(usage.buffer, {piece.index}, piece.mask)));
      if (piece.is_written)
        after.push_back(store(usage.buffer, {piece.index}, load(piece.home, {}), piece.mask));
    }
    Stmt result =
        seq({seq(std::move(before)), Redirector(usage).mutate(body), seq(std::move(after))});
    for (const auto& [offset, piece] : usage.pieces) result = Allocate{piece.home, result};
    return result;
  }

  std::unordered_map<Buffer, int> owners_;  // How many parallel loops each temporary is inside.
  int parallel_depth_ = 0;
};

}  // namespace

Stmt promote_registers(Analyzer& analyzer, const Stmt& body) {
  // Once an address is out, its storage may be reached under another name.
  bool has_addresses = false;
  walk(body, [&](const Expr& expr) {
    has_addresses |= expr.dtype().is_handle() && !expr.as<StringImm>();
    return !has_addresses;
  });
  return has_addresses ? body : Promoter(analyzer).mutate(body);
}

}  // namespace tilewright::passes
