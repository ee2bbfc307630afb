#include "tilewright/support/files.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tilewright/support/error.h"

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

void write_file(const std::string& path, std::string_view bytes, bool is_executable) {
  int error = 0;
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    error = pour(open(path.c_str(), O_WRONLY | O_CLOEXEC), bytes);  // A device or a pipe.
  } else {
    static std::atomic<uint64_t> serial =
        std::chrono::system_clock::now().time_since_epoch().count();
    const std::string draft = fmt::format("{}.{}-{:x}.part", path, getpid(), serial++);
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    error = pour(open(draft.c_str(), flags, is_executable ? 0777 : 0666), bytes);
    if (error == 0 && rename(draft.c_str(), path.c_str()) != 0) error = errno;
    if (error != 0) unlink(draft.c_str());
  }
  if (error != 0) fail(ErrorKind::kRuntime, "cannot write {}: {}", path, std::strerror(error));
}

std::string installed_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(installed_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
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
