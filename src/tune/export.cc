#include "tilewright/tune/export.h"

#include <algorithm>
#include <iterator>

#include "tilewright/codegen/cpu.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/c_interface.h"

namespace tilewright {
namespace {

std::string static_library(const Kernel& kernel, CFunction function) {
  const runtime::Executable& executable = kernel.executable();
  std::vector<ArchiveMember> members;
  const auto add_runtime = [&](const char* name) {
    std::ranges::move(read_archive(read_file(installed_folder() + "/" + name)),
                      std::back_inserter(members));
  };
  add_runtime("libtilewright-bare.a");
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
    for (size_t i = 0; i < std::size(runtime::kFeatures); ++i)
      function.features |= uint64_t{kernel.target().has_feature(runtime::kFeatures[i].name)} << i;
  }
  members.push_back({"function.o", object_for(function)});
  return write_archive(members);
}

std::string shared_library(const Kernel& kernel, const std::string& name,
                           const std::string& archive) {
  const TemporaryFolder folder;
  write_file(folder / "in.a", archive);
  write_file(folder / "symbols", fmt::format("{{ global: \"{}\"; local: *; }};", name));
  // Its threads live as long as the process does, so it is never unloaded.
  std::vector<std::string> words{"cc",
                                 "-shared",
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
  const std::optional<ProgramOutput> output = run_program(words);
  if (!output) {
    fail(ErrorKind::kRuntime,
         "a shared library is linked by `cc`, which is not on the PATH: install a C "
         "compiler, or export with shared=False (--no-shared)");
  }
  if (!output->succeeded) fail(ErrorKind::kRuntime, "cannot link lib{}.so: {}", name, output->text);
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
