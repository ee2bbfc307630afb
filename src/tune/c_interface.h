// How a kernel looks from C.
#pragma once

#include <string>
#include <vector>

#include "tilewright/codegen/library.h"
#include "tilewright/tune/kernel.h"

namespace tilewright {

struct CInterface {
  /// Refuses a name that a C function cannot have.
  CInterface(const Kernel& kernel, const std::string& name);

  CFunction function;  // All but its code.
  std::string header;
};

/// The system's libraries that a static library needs, as options for the linker.
std::vector<std::string> libraries_to_link(const Kernel& kernel);

}  // namespace tilewright
