// What compilers made, kept on disk.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright::runtime {

/// TILEWRIGHT_CACHE, or else a folder under the user's cache folder. Empty if caching is off.
std::string cache_folder();

/// An entry holds its whole key and a checksum, so a damaged or foreign one is only a miss. The key
/// must hold everything that the value depends on. Any number of processes may share the cache.
std::optional<std::string> find_cached(std::string_view key);
/// A cache that cannot be written gets one warning. Past a gigabyte, the oldest entries go.
void store_cached(std::string_view key, std::string_view value);

/// A hash that is the same in every process and release.
uint64_t checksum(std::string_view bytes);

}  // namespace tilewright::runtime
