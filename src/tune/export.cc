#include "tilewright/tune/export.h"

#include <algorithm>
#include <iterator>

#include "tilewright/codegen/cpu.h"
#include "tilewright/runtime/cache.h"
#include "tilewright/runtime/features.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/c_interface.h"

namespace tilewright {
namespace {

bool is_foreign(const Target& target) { return target.is_arm() != runtime::kHostIsArm; }

/// Runs the C compiler for the target's architecture, to do `job`.
void run_compiler(const Target& target, std::vector<std::string> words, const std::string& job) {
  const char* cross = target.is_arm() ? "aarch64-linux-gnu-gcc" : "x86_64-linux-gnu-gcc";
  words.insert(words.begin(), is_foreign(target) ? cross : "cc");
  const std::optional<ProgramOutput> output = run_program(words);
  if (!output) {
    fail(ErrorKind::kRuntime, "cannot {} without `{}`, which is not on the PATH: {}", job, words[0],
         !is_foreign(target) ? "install a C compiler, or export with shared=False (--no-shared)"
         : target.is_arm()   ? "on Debian, install g++-aarch64-linux-gnu"
                             : "on Debian, install g++-x86-64-linux-gnu");
  }
  if (!output->succeeded) fail(ErrorKind::kRuntime, "cannot {}: {}", job, output->text);
}

/// The threads and scratch memory for another architecture, from the sources that are installed.
std::string foreign_runtime(const Target& target) {
  const std::string folder = installed_folder() + "/include";
  const std::string key = fmt::format("runtime {} {}", build_id(), target.triple);
  if (std::optional<std::string> cached = runtime::find_cached(key)) return *std::move(cached);
  std::string source;
  for (const char* name : {"exported", "features", "memory", "processors", "threads"})
    source += fmt::format("#include \"tilewright/runtime/bare/{}.cc\"\n", name);
  const TemporaryFolder work;
  write_file(work / "runtime.cc", source);
  run_compiler(target,
               {"-c", "-std=c++20", "-O2", "-fPIC", "-fno-exceptions", "-ffunction-sections", "-I",
                folder, "-o", work / "runtime.o", work / "runtime.cc"},
               "compile the runtime for " + target.triple);
  const std::string object = read_file(work / "runtime.o");
  runtime::store_cached(key, object);
  return object;
}

std::string static_library(const Kernel& kernel, CFunction function) {
  const runtime::Executable& executable = kernel.executable();
  std::vector<ArchiveMember> members;
  const auto add_runtime = [&](const char* name) {
    std::ranges::move(read_archive(read_file(installed_folder() + "/" + name)),
                      std::back_inserter(members));
  };
  if (is_foreign(kernel.target())) {
    members.push_back({"runtime.o", foreign_runtime(kernel.target())});
  } else {
    add_runtime("libtilewright-bare.a");
  }
  if (kernel.target().gpu) {
    add_runtime("libtilewright-cuda.a");
    function.images = runtime::encode(
        std::vector{executable.image().serialize(), executable.narrow().image().serialize()});
  } else {
    // Its entry points get names of their own, so that a program can link several kernels.
    const std::string suffix = "." + function.name;
    members.push_back(
        {"kernel.o",
         generate_cpu(kernel.lowered(), kernel.target(), CpuFormat::kObject, suffix).bytes});
    function.run = runtime::kRunSymbol + suffix;
    if (!executable.image().prepared_bytes.empty())
      function.prepare = runtime::kPrepareSymbol + suffix;
    function.features = kernel.target().feature_bits();
  }
  members.push_back({"function.o", object_for(function, kernel.target().triple)});
  return write_archive(members);
}

std::string shared_library(const Kernel& kernel, const std::string& name,
                           const std::string& archive) {
  const TemporaryFolder folder;
  write_file(folder / "in.a", archive);
  write_file(folder / "symbols", fmt::format("{{ global: \"{}\"; local: *; }};", name));
  // Its threads live as long as the process does, so it is never unloaded.
  std::vector<std::string> words{"-shared",
                                 "-s",
                                 "-u",
                                 name,
                                 "-o",
                                 folder / "out.so",
                                 folder / "in.a",
                                 "-Wl,--gc-sections,-z,nodelete,-soname,lib" + name + ".so",
                                 "-Xlinker",
                                 "--version-script=" + folder / "symbols"};
  std::ranges::move(libraries_to_link(kernel), std::back_inserter(words));
  run_compiler(kernel.target(), words, "link lib" + name + ".so");
  return read_file(folder / "out.so");
}

}  // namespace

std::vector<std::string> export_kernel(const Kernel& kernel, const std::string& path, bool shared) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const std::string name = path.substr(folder.size());
  const CInterface interface(kernel, name);
  const std::string archive = static_library(kernel, interface.function);
  const std::string linked = shared ? shared_library(kernel, name, archive) : "";
  std::vector<NewFile> files{{path + ".h", interface.header},
                             {folder + "lib" + name + ".a", archive}};
  if (shared) files.push_back({folder + "lib" + name + ".so", linked});
  make_folders_for(path);
  write_files(files);
  std::vector<std::string> paths(files.size());
  std::ranges::transform(files, paths.begin(), &NewFile::path);
  return paths;
}

}  // namespace tilewright
