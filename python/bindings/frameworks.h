// What is known of each type of array that is passed to kernels.
#pragma once

#include <optional>

#include "bindings.h"
#include "tilewright/runtime/abi.h"
#include "tilewright/runtime/array.h"
#include "tilewright/runtime/device_code.h"

namespace tilewright::python {

/// It is looked up once for each type. The caller holds the interpreter's lock.
class Framework {
 public:
  static const Framework& of(nb::handle object);
  /// A new array on `device`: of `like`'s framework if that is known, else NumPy's or our own.
  static nb::object allocate(nb::handle like, DLDevice device, const runtime::Layout& layout,
                             bool clear);

  /// Throws if autograd is following one of the arrays, since a new result would leave its graph.
  static void refuse_gradients(const nb::args& objects, const std::string& function);

  /// Fills `tensor` with no call into Python, if the type allows that. It orders no streams.
  bool view(nb::handle object, DLTensor& tensor) const;
  bool is_on_device(nb::handle object) const;
  /// Where the framework now queues its work on the array's device, if it has such a notion.
  std::optional<runtime::Stream> current_stream(nb::handle object) const;
  /// Whether this type's arrays have no work pending on a stream other than `leader`'s current one.
  bool follows(const Framework* leader) const;
  /// A function from an array and a list of axes to a view, or null.
  nb::handle permute() const { return permute_; }
  /// Those that run parallel loops on the framework's own threads, or null.
  const runtime::Services* services() const { return services_; }

 private:
  struct Exchange;
  explicit Framework(nb::handle type);

  bool is_ours_ = false;
  const Exchange* exchange_ = nullptr;
  const runtime::Services* services_ = nullptr;
  // The fields of `_frameworks.Hooks`, or null.
  nb::handle find_stream_;
  nb::handle allocate_;
  nb::handle permute_;
  nb::handle is_recording_;
};

}  // namespace tilewright::python
