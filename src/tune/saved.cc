#include "tilewright/tune/saved.h"

#include <array>

#include "tilewright/runtime/cache.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/stored_arrays.h"

namespace tilewright {
namespace {

constexpr std::string_view kMagic = "Tilewright kernel\n";
/// Raise it with any change to what is saved, to `Image` or to `abi.h`.
constexpr uint64_t kVersion = 3;
/// The versions that added these to the end. Earlier ones still load.
constexpr uint64_t kAddedReference = 2;
constexpr uint64_t kAddedVariants = 3;

struct Saved {
  std::string script;
  std::string entry;
  std::string trace;
  Target target;
  std::string image;
  std::string narrow;  // Empty if there is no such variant.
  StoredArrays constants;
};

template <class Wire>
void transfer(Wire& wire, Saved& saved) {
  auto& [script, entry, trace, target, image, narrow, constants] = saved;
  wire(script, entry, trace, target, image, narrow, constants);
}

struct SavedVariant {
  std::string condition;
  std::vector<std::string> names;
  std::vector<int64_t> sizes;
  std::string trace;
};

template <class Wire>
void transfer(Wire& wire, SavedVariant& variant) {
  auto& [condition, names, sizes, trace] = variant;
  wire(condition, names, sizes, trace);
}

}  // namespace

std::string to_bytes(const Kernel& kernel) {
  const runtime::Executable& executable = kernel.executable();
  Saved saved{to_script(kernel.module()), kernel.entry(), kernel.trace(), kernel.target(),
              executable.image().serialize()};
  if (const runtime::Executable& narrow = executable.narrow(); &narrow != &executable)
    saved.narrow = narrow.image().serialize();
  saved.constants = stored(executable.constants());
  const auto reference =
      kernel.reference() ? std::optional(to_script(*kernel.reference())) : std::nullopt;
  std::vector<SavedVariant> variants;
  for (const Variant& variant : kernel.variants()) {
    SavedVariant& each =
        variants.emplace_back(SavedVariant{variant.condition, {}, {}, variant.trace});
    for (const auto& [name, size] : variant.sizes) {
      each.names.push_back(name);
      each.sizes.push_back(size);
    }
  }
  const std::string body =
      runtime::encode(saved) + runtime::encode(reference) + runtime::encode(variants);
  return std::string(kMagic) + runtime::encode(std::array{kVersion, runtime::checksum(body)}) +
         body;
}

Kernel kernel_from_bytes(std::string_view bytes) {
  using Heading = std::array<uint64_t, 2>;
  if (!bytes.starts_with(kMagic) || bytes.size() < kMagic.size() + sizeof(Heading))
    fail(ErrorKind::kArgument, "it is not a saved kernel");
  const auto [version, checksum] = runtime::decode<Heading>(bytes.substr(kMagic.size()));
  const std::string_view body = bytes.substr(kMagic.size() + sizeof(Heading));
  if (version < 1 || version > kVersion) {
    fail(ErrorKind::kArgument, "it has version {} of the format, not {}: compile the program again",
         version, kVersion);
  }
  if (checksum != runtime::checksum(body)) fail(ErrorKind::kArgument, "it is damaged or cut short");

  Saved saved;
  std::optional<std::string> reference;
  std::vector<SavedVariant> saved_variants;
  runtime::WireReader reader(body);
  reader(saved);
  if (version >= kAddedReference) reader(reference);
  if (version >= kAddedVariants) reader(saved_variants);
  std::vector<Variant> variants;
  for (const auto& [condition, names, sizes, trace] : saved_variants) {
    variants.push_back({condition, {}, trace});
    for (size_t i = 0; i < names.size(); ++i) variants.back().sizes[names[i]] = sizes.at(i);
  }
  saved.target.check_runs_here();
  const runtime::NamedArrays constants = restored(std::move(saved.constants));
  std::function<runtime::Image()> narrow;
  if (!saved.narrow.empty())
    narrow = [image = std::move(saved.narrow)] { return runtime::Image::deserialize(image); };
  return Kernel{parse_module(saved.script),
                saved.entry,
                saved.trace,
                runtime::Executable(runtime::Image::deserialize(saved.image), constants, narrow),
                saved.target,
                {},
                reference ? std::optional(parse_module(*reference)) : std::nullopt}
      .with_variants(std::move(variants));
}

void save(const Kernel& kernel, const std::string& path) { write_file(path, to_bytes(kernel)); }

Kernel load_kernel(const std::string& path) {
  const std::string bytes = read_file(path);
  try {
    return kernel_from_bytes(bytes);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load {}: {}", path, error.message());
  }
}

}  // namespace tilewright
