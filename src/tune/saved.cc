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
constexpr uint64_t kVersion = 2;
/// It had no `Origin`.
constexpr uint64_t kFirstVersion = 1;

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

/// It follows `Saved`.
struct Origin {
  std::optional<std::string> reference;
};

template <class Wire>
void transfer(Wire& wire, Origin& origin) {
  auto& [reference] = origin;
  wire(reference);
}

}  // namespace

std::string to_bytes(const Kernel& kernel) {
  const runtime::Executable& executable = kernel.executable();
  Saved saved{to_script(kernel.module()), kernel.entry(), kernel.trace(), kernel.target(),
              executable.image().serialize()};
  if (const runtime::Executable& narrow = executable.narrow(); &narrow != &executable)
    saved.narrow = narrow.image().serialize();
  saved.constants = stored(executable.constants());
  Origin origin;
  if (kernel.reference()) origin.reference = to_script(*kernel.reference());
  const std::string body = runtime::encode(saved) + runtime::encode(origin);
  return std::string(kMagic) + runtime::encode(std::array{kVersion, runtime::checksum(body)}) +
         body;
}

Kernel kernel_from_bytes(std::string_view bytes) {
  using Heading = std::array<uint64_t, 2>;
  if (!bytes.starts_with(kMagic) || bytes.size() < kMagic.size() + sizeof(Heading))
    fail(ErrorKind::kArgument, "it is not a saved kernel");
  const auto [version, checksum] = runtime::decode<Heading>(bytes.substr(kMagic.size()));
  const std::string_view body = bytes.substr(kMagic.size() + sizeof(Heading));
  if (version != kVersion && version != kFirstVersion) {
    fail(ErrorKind::kArgument, "it has version {} of the format, not {}: compile the program again",
         version, kVersion);
  }
  if (checksum != runtime::checksum(body)) fail(ErrorKind::kArgument, "it is damaged or cut short");

  Saved saved;
  Origin origin;
  runtime::WireReader reader(body);
  reader(saved);
  if (version != kFirstVersion) reader(origin);
  saved.target.check_runs_here();
  const runtime::NamedArrays constants = restored(std::move(saved.constants));
  std::function<runtime::Image()> narrow;
  if (!saved.narrow.empty())
    narrow = [image = std::move(saved.narrow)] { return runtime::Image::deserialize(image); };
  return {parse_module(saved.script),
          saved.entry,
          saved.trace,
          runtime::Executable(runtime::Image::deserialize(saved.image), constants, narrow),
          saved.target,
          {},
          origin.reference ? std::optional(parse_module(*origin.reference)) : std::nullopt};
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
