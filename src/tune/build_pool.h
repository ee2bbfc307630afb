// Threads that schedule and compile candidates while the search goes on.
#pragma once

#include "tilewright/tune/strategy.h"

namespace tilewright {

class BuildPool {
 public:
  /// It must own all that it uses, since it may outlive the search.
  using Compiler = std::function<runtime::Image(const Module& scheduled)>;

  explicit BuildPool(int threads);
  /// Waits for any `make` that is running, but not for the compiler, which can take seconds.
  ~BuildPool();
  BuildPool(const BuildPool&) = delete;
  BuildPool& operator=(const BuildPool&) = delete;

  void submit(Candidate candidate, Compiler compiler);
  /// Those that were submitted and not yet taken.
  size_t pending() const;
  /// The candidates that are done, after waiting a moment for `count` of them. With fewer, none.
  /// It rethrows what a `make` threw, apart from a refusal.
  std::vector<Candidate> take(size_t count);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tilewright
