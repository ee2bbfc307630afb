#include "tilewright/runtime/loader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tilewright/runtime/relocations.h"
#include "tilewright/support/dtype.h"
#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"

namespace tilewright::runtime {
namespace {

// LLVM calls these where the processor cannot convert 16-bit floats, and system libraries lack some
// of them. Such a float travels in the low bits of a float register.
template <class Wide, const DType& kNarrow>
float narrow(Wide value) {
  return std::bit_cast<float>(uint32_t{to_half_bits(value, kNarrow)});
}
float widen_half(float bits) {
  return static_cast<float>(from_half_bits(std::bit_cast<uint32_t>(bits) & 0xffff, kFloat16));
}

void* find_conversion(std::string_view name) {
  if (name == "__extendhfsf2") return reinterpret_cast<void*>(widen_half);
  if (name == "__truncsfhf2") return reinterpret_cast<void*>(narrow<float, kFloat16>);
  if (name == "__truncdfhf2") return reinterpret_cast<void*>(narrow<double, kFloat16>);
  if (name == "__truncsfbf2") return reinterpret_cast<void*>(narrow<float, kBFloat16>);
  if (name == "__truncdfbf2") return reinterpret_cast<void*>(narrow<double, kBFloat16>);
  return nullptr;
}

/// The sections and symbols of a file.
class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes) {
    const Elf64_Ehdr header = read<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr)).front();
    require_loadable(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                         header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_type == ET_REL,
                     "it is not a 64-bit ELF object file");
    require_loadable(header.e_machine == kHostMachine, "it is for another processor");
    sections = read<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (const Elf64_Shdr& section : sections) {
      if (section.sh_type != SHT_SYMTAB) continue;
      require_loadable(section.sh_link < sections.size(), "its symbols have no names");
      symbols = entries<Elf64_Sym>(section);
      names_ = contents(sections[section.sh_link]);
    }
  }

  std::string_view contents(const Elf64_Shdr& section) const {
    return slice(section.sh_offset, section.sh_size);
  }
  template <class T>
  std::vector<T> entries(const Elf64_Shdr& section) const {
    return read<T>(section.sh_offset, section.sh_size);
  }
  std::string name(const Elf64_Sym& symbol) const {
    const std::string_view rest = names_.substr(std::min<size_t>(symbol.st_name, names_.size()));
    return std::string(rest.substr(0, rest.find('\0')));
  }

  std::vector<Elf64_Shdr> sections;
  std::vector<Elf64_Sym> symbols;

 private:
  std::string_view slice(uint64_t offset, uint64_t size) const {
    require_loadable(offset <= bytes_.size() && size <= bytes_.size() - offset, "it is cut short");
    return bytes_.substr(offset, size);
  }
  template <class T>
  std::vector<T> read(uint64_t offset, uint64_t size) const {
    const std::string_view bytes = slice(offset, size);
    std::vector<T> values(size / sizeof(T));
    std::copy_n(bytes.data(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
    return values;
  }

  std::string_view bytes_;
  std::string_view names_;
};

constexpr std::array kProtections{PROT_READ | PROT_EXEC, PROT_READ, PROT_READ | PROT_WRITE};

/// How a section is mapped, or PROT_NONE if it is not.
int protection_of(const Elf64_Shdr& section) {
  const bool is_data = section.sh_type == SHT_PROGBITS || section.sh_type == SHT_NOBITS;
  if (!is_data || (section.sh_flags & SHF_ALLOC) == 0) return PROT_NONE;
  if ((section.sh_flags & SHF_EXECINSTR) != 0) return PROT_READ | PROT_EXEC;
  return (section.sh_flags & SHF_WRITE) != 0 ? PROT_READ | PROT_WRITE : PROT_READ;
}

/// Where everything goes: the stubs, then the sections, in one run of pages for each protection.
struct Placement {
  explicit Placement(const ElfFile& file) : offsets(file.sections.size(), -1) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    int64_t size = std::ssize(file.symbols) * kStubBytes;
    for (size_t run = 0; run < kProtections.size(); ++run) {
      for (size_t i = 0; i < file.sections.size(); ++i) {
        const Elf64_Shdr& section = file.sections[i];
        if (protection_of(section) != kProtections[run]) continue;
        require_loadable(
            section.sh_size < uint64_t{1} << 31 && std::cmp_less_equal(section.sh_addralign, page),
            "a section is too large");
        offsets[i] =
            round_up(size, std::max(static_cast<int64_t>(section.sh_addralign), int64_t{64}));
        size = offsets[i] + static_cast<int64_t>(section.sh_size);
      }
      bounds[run + 1] = size = round_up(size, page);
    }
  }

  bool is_loaded(size_t section) const { return section < offsets.size() && offsets[section] >= 0; }

  std::vector<int64_t> offsets;
  std::array<int64_t, kProtections.size() + 1> bounds{};
};

void apply_relocations(const ElfFile& file, const Placement& placement, std::byte* base,
                       const std::vector<std::byte*>& addresses) {
  for (const Elf64_Shdr& table : file.sections) {
    if (table.sh_type != SHT_RELA || !placement.is_loaded(table.sh_info)) continue;
    const uint64_t size = file.sections[table.sh_info].sh_size;
    for (const Elf64_Rela& entry : file.entries<Elf64_Rela>(table)) {
      const size_t symbol = ELF64_R_SYM(entry.r_info);
      require_loadable(symbol < addresses.size() && entry.r_offset <= size,
                       "a relocation is damaged");
      relocate({.type = static_cast<uint32_t>(ELF64_R_TYPE(entry.r_info)),
                .place = base + placement.offsets[table.sh_info] + entry.r_offset,
                .room = static_cast<int64_t>(size - entry.r_offset),
                .addend = entry.r_addend,
                .symbol = addresses[symbol],
                .stub = base + symbol * kStubBytes,
                .is_external = file.symbols[symbol].st_shndx == SHN_UNDEF});
    }
  }
}

}  // namespace

LoadedObject::LoadedObject(std::string_view object) {
  const ElfFile file(object);
  const Placement placement(file);
  const int64_t size = placement.bounds.back();
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require_loadable(mapped != MAP_FAILED, "there is no memory for it");
  auto* base = static_cast<std::byte*>(mapped);
  memory_ = {base, [size](std::byte* start) { munmap(start, size); }};

  for (size_t i = 0; i < file.sections.size(); ++i) {
    if (!placement.is_loaded(i) || file.sections[i].sh_type == SHT_NOBITS) continue;
    const std::string_view contents = file.contents(file.sections[i]);
    std::memcpy(base + placement.offsets[i], contents.data(), contents.size());
  }

  std::vector<std::byte*> addresses(file.symbols.size());
  for (size_t i = 1; i < addresses.size(); ++i) {
    const Elf64_Sym& symbol = file.symbols[i];
    if (placement.is_loaded(symbol.st_shndx)) {
      addresses[i] = base + placement.offsets[symbol.st_shndx] + symbol.st_value;
      if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) exports_[file.name(symbol)] = addresses[i];
    } else if (symbol.st_shndx == SHN_UNDEF && file.name(symbol) != "_GLOBAL_OFFSET_TABLE_") {
      addresses[i] = static_cast<std::byte*>(find_external(file.name(symbol)));
    }
    write_stub(base + i * kStubBytes, addresses[i]);
  }
  apply_relocations(file, placement, base, addresses);

  __builtin___clear_cache(static_cast<char*>(mapped),
                          static_cast<char*>(mapped) + placement.bounds[1]);
  for (size_t run = 0; run < kProtections.size(); ++run) {
    const int64_t length = placement.bounds[run + 1] - placement.bounds[run];
    if (length == 0) continue;
    const int result = mprotect(base + placement.bounds[run], length, kProtections[run]);
    require_loadable(result == 0, std::strerror(errno));
  }
}

void* LoadedObject::find(const std::string& name) const {
  const auto found = exports_.find(name);
  return found == exports_.end() ? nullptr : found->second;
}

void* find_external(const std::string& name) {
  void* address = find_conversion(name);
  if (!address) address = dlsym(RTLD_DEFAULT, name.c_str());
  if (!address) {
    fail(ErrorKind::kRuntime,
         "no loaded library has the C function `{}`; load its library with RTLD_GLOBAL first",
         name);
  }
  return address;
}

std::vector<std::string> libraries_for(std::string_view object) {
  const ElfFile file(object);
  std::vector<std::string> paths;
  for (const Elf64_Sym& symbol : file.symbols) {
    if (symbol.st_shndx != SHN_UNDEF || symbol.st_name == 0) continue;
    Dl_info library{};
    void* address = dlsym(RTLD_DEFAULT, file.name(symbol).c_str());
    if (address && dladdr(address, &library) != 0) paths.emplace_back(library.dli_fname);
  }
  return paths;
}

}  // namespace tilewright::runtime
