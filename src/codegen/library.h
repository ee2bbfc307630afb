// The object files and the archive of an exported function.
#pragma once

#include <string>
#include <vector>

#include "tilewright/runtime/exported.h"
#include "tilewright/support/dtype.h"

namespace tilewright {

/// A C function that passes its arguments on to the runtime. The other fields are for `Exported`.
struct CFunction {
  std::string name;
  std::vector<DType> arguments;  // Scalars that C has, or kHandle.
  std::string run;               // The symbols of the entry points, or empty.
  std::string prepare;
  std::vector<runtime::SlotSource> sources;
  std::string data;
  std::string images;
  uint64_t features = 0;
};

/// An object file that runs on any processor of the triple's architecture.
std::string object_for(const CFunction& function, const std::string& triple);

struct ArchiveMember {
  std::string name;
  std::string bytes;
};
std::vector<ArchiveMember> read_archive(const std::string& bytes);
std::string write_archive(const std::vector<ArchiveMember>& members);

}  // namespace tilewright
