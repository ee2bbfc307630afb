// How arrays and numbers cross from Python into a call.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include <nanobind/ndarray.h>

#include "frameworks.h"
#include "tilewright/ir/ir.h"
#include "tilewright/runtime/executable.h"
#include "tilewright/support/small_array.h"

namespace tilewright::python {

/// Keeps one Python object's memory in place, without copying it.
class Borrowed {
 public:
  Borrowed() { buffer_.obj = nullptr; }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() {
    if (buffer_.obj) PyBuffer_Release(&buffer_);
  }

  /// Fills `argument` from a number, a buffer or a DLPack array. Returns what is wrong with any
  /// other object, or else nothing. `consumer` is DLPack's name for a stream: the array's producer
  /// is asked to put its pending work before that stream's, or for -1 to order nothing.
  std::string take(nb::handle object, runtime::Argument& argument,
                   std::optional<intptr_t> consumer = {});
  bool is_buffer() const { return buffer_.obj != nullptr; }

 private:
  std::string take_buffer(DLDataType dtype, runtime::Argument& argument);
  std::string take_dlpack(nb::handle object, runtime::Argument& argument,
                          std::optional<intptr_t> consumer);

  Py_buffer buffer_;
  std::array<int64_t, PyBUF_MAX_NDIM> strides_;
  nb::ndarray<nb::ro> imported_;
};

/// The arguments of one call.
class Arguments {
 public:
  /// A call on a device has a stream: `chosen`, or else the current one of the first array whose
  /// framework has such a notion, or else the default one. With `outputs`, the objects are only the
  /// inputs, and there is room after them for so many more.
  Arguments(const nb::args& objects, const runtime::Signature& signature,
            bool is_for_device = false, std::optional<uintptr_t> chosen = {}, size_t outputs = 0);
  void take(size_t position, nb::handle object);

  std::span<const runtime::Argument> get() const { return arguments_; }
  runtime::Argument& operator[](size_t position) { return arguments_[position]; }

  /// Calls without the interpreter's lock, on the stream or the threads of the arrays' framework.
  runtime::Slot run(const runtime::Executable& executable,
                    std::span<const runtime::Argument> ordered) const;

 private:
  const runtime::Signature& signature_;
  bool lacks_outputs_;
  bool is_for_device_;
  bool has_chosen_stream_;
  const Framework* leader_ = nullptr;  // Whose stream it is.
  runtime::Stream stream_ = nullptr;
  const runtime::Services* threads_ = nullptr;
  SmallArray<Borrowed, 6> borrowed_;
  SmallArray<runtime::Argument, 6> arguments_;
};

/// Copies the values of a mapping from names. A number becomes an array of rank 0.
runtime::NamedArrays copy_arrays(nb::handle mapping);

/// A string or a path-like object.
std::string path_from(nb::handle path);

/// The module that a `PrimFunc` or an `IRModule` stands for.
Module module_from(nb::handle program);

/// What a function of that result type returned.
nb::object result_to_python(runtime::Slot slot, DType dtype);

/// Throws if Ctrl-C has been pressed. The calling thread need not hold the interpreter's lock.
void check_signals();

}  // namespace tilewright::python
