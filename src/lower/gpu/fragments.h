// Matrices that the lanes of a warp hold between them, and the instructions that work on those.
#pragma once

#include <functional>

#include "tilewright/lower/gpu/passes.h"

namespace tilewright::gpu {

/// Spreads each "auto_copy" block that fills shared memory over all the threads of its kernel.
Stmt share_tile_copies(const Stmt& body, const Gpu& gpu);

/// Turns the buffers of the wmma, m16n8k8 and warp scopes into each lane's own, and TVM's calls on
/// them into instructions. Until `issue_matrix_instructions`, each operand in memory is a plain
/// access to the elements that it stands for, so that its buffer can still be placed and shrunk.
Stmt distribute_fragments(Analyzer& analyzer, const Stmt& body, const PrimFunc& func);

/// Gives those instructions the addresses that their operands have come to have.
Stmt issue_matrix_instructions(Analyzer& analyzer, const Stmt& body);

// Shared by the two files.

/// An operand of an instruction that is not issued yet.
struct Pending {
  enum class Kind : char {
    kRegisters = 'r',  // `columns` elements of a lane's own buffer.
    kRow = 's',        // The address of `columns` elements of shared memory.
    kTile = 't',       // Two operands: the address of `rows` rows, and the distance between them.
  };
  Kind kind;
  Buffer buffer;
  /// The indices of an element, by its row and column.
  std::function<std::vector<Expr>(const Expr&, const Expr&)> at;
  int64_t rows;
  int64_t columns;
  bool is_written;
};
/// `text` is as for `instruction`.
Stmt pending_instruction(const std::string& name, const std::string& text,
                         const std::vector<Pending>& operands);

}  // namespace tilewright::gpu
