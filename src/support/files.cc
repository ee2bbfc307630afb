#include "tilewright/support/files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <span>

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"

namespace tilewright {
namespace {

/// Reads to the end, and closes the file. On failure, `errno` says why.
std::optional<std::string> drain(int file) {
  if (file < 0) return std::nullopt;
  std::string bytes;
  std::array<char, 1 << 16> piece;
  ssize_t count = 0;
  while ((count = read(file, piece.data(), piece.size())) > 0 || (count < 0 && errno == EINTR)) {
    if (count > 0) bytes.append(piece.data(), count);
  }
  const int error = errno;
  close(file);
  errno = error;
  return count == 0 ? std::optional(std::move(bytes)) : std::nullopt;
}

/// Writes everything, and closes the file. It returns 0, or the number of the error.
int pour(int file, std::string_view bytes) {
  if (file < 0) return errno;
  int error = 0;
  while (!bytes.empty() && error == 0) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count >= 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) error = errno;
  }
  return close(file) != 0 && error == 0 ? errno : error;
}

/// If the loaded file holds this very function, copies the hash that the linker put in its notes.
int find_build_id(dl_phdr_info* file, size_t /*size*/, void* text) {
  const std::span segments(file->dlpi_phdr, file->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(find_build_id) - file->dlpi_addr;
  if (std::ranges::none_of(segments,
                           [&](const Elf64_Phdr& it) { return here - it.p_vaddr < it.p_memsz; }))
    return 0;
  for (const Elf64_Phdr& segment : segments) {
    for (uintptr_t at = 0; segment.p_type == PT_NOTE && at < segment.p_memsz;) {
      const auto* note =
          reinterpret_cast<const Elf64_Nhdr*>(file->dlpi_addr + segment.p_vaddr + at);
      const std::span hash(reinterpret_cast<const uint8_t*>(note + 1) + round_up(note->n_namesz, 4),
                           note->n_descsz);
      for (const uint8_t byte : hash.first(note->n_type == NT_GNU_BUILD_ID ? hash.size() : 0))
        *static_cast<std::string*>(text) += fmt::format("{:02x}", byte);
      at += sizeof(*note) + round_up(note->n_namesz, 4) + round_up(note->n_descsz, 4);
    }
  }
  return 1;
}

}  // namespace

std::optional<std::string> try_read_file(const std::string& path) {
  return drain(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

std::string read_file(const std::string& path) {
  std::optional<std::string> bytes = try_read_file(path);
  if (!bytes) fail(ErrorKind::kRuntime, "cannot read {}: {}", path, std::strerror(errno));
  return std::move(*bytes);
}

void make_folders_for(const std::string& path) {
  std::error_code problem;
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  if (!folder.empty()) std::filesystem::create_directories(folder, problem);
  if (problem)
    fail(ErrorKind::kRuntime, "cannot make the folder {}: {}", folder.string(), problem.message());
}

void write_file(const std::string& path, std::string_view bytes) { write_files({{path, bytes}}); }

void write_files(const std::vector<NewFile>& files) {
  static std::atomic<uint64_t> serial = std::chrono::system_clock::now().time_since_epoch().count();
  std::vector<std::string> drafts(files.size());
  const auto require = [&](int error, const std::string& path) {
    if (error == 0) return;
    for (const std::string& draft : drafts) unlink(draft.c_str());
    fail(ErrorKind::kRuntime, "cannot write {}: {}", path, std::strerror(error));
  };
  for (size_t i = 0; i < files.size(); ++i) {
    const auto& [path, bytes] = files[i];
    std::error_code ignored;
    const auto status = std::filesystem::status(path, ignored);
    if (is_other(status) || is_directory(status)) {
      require(pour(open(path.c_str(), O_WRONLY | O_CLOEXEC), bytes), path);  // A device or a pipe.
    } else {
      drafts[i] = fmt::format("{}.{}-{:x}.part", path, getpid(), serial++);
      require(pour(open(drafts[i].c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), bytes),
              path);
    }
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (!drafts[i].empty() && rename(drafts[i].c_str(), files[i].path.c_str()) != 0)
      require(errno, files[i].path);
  }
}

std::string installed_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(installed_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

const std::string& build_id() {
  static const std::string id = [] {
    std::string found;
    dl_iterate_phdr(find_build_id, &found);
    TW_ASSERT(!found.empty());
    return found;
  }();
  return id;
}

TemporaryFolder::TemporaryFolder() {
  const char* root = std::getenv("TMPDIR");
  path_ = std::string(root && *root ? root : "/tmp") + "/tilewright-XXXXXX";
  if (!mkdtemp(path_.data()))
    fail(ErrorKind::kRuntime, "cannot make the folder {}: {}", path_, std::strerror(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::optional<ProgramOutput> run_program(std::vector<std::string> words) {
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail(ErrorKind::kRuntime, "cannot run {}: {}", words[0], std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string text = drain(ends[0]).value_or("");
  if (error == ENOENT) return std::nullopt;
  if (error != 0) fail(ErrorKind::kRuntime, "cannot run {}: {}", words[0], std::strerror(error));
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  return ProgramOutput{status == 0, std::move(text)};
}

}  // namespace tilewright
