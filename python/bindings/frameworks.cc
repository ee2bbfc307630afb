#include "frameworks.h"

#include <array>
#include <unordered_map>

#include "arguments.h"
#include "tilewright/runtime/openmp.h"

namespace tilewright::python {

/// The table of C functions that DLPack 1.3 lets a type publish.
struct Framework::Exchange {
  uint32_t major_version;
  uint32_t minor_version;
  const Exchange* older;
  std::array<void*, 3> unused;
  int (*view)(void* object, DLTensor* tensor);
  int (*current_stream)(DLDeviceType type, int32_t device, void** stream);
};

Framework::Framework(nb::handle type) : is_ours_(type.is(nb::type<runtime::Array>())) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (constexpr const char* kName = "dlpack_exchange_api"; PyCapsule_IsValid(capsule.ptr(), kName))
    exchange_ = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (exchange_ && exchange_->major_version != 1) exchange_ = exchange_->older;
  const nb::object hooks = nb::module_::import_("tilewright._frameworks").attr("hooks_for")(type);
  const auto hook = [&](const char* name) {
    nb::object value = hooks.attr(name);
    return value.is_none() ? nb::handle() : value.release();
  };
  find_stream_ = hook("find_stream");
  allocate_ = hook("allocate");
  permute_ = hook("permute");
  is_recording_ = hook("is_recording");
  if (const nb::handle library = hook("library"))
    services_ = runtime::openmp_services(path_from(library));
}

const Framework& Framework::of(nb::handle object) {
  // It keeps each type alive, so that no other can take its address.
  static auto& known = *new std::unordered_map<PyObject*, Framework>;
  const nb::handle type = object.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  return known.emplace(type.inc_ref().ptr(), Framework(type)).first->second;
}

bool Framework::view(nb::handle object, DLTensor& tensor) const {
  if (is_ours_ && nb::inst_ready(object)) {
    tensor = nb::inst_ptr<runtime::Array>(object)->tensor();
    return true;
  }
  if (!exchange_ || !exchange_->view) return false;
  const bool has_worked = exchange_->view(object.ptr(), &tensor) == 0;
  if (!has_worked) PyErr_Clear();
  return has_worked;
}

std::optional<runtime::Stream> Framework::current_stream(nb::handle object) const {
  if (DLTensor tensor{}; exchange_ && view(object, tensor)) {
    if (tensor.device.device_type != kDLCUDA) return std::nullopt;
    runtime::Stream stream = nullptr;
    if (exchange_->current_stream(kDLCUDA, tensor.device.device_id, &stream) != 0)
      throw nb::python_error();
    return stream;
  }
  const nb::object stream = find_stream_ ? find_stream_(object) : nb::none();
  if (stream.is_none()) return std::nullopt;
  return reinterpret_cast<runtime::Stream>(nb::cast<uintptr_t>(stream));
}

nb::object Framework::allocate(nb::handle like, DLDevice device, const runtime::Layout& layout,
                               bool clear) {
  nb::handle function = like ? of(like).allocate_ : nb::handle();
  if (!function && device.device_type == kDLCUDA)
    return nb::cast(runtime::Array(layout.dtype, layout.shape, device));
  if (!function) function = of(nb::module_::import_("numpy").attr("empty")(0)).allocate_;
  const nb::object shape = nb::steal(PyTuple_New(std::ssize(layout.shape)));
  for (Py_ssize_t axis = 0; const int64_t extent : layout.shape)
    PyTuple_SetItem(shape.ptr(), axis++, nb::int_(extent).release().ptr());
  return function(like ? like : nb::none(), shape, layout.dtype.name().c_str(), clear);
}

bool Framework::is_on_device(nb::handle object) const {
  if (DLTensor tensor{}; view(object, tensor)) return !runtime::is_on(tensor, runtime::kHost);
  if (!find_stream_ && (allocate_ || !nb::hasattr(object, "__dlpack_device__"))) return false;
  const auto type = nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0]));
  return type == kDLCUDA || type == kDLCUDAManaged;
}

void Framework::refuse_gradients(const nb::args& objects, const std::string& function) {
  static const nb::handle attribute = PyUnicode_InternFromString("requires_grad");
  for (size_t i = 0; i < objects.size(); ++i) {
    const nb::handle is_recording = of(objects[i]).is_recording_;
    if (is_recording && objects[i].attr(attribute).is(Py_True) && is_recording().is(Py_True)) {
      fail(ErrorKind::kArgument,
           "{}: operand {} requires a gradient, which the result would not carry; use "
           "torch.no_grad(), or Kernel.as_torch_op with a backward kernel",
           function, i);
    }
  }
}

bool Framework::follows(const Framework* leader) const {
  if (is_ours_ || !leader) return is_ours_;
  return exchange_ ? exchange_ == leader->exchange_
                   : find_stream_.is(leader->find_stream_) && find_stream_;
}

}  // namespace tilewright::python
