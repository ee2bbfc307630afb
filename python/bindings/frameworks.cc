#include "frameworks.h"

#include <array>
#include <unordered_map>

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
  nb::object finder = nb::module_::import_("tilewright._frameworks").attr("stream_finder")(type);
  if (!finder.is_none()) find_stream_ = finder.release();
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

bool Framework::follows(const Framework* leader) const {
  if (is_ours_ || !leader) return is_ours_;
  return exchange_ ? exchange_ == leader->exchange_
                   : find_stream_.is(leader->find_stream_) && find_stream_;
}

}  // namespace tilewright::python
