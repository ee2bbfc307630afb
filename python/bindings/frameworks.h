// What is known of each type of array that is passed to kernels.
#pragma once

#include <optional>

#include "bindings.h"
#include "tilewright/runtime/array.h"
#include "tilewright/runtime/device_code.h"

namespace tilewright::python {

/// It is looked up once for each type. The caller holds the interpreter's lock.
class Framework {
 public:
  static const Framework& of(nb::handle object);

  /// Fills `tensor` with no call into Python, if the type allows that. It orders no streams.
  bool view(nb::handle object, DLTensor& tensor) const;
  /// Where the framework now queues its work on the array's device, if it has such a notion.
  std::optional<runtime::Stream> current_stream(nb::handle object) const;
  /// Whether this type's arrays have no work pending on a stream other than `leader`'s current one.
  bool follows(const Framework* leader) const;

 private:
  struct Exchange;
  explicit Framework(nb::handle type);

  bool is_ours_ = false;
  const Exchange* exchange_ = nullptr;
  nb::handle find_stream_;
};

}  // namespace tilewright::python
