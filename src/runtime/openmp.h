// Parallel loops on another library's OpenMP threads.
#pragma once

#include <string>

#include "tilewright/runtime/abi.h"

namespace tilewright::runtime {

/// Services whose parallel loops run on the threads that a loaded library uses, and on as many of
/// them as it would. Two pools that took turns would each spin on the other's processors. They last
/// as long as the process. Null if the library has no OpenMP.
const Services* openmp_services(const std::string& library);

}  // namespace tilewright::runtime
