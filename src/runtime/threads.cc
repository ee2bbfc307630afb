#include "tilewright/runtime/threads.h"

#include <cstdlib>

#include "tilewright/support/error.h"

namespace tilewright::runtime {

int thread_count() {
  if (pool_size() == 0) {
    const char* text = std::getenv("TILEWRIGHT_NUM_THREADS");
    fail(ErrorKind::kArgument, "TILEWRIGHT_NUM_THREADS must be a number from 1 to {}, not `{}`",
         kMaxThreads, text ? text : "");
  }
  return pool_size();
}

}  // namespace tilewright::runtime
