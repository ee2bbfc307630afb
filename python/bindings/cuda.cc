// Devices, arrays on them, and the CUDA compilers.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "tilewright/codegen/target.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/runtime/cuda/device.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using runtime::Array;
namespace cuda = runtime::cuda;

/// Calls `use` with an object's tensor, and without the interpreter's lock.
template <class Use>
auto with_tensor(nb::handle object, const Use& use) {
  Borrowed borrowed;
  runtime::Argument argument;
  if (const std::string problem = borrowed.take(object, argument); !problem.empty())
    fail(ErrorKind::kArgument, "the source {}", problem);
  if (argument.kind != runtime::Argument::Kind::kArray)
    fail(ErrorKind::kArgument, "the source must be an array, not a number");
  const nb::gil_scoped_release unlock;
  return use(argument.tensor);
}

void make_zeros(Array* self, std::vector<int64_t> shape, const std::string& name, int device) {
  const std::optional<DType> dtype = DType::parse(name);
  if (!dtype) fail(ErrorKind::kArgument, "`{}` is not a dtype", name);
  if (dtype->is_vector()) shape.push_back(dtype->lanes);
  new (self) Array(dtype->element(), std::move(shape), DLDevice{kDLCUDA, device});
}

nb::tuple shape_of(const Array& array) { return nb::tuple(nb::cast(array.shape())); }

nb::object to_numpy(const Array& array) {
  const nb::object dtype =
      nb::module_::import_("tilewright._frameworks").attr("numpy_dtype")(array.dtype().name());
  nb::object result = nb::module_::import_("numpy").attr("empty")(shape_of(array), dtype);
  with_tensor(result, [&](const DLTensor& tensor) {
    Array(array.dtype(), array.shape(), {runtime::first_element(tensor), [](std::byte*) {}})
        .assign(array.tensor());
  });
  return result;
}

Array rows_of(const Array& array, const nb::slice& rows) {
  std::vector<int64_t> shape = array.shape();
  const auto [start, stop, step, count] = rows.compute(shape.empty() ? 0 : shape[0]);
  if (shape.empty() || step != 1)
    fail(ErrorKind::kArgument, "only the first axis can be sliced, and only with a step of 1");
  std::byte* first = array.data() + start * (array.bytes() / std::max<int64_t>(shape[0], 1));
  shape[0] = static_cast<int64_t>(count);
  return {array.dtype(), shape, {first, [array](std::byte*) {}}, array.device()};
}

nb::object to_dlpack(nb::pointer_and_handle<Array> self, std::optional<intptr_t> stream,
                     const nb::kwargs& options) {
  const Array& array = *self.p;
  if (stream != -1) cuda::device(array.device().device_id).synchronize();
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  const DLDataType dtype = runtime::to_dlpack(array.dtype());
  return nb::ndarray<nb::array_api>(array.data(), shape.size(), shape.data(), self.h, nullptr,
                                    {dtype.code, dtype.bits, dtype.lanes}, kDLCUDA,
                                    array.device().device_id)
      .cast(nb::rv_policy::reference)
      .attr("__dlpack__")(**options);
}

nb::bytes compile_source(const std::string& source, const std::string& target, bool as_ptx) {
  runtime::DeviceCode code{.source = source};
  {
    const nb::gil_scoped_release unlock;
    const Target parsed = Target::parse(target);
    if (!parsed.gpu) fail(ErrorKind::kArgument, "`{}` is not a CUDA target", target);
    code.arch = parsed.gpu->arch;
    code.compiler = parsed.cuda_compiler;
    cuda::compile(code, as_ptx ? cuda::Stage::kPtx : cuda::Stage::kBinary);
  }
  const std::string& bytes = as_ptx ? code.ptx : code.binary;
  return nb::bytes(bytes.data(), bytes.size());
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "CudaArray", "A compact array on a CUDA device, or in the simulator.")
      .def("__init__", make_zeros, "shape"_a, "dtype"_a, "device"_a = 0, "Zeros.")
      .def_static(
          "copy_of",
          [](nb::handle source, int device) {
            return with_tensor(source, [&](const DLTensor& tensor) {
              return Array::copy_of(tensor, {kDLCUDA, device});
            });
          },
          "source"_a, "device"_a = 0)
      .def(
          "copy_from",
          [](const Array& self, nb::handle source) {
            with_tensor(source, [&](const DLTensor& tensor) { self.assign(tensor); });
          },
          "source"_a, "Overwrites it with an array of the same type and shape.")
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> typing.Any"),
           "A copy on the host, made once the device's work has ended.")
      .def("__getitem__", rows_of, "A view of some rows.")
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](const Array& self) { return self.dtype().name(); })
      .def_prop_ro("device", [](const Array& self) { return self.device().device_id; })
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(), "options"_a)
      .def("__dlpack_device__",
           [](const Array& self) { return nb::make_tuple(int{kDLCUDA}, self.device().device_id); })
      .def("__repr__", [](const Array& self) {
        return fmt::format("<Array {} {} on {}>", self.dtype().name(),
                           runtime::shape_text(self.shape()), runtime::device_text(self.device()));
      });
}

}  // namespace

void bind_cuda(nb::module_& module) {
  nb::class_<Gpu>(module, "Gpu", "What the compiler knows about a GPU. Sizes are in bytes.")
      .def_ro("arch", &Gpu::arch)
      .def_ro("capability", &Gpu::capability, "Ten times the major version, plus the minor one.")
      .def_ro("multiprocessors", &Gpu::multiprocessors)
      .def_ro("warp_size", &Gpu::warp_size)
      .def_ro("threads_per_block", &Gpu::threads_per_block)
      .def_ro("registers_per_multiprocessor", &Gpu::registers_per_multiprocessor)
      .def_ro("block_limit", &Gpu::block_limit)
      .def_ro("grid_limit", &Gpu::grid_limit)
      .def_ro("shared_per_block", &Gpu::shared_per_block)
      .def_ro("l2_bytes", &Gpu::l2_bytes);
  nb::class_<cuda::Device>(module, "CudaDevice", "A CUDA device, or the simulator.")
      .def_ro("name", &cuda::Device::name)
      .def_ro("gpu", &cuda::Device::gpu)
      .def_ro("memory_bytes", &cuda::Device::memory_bytes)
      .def_ro("clock_khz", &cuda::Device::clock_khz)
      .def("synchronize", &cuda::Device::synchronize, nb::call_guard<nb::gil_scoped_release>(),
           "Waits for all its work, and raises any error that the work met.");
  nb::class_<cuda::Resources>(module, "KernelResources", "What the assembler says of a kernel.")
      .def_ro("kernel", &cuda::Resources::kernel)
      .def_ro("registers", &cuda::Resources::registers, "For each thread.")
      .def_ro("static_shared", &cuda::Resources::static_shared, "In bytes, as the rest are.")
      .def_ro("stack", &cuda::Resources::stack)
      .def_ro("spill_stores", &cuda::Resources::spill_stores)
      .def_ro("spill_loads", &cuda::Resources::spill_loads)
      .def_ro("is_serialised", &cuda::Resources::is_serialised)
      .def("__repr__", &cuda::Resources::text);
  bind_array(module);
  cuda::set_simulator_poll(check_signals);

  module.def("cuda_device", cuda::device, "ordinal"_a = 0, nb::rv_policy::reference,
             "If there is no such device, the error says what is missing.");
  module.def("cuda_device_count", cuda::device_count, "0 with no driver. The simulator is one.");
  module.def("cuda_is_simulated", cuda::is_simulated, "Whether TILEWRIGHT_CUDA=simulate.");
  module.def("cuda_driver_version", cuda::driver_version);
  module.def("compile_cuda", compile_source, "source"_a, "target"_a, "as_ptx"_a);
  module.def("gpu_of", [](const std::string& target) { return Target::parse(target).gpu; });
}

}  // namespace tilewright::python
