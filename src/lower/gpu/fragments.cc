// Gives each lane its part of a warp's matrices, and names the instruction for each of TVM's calls.
#include "tilewright/lower/gpu/fragments.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/ptx.h"

namespace tilewright::gpu {
namespace {

constexpr int64_t kLanes = 32;

Expr wide(int64_t value) { return constant(kInt64, value); }

bool is_fragment(std::string_view scope) {
  return scope.starts_with("wmma.") || scope.starts_with("m16n8k8.") || scope == "warp";
}

/// The arguments of one of TVM's calls.
struct Arguments {
  const Call& call;

  [[noreturn]] void reject(std::string_view problem) const {
    fail_at(call.span, ErrorKind::kProgram, "`{}` {}", call.name, problem);
  }
  const Expr& operator[](size_t i) const {
    if (i >= call.args.size()) reject("has too few arguments");
    return call.args[i];
  }
  int64_t number(size_t i) const {
    const std::optional<int64_t> value = as_int((*this)[i]);
    if (!value) reject(fmt::format("needs a constant for argument {}", i));
    return *value;
  }
  const std::string& text(size_t i) const {
    if (!(*this)[i].as<StringImm>()) reject(fmt::format("needs a string for argument {}", i));
    return call.args[i].as<StringImm>()->value;
  }
};

/// A buffer in a fragment scope, as a grid of tiles of which each lane holds `count` elements.
struct Fragments {
  Buffer whole;
  Buffer own;  // The grid's axes, and then one for the lane's elements.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t count = 0;
  std::string shape;   // For wmma, such as "m16n16k16".
  std::string layout;  // For its inputs, "row" or "col".
};

/// The indices of the element at a row-major `offset`.
std::vector<Expr> unflattened(Expr offset, const std::vector<Expr>& shape) {
  std::vector<Expr> indices(shape.size());
  for (size_t i = shape.size(); i-- > 0; offset = floordiv(offset, shape[i]))
    indices[i] = i == 0 ? offset : floormod(offset, shape[i]);
  return indices;
}

/// Finds the buffers, and how each in a fragment scope is divided.
class Survey : public Visitor {
 public:
  using Visitor::visit;
  void visit(const Buffer& buffer) override {
    buffers.try_emplace(buffer->data, buffer);
    if (is_fragment(buffer->scope)) fragments.try_emplace(buffer->data, Fragments{buffer});
  }
  void visit(const Expr& expr) override {
    descend(expr);
    const Call* call = as_call(expr, Op::kIntrinsic);
    if (call && (call->name.ends_with("_matrix_sync") || call->name == "tvm_fill_fragment"))
      note_wmma({*call});
  }

  void finish() {
    for (auto& [data, each] : fragments) {
      const std::string& scope = each.whole->scope;
      std::vector<Expr> shape = each.whole->shape;
      if (scope == "m16n8k8.matrixA") each = {each.whole, {}, 32, 8, 8};
      if (scope == "m16n8k8.matrixB") each = {each.whole, {}, 8, 32, 8};
      if (scope == "m16n8k8.matrixC") each = {each.whole, {}, 16, 8, 4};
      if (scope == "warp" && !shape.empty())
        each = {each.whole,
                {},
                kLanes,
                as_int(shape.back()).value_or(0),
                as_int(shape.back()).value_or(0)};
      if (each.count == 0) {
        fail(ErrorKind::kProgram, "`{}` is in {}, but no matrix operation fills it",
             std::string(each.whole->name), scope);
      }
      if (shape.size() < 2) {
        // TVM's low-level programs allocate fragments as one run of elements.
        shape = {ceildiv(shape.empty() ? wide(1) : shape[0], wide(each.rows * each.columns))};
      } else {
        shape.back() = ceildiv(shape.back(), wide(each.columns));
        shape.end()[-2] = ceildiv(shape.end()[-2], wide(each.rows));
      }
      shape.push_back(wide(each.count));
      each.own = make_buffer(each.whole->name, each.whole->dtype, shape, "local");
    }
  }

  std::unordered_map<Var, Buffer> buffers;
  std::unordered_map<Var, Fragments> fragments;

 private:
  void note_wmma(const Arguments& args) {
    const auto found = fragments.find(Var::from(args[0]));
    if (found == fragments.end() || !found->second.whole->scope.starts_with("wmma."))
      args.reject("needs a buffer in one of the wmma scopes");
    Fragments now{found->second.whole};
    const int64_t m = args.number(1);
    const int64_t n = args.number(2);
    const int64_t k = args.number(3);
    if (k != 16 || m * n != 256 || std::min(m, n) < 8)
      args.reject("needs the shape 16 x 16 x 16, 32 x 8 x 16 or 8 x 32 x 16");
    const char role = now.whole->scope.back();  // 'a', 'b', or else the sums.
    now.shape = fmt::format("m{}n{}k{}", m, n, k);
    now.rows = role == 'b' ? k : m;
    now.columns = role == 'a' ? k : n;
    now.count = now.rows * now.columns / kLanes;
    if (role == 'a' || role == 'b') {
      if (args.call.name != "tvm_load_matrix_sync") args.reject("needs an accumulator");
      now.layout = args.text(7).substr(0, 3);
      if (now.layout == "col") std::swap(now.rows, now.columns);
      if (now.whole->dtype == kFloat16) now.count = 16;  // Each of them is held twice or more.
    }
    Fragments& known = found->second;
    if (known.count != 0 && (known.shape != now.shape || known.layout != now.layout))
      args.reject("uses its fragment with another shape or layout than before");
    known = now;
  }
};

class Distributor : public passes::ScopedMutator {
 public:
  Distributor(Analyzer& analyzer, const Survey& survey)
      : ScopedMutator(analyzer), survey_(survey) {}
  using ScopedMutator::mutate;

  Expr mutate(const Expr& expr) override {
    if (!expr.reads_memory()) return expr;
    const Expr result = descend(expr);
    const auto* read = result.as<Load>();
    const Fragments* held = read ? find(read->buffer->data) : nullptr;
    return held ? load(held->own, own_element(*held, read->indices, read->span), read->predicate)
                : result;
  }
  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Stmt mutate(const Stmt& stmt) override {
    return stmt.match(
        [&](const Allocate& node) -> Stmt {
          const Fragments* held = find(node.buffer->data);
          return held ? Allocate{held->own, mutate(node.body)} : ScopedMutator::mutate(stmt);
        },
        [&](const Declare& node) {
          return find(node.buffer->data) ? mutate(node.body) : ScopedMutator::mutate(stmt);
        },
        [&](const For& node) {
          if (node.thread != "threadIdx.x") {
            const Stmt shared = lane_ ? Stmt() : share_sums(node);
            return shared ? shared : ScopedMutator::mutate(stmt);
          }
          const Var outer = std::exchange(lane_, node.var);
          Stmt result = ScopedMutator::mutate(stmt);
          lane_ = outer;
          return result;
        },
        [&](const Store& node) -> Stmt {
          const Fragments* held = find(node.buffer->data);
          if (!held) return descend(stmt);
          return store(held->own, own_element(*held, node.indices, node.span), mutate(node.value),
                       node.predicate);
        },
        [&](const Evaluate& node) {
          const Call* call = as_call(node.value, Op::kIntrinsic);
          const auto found = call ? kCalls.find(call->name) : kCalls.end();
          if (found == kCalls.end()) return descend(stmt);
          return in_each_lane([&] { return (this->*found->second)({*call}); });
        },
        [&](const auto&) { return ScopedMutator::mutate(stmt); });
  }

 private:
  const Fragments* find(const Expr& data) const {
    const auto found = survey_.fragments.find(Var::from(data));
    return found == survey_.fragments.end() ? nullptr : &found->second;
  }

  const Fragments& fragments(const Arguments& args, size_t i) const {
    if (!find(args[i])) args.reject(fmt::format("needs a fragment for argument {}", i));
    return *find(args[i]);
  }

  Stmt in_each_lane(FunctionRef<Stmt()> make) {
    if (lane_) return make();
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(lane_ = Var("lane", kInt64), range(wide(kLanes)));
    const Stmt body = make();
    return bound_loop(std::exchange(lane_, {}), wide(kLanes), kFirstThreadAxis, body);
  }

  std::vector<Expr> simplified(std::vector<Expr> indices) {
    for (Expr& index : indices) index = analyzer_.simplify(cast(kInt64, index));
    return indices;
  }

  /// Where a lane keeps an element that a plain access names. It must be the lane that holds it.
  std::vector<Expr> own_element(const Fragments& held, std::vector<Expr> indices,
                                const Span& span) {
    const bool is_warp = held.whole->scope == "warp";
    if (indices.size() >= 2 && lane_ && !indices.back().dtype().is_vector() &&
        (is_warp || held.whole->scope == "m16n8k8.matrixC")) {
      const Expr row = indices.end()[-2];
      const Expr column = indices.back();
      const Expr holder =
          is_warp ? floormod(row, kLanes) : floormod(row, 8) * 4 + floordiv(floormod(column, 8), 2);
      indices.end()[-2] = floordiv(row, held.rows);
      indices.back() = floordiv(column, held.columns);
      indices.push_back(is_warp ? column
                                : floordiv(floormod(row, 16), 8) * 2 + floormod(column, 2));
      if (analyzer_.proves_equal(holder, floormod(lane_, kLanes))) return simplified(indices);
    }
    fail_at(
        span, ErrorKind::kProgram,
        "`{}` is in {}, where a thread may not hold the element that this asks for: tensorize it",
        std::string(held.whole->name), held.whole->scope);
  }

  /// Two loops over rows and columns of m16n8k8's sums, run by the lanes that hold each. Null if
  /// `rows` is not the first of such a pair.
  Stmt share_sums(const For& rows) {
    const auto* columns = rows.body.as<For>();
    if (!columns || passes::contains<For>(columns->body) ||
        as_int(rows.extent).value_or(1) % 16 != 0 || as_int(columns->extent).value_or(1) % 8 != 0) {
      return {};
    }
    bool has_sums = false;
    const auto note = [&](const auto& access) {
      has_sums |= access.buffer->scope == "m16n8k8.matrixC";
    };
    for_each<Load>(columns->body, note);
    for_each<Store>(columns->body, note);
    if (!has_sums) return {};
    return in_each_lane([&] {
      const std::array<Var, 4> vars{Var("down", kInt64), Var("across", kInt64), Var("half", kInt64),
                                    Var("pair", kInt64)};
      const std::array extents{floordiv(rows.extent, 16), floordiv(columns->extent, 8), wide(2),
                               wide(2)};
      Stmt body = substitute(columns->body,
                             {{rows.var, vars[0] * 16 + vars[2] * 8 + floordiv(lane_, 4)},
                              {columns->var, vars[1] * 8 + floormod(lane_, 4) * 2 + vars[3]}});
      for (size_t i = vars.size(); i-- > 0;)
        body = loop(vars[i], extents[i], body, LoopKind::kUnrolled);
      return mutate(body);
    });
  }

  /// `count` of a lane's elements, from `offset` among all that it holds of a buffer.
  Pending registers_at(const Fragments& held, const Expr& offset, int64_t count, bool is_written) {
    const std::vector<Expr> first = simplified(unflattened(offset, held.own->shape));
    const auto at = [first](const Expr&, const Expr& column) {
      std::vector<Expr> indices = first;
      indices.back() = indices.back() + column;
      return indices;
    };
    return {Pending::Kind::kRegisters, held.own, at, 1, count, is_written};
  }

  /// A whole wmma fragment, named by the arguments `data` and `number`.
  Pending tile(const Arguments& args, size_t data, size_t number, bool is_written) {
    const Fragments& held = fragments(args, data);
    return registers_at(held, cast(kInt64, args[number]) * held.count, held.count, is_written);
  }

  /// The registers that the argument `data` and the offset after it name. In the warp scope, that
  /// offset counts the elements of all the lanes.
  Pending lane_part(const Arguments& args, size_t data, int64_t count, bool is_written) {
    Expr offset = cast(kInt64, args[data + 1]);
    const auto plain = survey_.buffers.find(Var::from(args[data]));
    if (plain != survey_.buffers.end() && plain->second->scope == "local")
      return registers_at({.own = plain->second}, offset, count, is_written);
    const Fragments& held = fragments(args, data);
    if (held.whole->scope == "warp")
      offset = floordiv(offset, held.count * kLanes) * held.count + floormod(offset, held.count);
    return registers_at(held, offset, count, is_written);
  }

  /// Rows of memory, `pitch` elements apart, from `extra` elements after an address.
  Pending memory(const Arguments& args, const Expr& address, const Expr& extra, const Expr& pitch,
                 Pending shape) {
    const Call* offset_from = as_call(address, Op::kAccessPtr);
    const Call* element = as_call(address, Op::kAddressOf);
    Expr first = cast(kInt64, extra);
    Expr data = address;
    if (offset_from) {
      data = offset_from->args[1];
      first = first + cast(kInt64, offset_from->args[2]);
    } else if (const Load* named = element ? element->args[0].as<Load>() : nullptr) {
      data = named->buffer->data;
      first = first + flat_index(named->buffer, named->indices);
    }
    const auto found = survey_.buffers.find(Var::from(data));
    if (found == survey_.buffers.end() || !found->second->strides.empty() ||
        found->second->elem_offset)
      args.reject("needs an address in a buffer that has no strides of its own");
    shape.buffer = found->second;
    shape.at = [=, this](const Expr& row, const Expr& column) {
      const Analyzer::Scope scope(analyzer_);
      analyzer_.bind(Var::from(row), range(wide(shape.rows)));
      analyzer_.bind(Var::from(column), range(wide(shape.columns)));
      return simplified(
          unflattened(first + row * cast(kInt64, pitch) + column, shape.buffer->shape));
    };
    return shape;
  }

  Stmt move_matrix(const Arguments& args) {
    const bool stores = args.call.name == "tvm_store_matrix_sync";
    const Fragments& held = fragments(args, 0);
    const std::string layout = args.text(7).substr(0, 3);
    if (layout != "row" && layout != "col") args.reject(R"(needs "row_major" or "col_major")");
    const bool is_turned = held.layout.empty() && layout == "col";
    const Pending place = memory(args, args[5], wide(0), args[6],
                                 {Pending::Kind::kTile,
                                  {},
                                  {},
                                  is_turned ? held.columns : held.rows,
                                  is_turned ? held.rows : held.columns,
                                  stores});
    if (place.buffer->dtype != held.whole->dtype) args.reject("cannot convert between types");
    const char role = !held.layout.empty() ? held.whole->scope.back() : stores ? 'd' : 'c';
    const std::string name = fmt::format("{}.{}.sync.aligned.{}.{}.{}", stores ? "store" : "load",
                                         role, layout, held.shape, ptx_type(held.whole->dtype));
    return pending_instruction(fmt::format("wmma_{}_{}", stores ? "store" : "load", role),
                               "wmma." + name + (stores ? " [$1], $0, $2;" : " $0, [$1], $2;"),
                               {tile(args, 0, 4, !stores), place});
  }

  Stmt fill(const Arguments& args) {
    const Pending sums = tile(args, 0, 4, true);
    const Var element("element", kInt64);
    return loop(element, wide(sums.columns), store(sums.buffer, sums.at(wide(0), element), args[5]),
                LoopKind::kUnrolled);
  }

  Stmt multiply_matrices(const Arguments& args) {
    const Fragments& a = fragments(args, 2);
    const Fragments& b = fragments(args, 4);
    const DType operand = a.whole->dtype;
    const std::string sums = ptx_type(fragments(args, 0).whole->dtype);
    const std::string addends = ptx_type(fragments(args, 6).whole->dtype);
    if (a.layout.empty() || b.layout.empty() || a.shape != b.shape || operand != b.whole->dtype ||
        fragments(args, 0).shape != a.shape || fragments(args, 6).shape != a.shape) {
      args.reject("needs fragments of one shape, and inputs of one type");
    }
    const std::string inputs =
        operand == kFloat16 ? "" : fmt::format("{0}.{0}.", ptx_type(operand));
    return pending_instruction("wmma_mma",
                               fmt::format("wmma.mma.sync.aligned.{}.{}.{}.{}.{}{} $0, $1, $2, $3;",
                                           a.layout, b.layout, a.shape, sums, inputs, addends),
                               {tile(args, 0, 1, true), tile(args, 2, 3, false),
                                tile(args, 4, 5, false), tile(args, 6, 7, false)});
  }

  Stmt load_rows(const Arguments& args) {
    const int64_t matrices = args.number(1);
    if ((matrices != 1 && matrices != 2 && matrices != 4) || args.text(2) != ".b16")
      args.reject("loads 1, 2 or 4 matrices of .b16");
    const int64_t bytes = lane_part(args, 3, 1, true).buffer->dtype.bytes();
    if (args.number(0) != 0 && bytes != 2) args.reject("can transpose only 16-bit elements");
    return pending_instruction("ldmatrix",
                               fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 $0, [$1];",
                                           matrices, args.number(0) != 0 ? ".trans" : ""),
                               {lane_part(args, 3, matrices * 4 / bytes, true),
                                memory(args, args[5], args[6], wide(0),
                                       {Pending::Kind::kRow, {}, {}, 1, 16 / bytes, false})});
  }

  Stmt multiply_registers(const Arguments& args) {
    static const std::map<std::string, std::array<int64_t, 3>> kShapes{{"m16n8k8", {16, 8, 8}},
                                                                       {"m16n8k16", {16, 8, 16}},
                                                                       {"m16n8k32", {16, 8, 32}},
                                                                       {"m8n8k16", {8, 8, 16}}};
    if (!kShapes.contains(args.text(0))) args.reject("has no shape " + args.text(0));
    const auto [m, n, k] = kShapes.at(args.text(0));
    const std::vector<Pending> operands{
        lane_part(args, 10, m * n / kLanes, true), lane_part(args, 6, m * k / kLanes, false),
        lane_part(args, 8, k * n / kLanes, false), lane_part(args, 10, m * n / kLanes, false)};
    if (args.text(1) != "row" || args.text(2) != "col") args.reject(R"(needs "row" and "col")");
    return pending_instruction(
        "mma",
        fmt::format("mma.sync.aligned.{0}.row.col{1}.{2}.{3}.{4}.{2} $0, $1, $2, $3;", args.text(0),
                    args.number(12) != 0 ? ".satfinite" : "", ptx_type(operands[0].buffer->dtype),
                    ptx_type(operands[1].buffer->dtype), ptx_type(operands[2].buffer->dtype)),
        operands);
  }

  static inline const std::map<std::string, Stmt (Distributor::*)(const Arguments&)> kCalls{
      {"tvm_load_matrix_sync", &Distributor::move_matrix},
      {"tvm_store_matrix_sync", &Distributor::move_matrix},
      {"tvm_fill_fragment", &Distributor::fill},
      {"tvm_mma_sync", &Distributor::multiply_matrices},
      {"ptx_ldmatrix", &Distributor::load_rows},
      {"ptx_mma", &Distributor::multiply_registers}};

  const Survey& survey_;
  Var lane_;  // The variable of the loop over threadIdx.x that is open, if one is.
};

}  // namespace

Stmt distribute_fragments(Analyzer& analyzer, const Stmt& body, const PrimFunc& func) {
  bool is_needed = passes::contains<Allocate>(
      body, [](const Allocate& node) { return is_fragment(node.buffer->scope); });
  for_each<Call>(body, [&](const Call& call) {
    is_needed |=
        call.op == Op::kIntrinsic && (call.name == "ptx_mma" || call.name == "ptx_ldmatrix");
  });
  if (!is_needed) return body;
  Survey survey;
  survey.visit(body);
  for (const Param& param : func->params) {
    if (param.buffer) survey.buffers.try_emplace(param.buffer->data, param.buffer);
  }
  survey.finish();
  return Distributor(analyzer, survey).mutate(body);
}

}  // namespace tilewright::gpu
