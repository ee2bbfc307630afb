#include "tilewright/runtime/cuda/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <dlfcn.h>

#include "tilewright/runtime/cache.h"
#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/files.h"

namespace tilewright::runtime::cuda {
namespace {

using Words = std::vector<std::string>;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string toolkit() {
  return setting("CUDA_HOME").empty() ? "/usr/local/cuda" : setting("CUDA_HOME");
}

/// Both compilers take these. Nothing is traded for speed but the rounding between a product and a
/// sum.
Words options_for(const DeviceCode& code, Stage stage) {
  const std::string arch = stage == Stage::kPtx ? "compute" + code.arch.substr(2) : code.arch;
  Words options{"--gpu-architecture=" + arch, "--std=c++17", "--fmad=true", "--prec-div=true",
                "--prec-sqrt=true",           "--ftz=false"};
  if (stage == Stage::kBinary) options.emplace_back("--ptxas-options=-v");
  return options;
}

[[noreturn]] void reject(const char* compiler, const DeviceCode& code, const std::string& log) {
  fail(ErrorKind::kProgram, "{} cannot compile this for {}:\n{}", compiler, code.arch, log);
}

class Nvrtc {
 public:
  /// Null if there is none.
  static const Nvrtc* find() {
    static const Nvrtc* const instance = [] {
      const std::string packages = installed_folder() + "/../nvidia/";
      const Words usual{packages + "cu13/lib/libnvrtc.so.13", "libnvrtc.so.13",
                        toolkit() + "/lib64/libnvrtc.so",
                        packages + "cuda_nvrtc/lib/libnvrtc.so.12", "libnvrtc.so.12"};
      const std::string chosen = setting("TILEWRIGHT_NVRTC");
      void* library = nullptr;
      for (const std::string& path : chosen.empty() ? usual : Words{chosen}) {
        if (!library) library = dlopen(path.c_str(), RTLD_NOW);
      }
      return library && dlsym(library, "nvrtcGetSupportedArchs") ? new Nvrtc(library) : nullptr;
    }();
    return instance;
  }

  static const Nvrtc& get() {
    if (const Nvrtc* found = find()) return *found;
    fail(
        ErrorKind::kRuntime,
        "there is no NVRTC to compile CUDA source: run `pip install \"tilewright[cuda]\"`, install "
        "the CUDA toolkit, or set TILEWRIGHT_NVRTC to the path of libnvrtc.so");
  }

  const std::string& description() const { return description_; }

  bool knows(const std::string& arch) const {
    return std::ranges::count(capabilities_, std::strtol(arch.c_str() + 3, nullptr, 10)) > 0;
  }

  void compile(DeviceCode& code, Stage stage) const {
    Words options = options_for(code, stage);
    // Its own cache would start the driver, and would lose the assembler's log.
    if (version_ >= std::pair(12, 9)) options.emplace_back("--no-cache");
    std::vector<const char*> pointers;
    for (const std::string& option : options) pointers.push_back(option.c_str());
    void* program = nullptr;
    require("nvrtcCreateProgram", &program, code.source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    const std::shared_ptr<void> owner(program,
                                      [this](void* held) { call("nvrtcDestroyProgram", &held); });
    const int result =
        call("nvrtcCompileProgram", program, static_cast<int>(pointers.size()), pointers.data());
    const auto fetch = [&](const std::string& what) {
      size_t size = 0;
      require("nvrtcGet" + what + "Size", program, &size);
      std::string bytes(size, '\0');
      require("nvrtcGet" + what, program, bytes.data());
      if (what != "CUBIN" && bytes.ends_with('\0')) bytes.pop_back();
      return bytes;
    };
    if (result != 0) reject("NVRTC", code, fetch("ProgramLog"));
    code.ptx = fetch("PTX");
    if (stage == Stage::kPtx) return;
    code.binary = fetch("CUBIN");
    code.log = fetch("ProgramLog");
  }

 private:
  explicit Nvrtc(void* library) : library_(library) {
    require("nvrtcVersion", &version_.first, &version_.second);
    int count = 0;
    require("nvrtcGetNumSupportedArchs", &count);
    capabilities_.resize(count);
    require("nvrtcGetSupportedArchs", capabilities_.data());

    Dl_info where{};
    dladdr(dlsym(library, "nvrtcVersion"), &where);
    const std::filesystem::path path = std::filesystem::canonical(where.dli_fname);
    const std::string release = fmt::format("{}.{}", version_.first, version_.second);
    description_ = fmt::format("NVRTC {}, {} ({} bytes)", release, path.string(), file_size(path));
    // It asks for this library by name alone, and a package's folder is not on the loader's path.
    dlopen((path.parent_path() / ("libnvrtc-builtins.so." + release)).c_str(), RTLD_NOW);
  }

  template <class... Args>
  int call(const std::string& name, Args... args) const {
    return reinterpret_cast<int (*)(Args...)>(dlsym(library_, name.c_str()))(args...);
  }

  template <class... Args>
  void require(const std::string& name, Args... args) const {
    if (const int result = call(name, args...); result != 0)
      fail(ErrorKind::kRuntime, "{} failed with error {}", name, result);
  }

  void* library_;
  std::pair<int, int> version_;
  std::vector<int> capabilities_;
  std::string description_;
};

class Nvcc {
 public:
  static const Nvcc& get() {
    static const Nvcc instance;
    return instance;
  }

  const std::string& description() const { return description_; }

  void compile(DeviceCode& code, Stage stage) const {
    const TemporaryFolder folder;
    write_file(folder / "kernel.cu", code.source);
    Words words = options_for(code, stage);
    words.insert(words.begin(), {program_, folder / "kernel.cu"});
    if (stage == Stage::kPtx) words.insert(words.end(), {"--ptx", "-o", folder / "kernel.ptx"});
    if (stage == Stage::kBinary)
      words.insert(words.end(),
                   {"--cubin", "-o", folder / "kernel.cubin", "--keep", "--keep-dir", folder / ""});
    const ProgramOutput output = run_program(words).value_or(ProgramOutput{});
    if (!output.succeeded) reject("nvcc", code, output.text);
    code.ptx = read_file(folder / "kernel.ptx");
    if (stage == Stage::kPtx) return;
    code.binary = read_file(folder / "kernel.cubin");
    code.log = output.text;
  }

 private:
  Nvcc() {
    for (const std::string& program : {std::string("nvcc"), toolkit() + "/bin/nvcc"}) {
      const std::optional<ProgramOutput> output = run_program({program, "--version"});
      const size_t at = output ? output->text.find("release") : std::string::npos;
      if (at == std::string::npos) continue;
      program_ = program;
      description_ = program + " " + output->text.substr(at, output->text.find('\n', at) - at);
      return;
    }
    fail(ErrorKind::kRuntime,
         "there is no nvcc on the PATH or in {}/bin: install the CUDA toolkit, or use NVRTC",
         toolkit());
  }

  std::string program_;
  std::string description_;
};

/// The number before `label`, or 0.
int64_t number_before(std::string_view text, std::string_view label) {
  const size_t end = text.find(label);
  if (end == std::string_view::npos) return 0;
  return std::strtoll(text.data() + text.find_last_not_of("0123456789", end - 1) + 1, nullptr, 10);
}

}  // namespace

Compiler compiler_named(const std::string& name) {
  const bool is_open = name.empty() || name == "none";
  const std::string chosen = is_open ? setting("TILEWRIGHT_CUDA_COMPILER") : name;
  if (chosen.empty() || chosen == "nvrtc") return Compiler::kNvrtc;
  if (chosen == "nvcc") return Compiler::kNvcc;
  fail(ErrorKind::kArgument, "{} is `{}`; expected `nvrtc` or `nvcc`",
       is_open ? "TILEWRIGHT_CUDA_COMPILER" : "the target's compiler", chosen);
}

std::string describe(Compiler compiler) {
  return compiler == Compiler::kNvcc ? Nvcc::get().description() : Nvrtc::get().description();
}

void compile(DeviceCode& code, Stage stage) {
  const Compiler compiler = compiler_named(code.compiler);
  WireWriter key;
  key(describe(compiler), options_for(code, stage), code.source);
  if (const std::optional<std::string> cached = find_cached(key.bytes)) {
    WireReader{*cached}(code.ptx, code.binary, code.log);
    return;
  }
  code.binary = code.log = "";
  compiler == Compiler::kNvcc ? Nvcc::get().compile(code, stage)
                              : Nvrtc::get().compile(code, stage);
  WireWriter value;
  value(code.ptx, code.binary, code.log);
  store_cached(key.bytes, value.bytes);
}

void precompile(DeviceCode& code) {
  if (code.kernels.empty() || code.compiler == "none") return;
  const bool is_nvcc = compiler_named(code.compiler) == Compiler::kNvcc;
  if (is_nvcc || (Nvrtc::find() && Nvrtc::find()->knows(code.arch)))
    compile(code, is_simulated() ? Stage::kPtx : Stage::kBinary);
}

std::string Resources::text() const {
  return fmt::format(
      "{}: {} registers, {} bytes of static shared memory, {} of stack, {} of spills{}", kernel,
      registers, static_shared, stack, spill_stores + spill_loads,
      is_serialised ? ", and serialised wgmma" : "");
}

std::vector<Resources> resources_of(const DeviceCode& code) {
  std::string log = code.log;
  if (log.empty() && !code.kernels.empty()) {
    DeviceCode copy = code;
    compile(copy, Stage::kBinary);
    log = copy.log;
  }
  std::vector<Resources> all;
  for (const DeviceKernel& kernel : code.kernels) {
    const size_t start = log.find("Function properties for " + kernel.name + "\n");
    const std::string_view rest = std::string_view(log).substr(std::min(start, log.size()));
    const std::string_view part = rest.substr(0, rest.find('\n', rest.find(" registers")));
    all.push_back({kernel.name, number_before(part, " registers"),
                   number_before(part, " bytes smem"), number_before(part, " bytes stack frame"),
                   number_before(part, " bytes spill stores"),
                   number_before(part, " bytes spill loads")});
    for (size_t note = 0; (note = log.find("are serialized", note + 1)) != std::string::npos;)
      all.back().is_serialised |= log.find("'" + kernel.name + "'", note) < log.find('\n', note);
  }
  return all;
}

}  // namespace tilewright::runtime::cuda
