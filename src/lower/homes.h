// The loops that a temporary could be allocated in.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "tilewright/arith/accesses.h"

namespace tilewright::passes {

/// A place for a temporary: inside the first `depth` loops of each of its accesses.
struct Home {
  std::string scope;
  std::vector<arith::Access> accesses;
  size_t depth = 0;
  bool moves = false;  // Whether that is further in than where it was declared.

  const Var& loop() const { return accesses[0].loops[depth - 1].var; }
};

class Homes {
 public:
  Homes(arith::Analyzer& analyzer, const Stmt& body);

  /// Null for a loop that `collect_accesses` made up.
  const For* loop(const Var& var) const;
  /// How many loops hold all of the accesses, and could hold their buffer.
  size_t common_depth(const Home& home) const;
  /// Moves `home` into the innermost loop whose iterations pass no values through the buffer.
  Home deepest(Home home) const;
  /// The part of the buffer that one iteration of the home's loop needs.
  std::vector<Range> part_in(const Home& home) const;

 private:
  arith::Analyzer& analyzer_;
  std::unordered_map<Var, const For*> loops_;
  bool has_while_;
};

/// Chooses where a temporary goes, given where it was declared.
using HomeRule = FunctionRef<Home(const Homes&, Home)>;
Stmt place_buffers(arith::Analyzer& analyzer, const Stmt& body, int vector_bits, HomeRule rule);

}  // namespace tilewright::passes
