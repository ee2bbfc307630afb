// Whole files, and other programs. A failure is a kRuntime error that names the path and the cause.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

std::string read_file(const std::string& path);
/// Nothing, if it cannot be read.
std::optional<std::string> try_read_file(const std::string& path);
/// Makes any folders that are missing above a file.
void make_folders_for(const std::string& path);
/// A reader sees the old file or the new one, and never a part.
void write_file(const std::string& path, std::string_view bytes);

struct NewFile {
  std::string path;
  std::string_view bytes;
};
/// The same, and none is replaced until all are written.
void write_files(const std::vector<NewFile>& files);

/// The folder of the library or program that holds this code.
std::string installed_folder();
/// Tells that file from any other build of it.
const std::string& build_id();

/// A new folder, which is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

struct ProgramOutput {
  bool succeeded = false;
  std::string text;  // Of both its streams.
};
/// Runs a program on the PATH, with no shell. Nothing, if there is no such program.
std::optional<ProgramOutput> run_program(std::vector<std::string> words);

}  // namespace tilewright
