#include "arguments.h"

#include <bit>
#include <cstring>
#include <string_view>

#include <nanobind/stl/string.h>

#include "frameworks.h"
#include "tilewright/support/error.h"

namespace tilewright::python {
namespace {

using runtime::Argument;

constexpr intptr_t kNoOrdering = -1;
constexpr intptr_t kDefaultStream = 1;

/// The type that a `struct` format names, in this machine's byte order.
DLDataType element_type(const Py_buffer& buffer) {
  std::string_view format = buffer.format ? buffer.format : "B";
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<')) {
    format.remove_prefix(1);
  }
  const auto of = [&](TypeCode code) {
    return runtime::to_dlpack({code, static_cast<uint8_t>(buffer.itemsize * 8)});
  };
  switch (format.size() == 1 ? format[0] : '\0') {
    case 'e':
    case 'f':
    case 'd': return of(TypeCode::kFloat);
    case 'b':
    case 'h':
    case 'i':
    case 'l':
    case 'q': return of(TypeCode::kInt);
    case 'B':
    case 'H':
    case 'I':
    case 'L':
    case 'Q': return of(TypeCode::kUInt);
    case '?': return of(TypeCode::kBool);
    default: return of(TypeCode::kVoid);
  }
}

std::string take_integer(nb::handle object, Argument& argument) {
  int overflow = 0;
  argument = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return {};
  uint64_t large = 0;
  if (!nb::try_cast(object, large)) return "does not fit in 64 bits";
  argument = large;
  return {};
}

/// NumPy lends out the bfloat16 arrays of `ml_dtypes` only if it is not asked for their type.
bool is_numpy_bfloat16(nb::handle object) {
  return nb::str(nb::getattr(object, "dtype", nb::none())).equal(nb::str("bfloat16"));
}

/// Null if the object will not be exported for that stream, as one on the CPU will not.
nb::object export_for(nb::handle object, intptr_t consumer) {
  static const nb::handle method = PyUnicode_InternFromString("__dlpack__");
  static const nb::handle keywords = nb::make_tuple("stream", "max_version").release();
  static const nb::handle version = nb::make_tuple(1, 0).release();
  const nb::int_ stream(consumer);
  const std::array<PyObject*, 3> values{object.ptr(), stream.ptr(), version.ptr()};
  PyObject* capsule = PyObject_VectorcallMethod(method.ptr(), values.data(), 1, keywords.ptr());
  if (capsule) return nb::steal(capsule);
  PyErr_Clear();
  try {
    return object.attr(method)(nb::arg("stream") = stream);  // Before DLPack 1.0.
  } catch (const nb::python_error&) {
    return {};
  }
}

std::string parameter_name(const runtime::Signature& signature, size_t position,
                           bool lacks_outputs) {
  for (size_t seen = 0; const runtime::Parameter& parameter : signature.parameters) {
    if (parameter.is_constant || (lacks_outputs && parameter.is_written)) continue;
    if (seen++ == position) return "`" + parameter.name + "`";
  }
  return std::to_string(position + 1);
}

}  // namespace

std::string Borrowed::take(nb::handle object, Argument& argument,
                           std::optional<intptr_t> consumer) {
  PyObject* pointer = object.ptr();
  if (PyLong_Check(pointer)) return take_integer(object, argument);
  // Some arrays on devices have the buffer protocol only to refuse it, which is slow.
  if (PyObject_CheckBuffer(pointer) && consumer != kNoOrdering) {
    if (PyObject_GetBuffer(pointer, &buffer_, PyBUF_RECORDS_RO) == 0) {
      return take_buffer(element_type(buffer_), argument);
    }
    PyErr_Clear();
    if (is_numpy_bfloat16(object) && PyObject_GetBuffer(pointer, &buffer_, PyBUF_STRIDES) == 0) {
      return take_buffer(runtime::to_dlpack(kBFloat16), argument);
    }
    PyErr_Clear();
  }
  if (!PyFloat_Check(pointer)) return take_dlpack(object, argument, consumer);
  argument = PyFloat_AS_DOUBLE(pointer);
  return {};
}

std::string Borrowed::take_buffer(DLDataType dtype, Argument& argument) {
  // A type that is unknown is refused later, so its size need not be a power of two.
  const int shift = std::countr_zero(dtype.bits / 8U | 16U);
  for (int axis = 0; buffer_.strides && dtype.bits != 0 && axis < buffer_.ndim; ++axis) {
    strides_[axis] = buffer_.strides[axis] >> shift;
    if (strides_[axis] * buffer_.itemsize != buffer_.strides[axis] && buffer_.shape[axis] > 1) {
      return "has strides that are not whole elements";
    }
  }
  argument = {{.data = buffer_.buf,
               .device = {kDLCPU, 0},
               .ndim = buffer_.ndim,
               .dtype = dtype,
               .shape = buffer_.shape,
               .strides = buffer_.strides ? strides_.data() : nullptr},
              buffer_.readonly != 0};
  return {};
}

std::string Borrowed::take_dlpack(nb::handle object, Argument& argument,
                                  std::optional<intptr_t> consumer) {
  const bool needs_ordering = consumer.value_or(kNoOrdering) != kNoOrdering;
  if (DLTensor tensor{}; !needs_ordering && Framework::of(object).view(object, tensor)) {
    argument = tensor;
    return {};
  }
  const nb::object capsule = consumer ? export_for(object, *consumer) : nb::object();
  if (capsule) object = capsule;
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(object, writable, false) && writable.is_valid();
  if (is_writable) {
    imported_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(object, imported_, false) || !imported_.is_valid()) {
    return fmt::format("must be a number, or an array that DLPack can share, not {}",
                       nb::inst_name(object).c_str());
  }
  const nb::dlpack::dtype dtype = imported_.dtype();
  argument = {
      {.data = const_cast<void*>(imported_.data()),
       .device = {static_cast<DLDeviceType>(imported_.device_type()), imported_.device_id()},
       .ndim = static_cast<int>(imported_.ndim()),
       .dtype = {dtype.code, dtype.bits, dtype.lanes},
       .shape = const_cast<int64_t*>(imported_.shape_ptr()),
       .strides = const_cast<int64_t*>(imported_.stride_ptr())},
      !is_writable};
  return {};
}

Arguments::Arguments(const nb::args& objects, const runtime::Signature& signature,
                     bool is_for_device, std::optional<uintptr_t> chosen, size_t outputs)
    : signature_(signature),
      lacks_outputs_(outputs > 0),
      is_for_device_(is_for_device),
      has_chosen_stream_(chosen.has_value()),
      stream_(reinterpret_cast<runtime::Stream>(chosen.value_or(0))),
      borrowed_(objects.size() + outputs),
      arguments_(borrowed_.size()) {
  for (size_t i = 0; is_for_device && !chosen && !leader_ && i < objects.size(); ++i) {
    if (const auto current = Framework::of(objects[i]).current_stream(objects[i])) {
      stream_ = *current;
      leader_ = &Framework::of(objects[i]);
    }
  }
  for (size_t i = 0; const nb::handle object : objects) take(i++, object);
}

void Arguments::take(size_t position, nb::handle object) {
  std::optional<intptr_t> consumer;
  if (is_for_device_) {
    const Framework& framework = Framework::of(object);
    consumer = framework.follows(has_chosen_stream_ ? &framework : leader_) ? kNoOrdering
               : stream_ ? reinterpret_cast<intptr_t>(stream_)
                         : kDefaultStream;
  }
  const std::string problem = borrowed_[position].take(object, arguments_[position], consumer);
  if (!problem.empty()) {
    fail(ErrorKind::kArgument, "{}: argument {} {}", signature_.name,
         parameter_name(signature_, position, lacks_outputs_), problem);
  }
  if (!threads_ && !is_for_device_ && !borrowed_[position].is_buffer())
    threads_ = Framework::of(object).services();
}

runtime::Slot Arguments::run(const runtime::Executable& executable,
                             std::span<const Argument> ordered) const {
  const nb::gil_scoped_release unlock;
  return executable.call(ordered, stream_, threads_);
}

runtime::NamedArrays copy_arrays(nb::handle mapping) {
  runtime::NamedArrays arrays;
  for (const nb::handle key : mapping) {
    const auto name = nb::cast<std::string>(nb::str(key));
    const nb::object value = mapping[key];
    Borrowed borrowed;
    Argument argument;
    if (const std::string problem = borrowed.take(value, argument); !problem.empty()) {
      fail(ErrorKind::kArgument, "`{}` {}", name, problem);
    }
    if (argument.kind == Argument::Kind::kArray) {
      try {
        arrays[name] = runtime::Array::copy_of(argument.tensor);
      } catch (const Error& error) {
        fail(error.kind(), "`{}`: {}", name, error.message());
      }
      continue;
    }
    const DType integer = argument.is_unsigned ? kUInt64 : kInt64;
    const runtime::Array number(argument.kind == Argument::Kind::kReal ? kFloat64 : integer, {});
    std::memcpy(number.data(), &argument.integer, number.bytes());
    arrays[name] = number;
  }
  return arrays;
}

std::string path_from(nb::handle path) {
  const nb::bytes bytes(nb::module_::import_("os").attr("fsencode")(path));
  return {bytes.c_str(), bytes.size()};
}

nb::object result_to_python(runtime::Slot slot, DType dtype) {
  if (dtype.is_void()) return nb::none();
  if (dtype.is_float()) return nb::float_(slot.real);
  if (dtype.is_bool()) return nb::bool_(slot.integer != 0);
  if (dtype.is_signed()) return nb::int_(slot.integer);
  return nb::int_(static_cast<uint64_t>(slot.integer));
}

void check_signals() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace tilewright::python
