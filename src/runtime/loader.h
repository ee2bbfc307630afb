// Loads an object file into this process, without a linker.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::runtime {

/// The code and data of an ELF relocatable file for this processor. No page is ever both writable
/// and executable. What the file leaves undefined is looked up among the process's loaded
/// libraries.
class LoadedObject {
 public:
  explicit LoadedObject(std::string_view object);

  /// The address of a global symbol that the file defines, or null.
  void* find(const std::string& name) const;

 private:
  std::shared_ptr<std::byte> memory_;
  std::map<std::string, void*> exports_;
};

/// The address of the C function `name`. It is a kRuntime error if no loaded library has it.
void* find_external(const std::string& name);
/// The paths of the loaded libraries that hold what `object` leaves undefined.
std::vector<std::string> libraries_for(std::string_view object);

}  // namespace tilewright::runtime
