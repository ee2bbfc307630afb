// What must hold of every schedule of a program.
#pragma once

#include <vector>

#include "programs.h"
#include "tilewright/codegen/target.h"
#include "tilewright/runtime/executable.h"
#include "tilewright/schedule/schedule.h"

namespace tilewright::random {

class Oracle {
 public:
  /// Draws inputs, and interprets the program on them.
  /// `emulator` is the command that calls code for another processor: tests/python/emulated.cpp.
  Oracle(const Program& program, uint64_t seed, bool is_for_gpu, std::vector<std::string> emulator);

  const Module& module() const { return module_; }

  /// Throws unless the scheduled program verifies, prints and parses back, is what its trace gives,
  /// and computes the same values when interpreted and when compiled. It returns whether it
  /// compiled the program. For a CPU, it does unless a loop is bound to a thread. For a GPU, it
  /// does unless lowering refuses the program, which is a failure if `must_compile`.
  bool check(const Schedule& sch, const Target& target, bool must_compile) const;

 private:
  using Arrays = std::vector<runtime::Array>;

  /// Calls `f` on fresh operands that lie between guard zones, and returns them with the zones.
  Arrays run(FunctionRef<void(std::span<const runtime::Argument>)> f,
             DLDevice device = runtime::kHost) const;
  void emulate(const runtime::Image& image, std::span<const runtime::Argument> arguments) const;
  void compare(const Arrays& actual, std::string_view who) const;

  /// In elements. An odd number leaves an operand no more than its natural alignment.
  int64_t guard_;
  std::vector<std::string> emulator_;
  Module module_;
  std::vector<Operand> operands_;
  Arrays initial_;
  Arrays expected_;
};

}  // namespace tilewright::random
