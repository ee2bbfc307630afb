#include "tilewright/runtime/cache.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "tilewright/runtime/wire.h"
#include "tilewright/support/files.h"
#include "tilewright/support/integer.h"

namespace tilewright::runtime {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kShards = 64;
constexpr uintmax_t kShardBytes = (uintmax_t{1} << 30) / kShards;
constexpr uint64_t kStoresPerTrim = 16;

fs::path path_of(const std::string& folder, uint64_t hash) {
  return fmt::format("{}/compiled-1/{:02x}/{:016x}", folder, hash % kShards, hash);
}

/// What comes before the value in its file.
std::string heading(std::string_view key) { return encode(std::string(key)); }

/// Another process may be removing the same files, so errors are passed over.
void trim(const fs::path& shard) {
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (fs::directory_iterator it(shard, error), end; it != end; it.increment(error))
    files.emplace_back(it->last_write_time(error), it->path());
  std::ranges::sort(files, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, path] : files) {
    const uintmax_t size = fs::file_size(path, error);
    if (!error && (total += size) > kShardBytes) fs::remove(path, error);
  }
}

}  // namespace

uint64_t checksum(std::string_view bytes) {
  uint64_t hash = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof(word), bytes.size() - at));
    hash = hash_combine(hash, word);
  }
  return hash;
}

std::string cache_folder() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value ? value : "");
  };
  if (const std::string chosen = setting("TILEWRIGHT_CACHE"); !chosen.empty())
    return chosen == "off" ? "" : chosen;
  if (const std::string base = setting("XDG_CACHE_HOME"); !base.empty())
    return base + "/tilewright";
  const std::string home = setting("HOME");
  return home.empty() ? "" : home + "/.cache/tilewright";
}

std::optional<std::string> find_cached(std::string_view key) {
  const std::string folder = cache_folder();
  if (folder.empty()) return std::nullopt;
  const std::string file = try_read_file(path_of(folder, checksum(key))).value_or("");
  const std::string start = heading(key);
  if (!file.starts_with(start) || file.size() < start.size() + sizeof(uint64_t))
    return std::nullopt;
  const std::string_view rest = std::string_view(file).substr(start.size());
  const std::string_view value = rest.substr(sizeof(uint64_t));
  return decode<uint64_t>(rest) == checksum(value) ? std::optional<std::string>(value)
                                                   : std::nullopt;
}

void store_cached(std::string_view key, std::string_view value) {
  const std::string folder = cache_folder();
  if (folder.empty()) return;
  const uint64_t hash = checksum(key);
  const fs::path path = path_of(folder, hash);
  try {
    make_folders_for(path);
    write_file(path, heading(key) + encode(checksum(value)) + std::string(value));
  } catch (const Error& error) {
    if (static std::atomic_flag has_warned; !has_warned.test_and_set()) {
      std::fprintf(stderr,
                   "tilewright: compiled code will not be cached: %s (set TILEWRIGHT_CACHE to "
                   "another folder, or to `off`)\n",
                   error.what());
    }
  }
  if (hash / kShards % kStoresPerTrim == 0) trim(path.parent_path());
}

}  // namespace tilewright::runtime
