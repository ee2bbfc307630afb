// Loads an object file with the runtime's loader, and calls it. `emulator.py` builds this for
// AArch64. The arguments are the object's path and then the slots: an integer, or the path of an
// array, which is written back afterwards. Each array ends where a page that cannot be touched
// begins.
#include <fstream>
#include <sstream>

#include <sys/mman.h>
#include <unistd.h>

#include "tilewright/runtime/bare/memory.cc"
#include "tilewright/runtime/bare/processors.cc"
#include "tilewright/runtime/bare/threads.cc"
#include "tilewright/runtime/loader.cc"
#include "tilewright/runtime/relocations.cc"
#include "tilewright/support/dtype.cc"
#include "tilewright/support/error.cc"

namespace runtime = tilewright::runtime;

std::string contents_of(const char* path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

std::span<char> fenced(const std::string& bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t size = tilewright::round_up(std::ssize(bytes), page);
  auto* start = static_cast<char*>(
      mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, size, PROT_READ | PROT_WRITE);
  const std::span array(start + page + size - bytes.size(), bytes.size());
  std::ranges::copy(bytes, array.begin());
  return array;
}

int main(int argc, char** argv) {
  const runtime::LoadedObject code(contents_of(argv[1]));
  std::vector<runtime::Slot> slots(argc);
  std::map<const char*, std::span<char>> arrays;
  for (int i = 2; i < argc; ++i) {
    if (argv[i][0] == '/') {
      arrays[argv[i]] = fenced(contents_of(argv[i]));
      slots[i - 2].pointer = arrays[argv[i]].data();
    } else {
      slots[i - 2].integer = std::stoll(argv[i]);
    }
  }
  const auto run = reinterpret_cast<runtime::Entry>(code.find(runtime::kRunSymbol));
  const runtime::Status status = run(slots.data(), runtime::services());
  for (const auto& [path, array] : arrays) std::ofstream(path).write(array.data(), array.size());
  return status;
}
