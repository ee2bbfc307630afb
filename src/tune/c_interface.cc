#include "tilewright/tune/c_interface.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <dlfcn.h>

#include "tilewright/runtime/memory.h"
#include "tilewright/support/integer.h"

namespace tilewright {
namespace {

using runtime::Formula;
using runtime::Parameter;
using Kind = runtime::SlotSource::Kind;

/// Of C and C++, with the macros that their compilers and usual headers define.
constexpr std::string_view kReserved =
    " EOF I NULL alignas alignof and asm auto bitand bitor bool break case catch char class compl "
    "complex concept const consteval constexpr constinit continue decltype default delete do "
    "double "
    "else enum errno explicit export extern false float for friend goto if inline int linux long "
    "main mutable namespace new noexcept not nullptr operator or private protected public register "
    "requires restrict return short signed sizeof static struct switch template this throw true "
    "try "
    "typedef typeid typename typeof union unix unsigned using virtual void volatile while xor ";

bool is_word_character(char c) { return c == '_' || (c > 0 && std::isalnum(c) != 0); }

bool is_free_identifier(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, is_word_character) &&
         std::isalpha(name[0]) != 0 && !name.ends_with("_t") && !name.ends_with("_cast") &&
         !name.starts_with("TILEWRIGHT_") &&
         kReserved.find(" " + name + " ") == std::string_view::npos;
}

/// Text that can neither end a comment nor start a line.
std::string in_comment(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const char last = safe.empty() ? ' ' : safe.back();
    if ((c == '/' && last == '*') || (c == '*' && last == '/') || (c == '?' && last == '?'))
      safe += ' ';
    safe += static_cast<unsigned char>(c) < ' ' || c == '\\' ? ' ' : c;
  }
  return safe;
}

std::string c_type(DType dtype) {
  if (dtype.is_handle()) return "void";
  if (dtype.is_bool()) return "bool";
  if (dtype.is_float())
    return dtype.bits == 16 ? "uint16_t" : dtype.bits == 32 ? "float" : "double";
  return dtype.element().name() + "_t";
}

bool mentions(const std::vector<Formula>& formulas, int64_t symbol) {
  return std::ranges::any_of(formulas,
                             [&](const Formula& formula) { return formula.mentions(symbol); });
}

class Designer {
 public:
  Designer(const Kernel& kernel, CFunction& function)
      : kernel_(kernel),
        signature_(kernel.signature()),
        function_(function),
        constants_(kernel.executable().constants()),
        fixed_(runtime::infer_symbols(signature_, constants_, 0)) {
    for (const Parameter& parameter : signature_.parameters) add_parameter(parameter);
    const std::vector<runtime::Slot> otherwise = runtime::infer_symbols(signature_, constants_, 1);
    for (size_t i = 0; i < fixed_.size(); ++i) {
      if (fixed_[i].integer == otherwise[i].integer) {
        function.sources.push_back({Kind::kFixed, -1, fixed_[i].integer});
      } else {
        add_symbol(static_cast<int>(i));
      }
    }
    for (const int64_t bytes : kernel.executable().image().prepared_bytes)
      function.sources.push_back({Kind::kPrepared, -1, bytes});
    runtime::SlotSource& last =
        function.sources.emplace_back(runtime::SlotSource{Kind::kResult, -1, -1});
    if (const DType result = signature_.result; !result.is_void()) {
      const DType wide = result.is_float() ? kFloat64 : result.is_signed() ? kInt64 : kUInt64;
      last.argument = add_argument(kHandle, c_type(wide) + "*", "result",
                                   "Receives the result, unless it is null.");
    }
    if (kernel.target().gpu)
      last.value =
          add_argument(kHandle, "void*", "stream", "The cudaStream_t on which the work is queued.");
    if (function.sources.size() > runtime::kMaxExportedSlots)
      fail(ErrorKind::kArgument, "an exported function may have up to {} parameters and symbols",
           runtime::kMaxExportedSlots);
  }

  std::string header() const {
    const Target& target = kernel_.target();
    std::string links;
    for (const std::string& library : libraries_to_link(kernel_)) links += " " + library;
    std::string assertions;
    for (int status = 0; const std::string& message : kernel_.executable().image().messages)
      assertions += fmt::format("\n *   {}: {}", ++status, in_comment(message));
    if (!assertions.empty()) assertions = " A failed assertion gives its number:" + assertions;
    return fmt::format(
        R"(/* Written by Tilewright. Link with lib{0}.so, or with lib{0}.a{1}. */
#ifndef TILEWRIGHT_EXPORT_{0}_H
#define TILEWRIGHT_EXPORT_{0}_H

#include <stdbool.h>
#include <stdint.h>

#define TILEWRIGHT_OUT_OF_MEMORY ({2})
#define TILEWRIGHT_DEVICE_ERROR ({3}) /* The reason is printed on stderr. */
#define TILEWRIGHT_WRONG_PROCESSOR ({4}) /* It lacks instructions that the code uses. */
#define TILEWRIGHT_BAD_ARGUMENT ({5}) /* A null array, a size out of range, or a bad setting. */

#ifdef __cplusplus
extern "C" {{
#endif

/* {6}
 *
 * Compiled for {7}.
 * Arrays are in {8} memory, and row-major unless strides are given. One that is written must
 * overlap no other. Any number of threads may call it at once.
 *{9}
 *
 * It returns 0, or one of the codes above.{10}
 */
int {0}({11});

#ifdef __cplusplus
}}
#endif

#endif
)",
        function_.name, links, runtime::kOutOfMemory, runtime::kDeviceError,
        runtime::kWrongProcessor, runtime::kBadArgument, in_comment(signature_.text()),
        in_comment(target.description()), target.gpu ? "the current device's" : "the host's",
        notes_, assertions, declarations_.empty() ? "void" : declarations_);
  }

 private:
  int64_t add_argument(DType dtype, const std::string& type, std::string name,
                       const std::string& note) {
    std::ranges::replace_if(name, std::not_fn(is_word_character), '_');
    if (name.empty() || std::isalpha(name[0]) == 0 || name.starts_with("TILEWRIGHT_"))
      name.insert(0, "x");
    while (!is_free_identifier(name) || !names_.insert(name).second) name += '_';
    declarations_ += fmt::format("{}{} {}", declarations_.empty() ? "" : ", ", type, name);
    notes_ += fmt::format("\n * @param {} {}", name, in_comment(note));
    function_.arguments.push_back(dtype);
    return std::ssize(function_.arguments) - 1;
  }

  std::string list_of(const std::vector<Formula>& formulas) const {
    std::string text;
    for (const Formula& formula : formulas)
      text += (text.empty() ? "" : ", ") + signature_.text(formula);
    return "[" + text + "]";
  }

  void add_parameter(const Parameter& parameter) {
    const DType dtype = parameter.dtype;
    const int64_t offset = parameter.offset.evaluate(fixed_.data()) * dtype.bytes();
    if (parameter.is_constant) {
      const runtime::Array array = constants_.at(parameter.name).on(runtime::kHost);
      std::string& data = function_.data;
      data.resize(round_up(std::ssize(data), runtime::kCacheLine));
      function_.sources.push_back({Kind::kConstant, -1, std::ssize(data) - offset});
      data.append(reinterpret_cast<const char*>(array.data()), array.bytes());
    } else if (parameter.is_array) {
      const std::string note = fmt::format(
          "{}: {}{}{}.", parameter.is_written ? "Written" : "Read", dtype.name(),
          list_of(parameter.shape),
          parameter.strides.empty() ? "" : ", with strides " + list_of(parameter.strides));
      const std::string type = (parameter.is_written ? "" : "const ") + c_type(dtype) + "*";
      function_.sources.push_back(
          {Kind::kArray, add_argument(kHandle, type, parameter.name, note), offset});
    } else {
      const DType passed = dtype.is_float() && dtype.bits == 16 ? kFloat32 : dtype;
      const std::string type = c_type(passed) + (dtype.is_handle() ? "*" : "");
      function_.sources.push_back(
          {Kind::kScalar, add_argument(passed, type, parameter.name, dtype.name() + ".")});
    }
  }

  void add_symbol(int symbol) {
    const auto& [name, limit] = signature_.symbols[symbol];
    bool is_extent = false;
    bool is_stride = false;
    int64_t argument = -1;
    for (size_t i = 0; const Parameter& parameter : signature_.parameters) {
      is_extent |= mentions(parameter.shape, symbol);
      is_stride |= mentions(parameter.strides, symbol);
      if (parameter.symbol == symbol) argument = function_.sources[i].argument;
      ++i;
    }
    if (argument < 0 && !is_extent && !is_stride)
      return function_.sources.push_back({Kind::kFixed, -1, 0});
    for (const Parameter& parameter : signature_.parameters) {
      if (parameter.offset.mentions(symbol))
        fail(ErrorKind::kArgument, "cannot export `{}`, whose offset depends on `{}`",
             parameter.name, name);
    }
    if (argument < 0)
      argument = add_argument(
          kInt64, "int64_t", name,
          fmt::format("{}, up to {}.", is_extent ? "A size" : "A stride in elements", limit));
    function_.sources.push_back({is_extent ? Kind::kExtent : Kind::kStride, argument, limit});
  }

  const Kernel& kernel_;
  const runtime::Signature& signature_;
  CFunction& function_;
  runtime::NamedArrays constants_;
  std::vector<runtime::Slot> fixed_;  // The symbols that the constants bind, and 0 for the others.
  std::set<std::string> names_;
  std::string declarations_;
  std::string notes_;
};

}  // namespace

CInterface::CInterface(const Kernel& kernel, const std::string& name) : function{name} {
  if (!is_free_identifier(name))
    fail(ErrorKind::kArgument,
         "the function is named after the file, and `{}` cannot name a C function", name);
  if (static void* const maths = dlopen("libm.so.6", RTLD_LAZY);
      maths && dlsym(maths, name.c_str()))
    fail(ErrorKind::kArgument,
         "the function is named after the file, and the C library already has `{}`", name);
  header = Designer(kernel, function).header();
}

std::vector<std::string> libraries_to_link(const Kernel& kernel) {
  if (kernel.target().gpu) return {"-lstdc++", "-ldl", "-lm", "-pthread"};
  return {"-lm", "-pthread"};
}

}  // namespace tilewright
