// The steps of lowering, in the order in which `lower` runs them. Each keeps the meaning of the
// statement that it is given. `analyzer` knows the function's symbols.
#pragma once

#include <unordered_map>
#include <vector>

#include "tilewright/arith/accesses.h"
#include "tilewright/ir/ir.h"
#include "tilewright/support/dot_product.h"

namespace tilewright::passes {

using arith::Analyzer;

/// Marks as unrolled the inner loops that come to no more statements than the
/// "pragma_auto_unroll_max_step" of a loop round them.
Stmt mark_small_loops(const Stmt& body);

/// Turns blocks into plain statements. Loops count from 0 in steps of 1, and they and all indices
/// are int64, so from here on an expression means the same in any position.
Stmt remove_blocks(Analyzer& analyzer, const Stmt& body);

struct Hoisted {
  Stmt prepare;
  std::vector<Buffer> prepared;
  Stmt rest;
};
/// Takes out the top-level statements that only fill temporaries from `constants`, also from
/// the two arms of a branch.
Hoisted hoist_constants(Analyzer& analyzer, const Stmt& body, const std::vector<Buffer>& constants);

/// Moves each temporary into the innermost loop whose iterations pass no values through it, and
/// shrinks it to what one iteration touches.
Stmt place_buffers(Analyzer& analyzer, const Stmt& body, int vector_bits);

/// Makes serial each parallel or vectorised loop whose iterations are not provably independent.
Stmt serialize_unsafe_loops(Analyzer& analyzer, const Stmt& body);

/// Gives every buffer one axis of scalars, and removes views.
Stmt flatten_buffers(const Stmt& body);
/// The buffer as `flatten_buffers` leaves it.
Buffer flattened(const Buffer& buffer);

/// Turns a padding zero among the factors of `x += a * b` into a guard round the update.
Stmt skip_padding(const Stmt& body);

/// Simplifies indices and conditions, drops what cannot run, moves guards out of loops that they
/// do not depend on, and turns guards into loop bounds.
Stmt simplify(Analyzer& analyzer, const Stmt& body);

/// The same, and a guard that all the statements of a sequence have moves out of that too. It is
/// not for a GPU, where a barrier may have to come between them.
Stmt share_guards(Analyzer& analyzer, const Stmt& body);

/// Splits a loop whose variable is only taken apart again by `//` and `%`. A vector loop stays
/// whole if shuffles can bring its elements together.
Stmt unfuse_loops(Analyzer& analyzer, const Stmt& body, int vector_bits);

/// Splits or pads each vectorised loop to a length that the vector unit has.
Stmt fit_vector_loops(const Stmt& body, int vector_bits);

/// Makes separate copies of a tile of unrolled and vectorised loops for where it is whole, and has
/// no guards, and for where it sticks out over an edge.
Stmt peel_edges(Analyzer& analyzer, const Stmt& body);

Stmt unroll_loops(const Stmt& body);

/// Turns vectorised loops into vector operations, with masks for their guards. A loop that holds
/// something with no vector form becomes serial. If it `speculates`, a load that is surely in
/// bounds does not wait for a mask that depends on data.
Stmt vectorize_loops(Analyzer& analyzer, const Stmt& body, bool speculates = false);

/// Writes an index whose lanes are fixed distances apart, as those of `i // 4 * 4` may be, as a
/// broadcast plus constants. Such a test, like `i % 2 == 0`, becomes a constant mask.
Stmt find_lane_patterns(Analyzer& analyzer, const Stmt& body);

/// Keeps in registers the temporaries that have only constant indices, and the elements that a loop
/// updates again and again.
Stmt promote_registers(Analyzer& analyzer, const Stmt& body);

/// Replaces strided stores to the columns of a tile by shuffles and dense stores to its rows.
Stmt transpose_tiles(const Stmt& body);

/// Joins the steps of a sum whose factors lie side by side into one instruction.
Stmt use_dot_products(const Stmt& body, const std::vector<DotProduct>& available);

// Shared by the passes.

/// On a block, and then on an `Allocate`: lists of a buffer's position, an axis, a factor and an
/// offset. The axis's stride is to be that offset more than a multiple of the factor.
inline constexpr const char* kStrideAlignments = "buffer_dim_align";
/// The integers of an annotation that is a number or a list of numbers.
std::vector<int64_t> integers_in(const Attribute& annotation, std::string_view key);

/// The accesses under a statement, for each buffer.
std::unordered_map<Buffer, std::vector<arith::Access>> accesses_by_buffer(Analyzer& analyzer,
                                                                          const Stmt& body);
/// Whether a statement of type `T` for which `test` holds is at or under `root`.
template <class T, class Test>
bool contains(const Stmt& root, const Test& test) {
  bool found = false;
  walk(root, [&](const Stmt& stmt) {
    found = found || (stmt.as<T>() && test(*stmt.as<T>()));
    return !found;
  });
  return found;
}
template <class T>
bool contains(const Stmt& root) {
  return contains<T>(root, [](const T&) { return true; });
}
/// For a simplified `<` or `<=` of indices: a sum that is at least 0 exactly where it holds.
std::optional<arith::Sum> slack_of(Analyzer& analyzer, const Expr& condition);
/// Whether the statement does more than load and store: it jumps, asserts or calls out.
bool has_effects(const Stmt& stmt);
/// `index + offset`, which is a ramp if `index` is.
Expr shifted(const Expr& index, const Expr& offset);
using Bindings = std::vector<std::pair<Var, Expr>>;
Stmt with_bindings(const Bindings& bindings, Stmt body);
/// `loop` with another body or kind.
Stmt with_body(For loop, Stmt body);
Stmt with_kind(For loop, LoopKind kind);

/// A mutator that keeps `analyzer` up to date with the loops and conditions round each statement.
class ScopedMutator : public Mutator {
 public:
  explicit ScopedMutator(Analyzer& analyzer) : analyzer_(analyzer) {}
  using Mutator::mutate;
  Expr mutate(const Expr& expr) override { return expr; }
  Stmt mutate(const Stmt& stmt) override;

 protected:
  /// Mutates the loop's body.
  Stmt inside(const For& loop);
  Stmt under(const Expr& condition, const Stmt& stmt);

  Analyzer& analyzer_;
};

}  // namespace tilewright::passes
