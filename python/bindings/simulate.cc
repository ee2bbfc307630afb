#include <deque>

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/simulator/simulator.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using Bytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct TensorMap {
  Bytes array;
  int data_type;
  std::vector<uint64_t> extents, strides;
  std::vector<uint32_t> box, element_strides;
  int swizzle, fill;
};

using Parameter = std::variant<nb::bytes, TensorMap, Bytes>;

/// Copies of host arrays in the simulator's memory.
class Mirrors {
 public:
  ~Mirrors() {
    for (const auto& [array, memory] : copies_) simulator::release(memory);
  }

  std::byte* of(const Bytes& array) {
    for (const auto& [known, memory] : copies_) {
      if (known.data() == array.data() && known.size() == array.size()) return memory;
    }
    std::byte* memory =
        copies_.emplace_back(array, simulator::allocate(static_cast<int64_t>(array.size()))).second;
    std::memcpy(memory, array.data(), array.size());
    return memory;
  }

  void copy_back() const {
    for (const auto& [array, memory] : copies_) std::memcpy(array.data(), memory, array.size());
  }

 private:
  std::vector<std::pair<Bytes, std::byte*>> copies_;
};

void launch(const simulator::Program& program, const std::string& kernel,
            const std::vector<Parameter>& parameters, std::array<uint32_t, 3> grid,
            std::array<uint32_t, 3> block, int64_t shared_bytes, int64_t instruction_limit) {
  const std::vector<int64_t> sizes = program.parameter_bytes(kernel);
  if (sizes.size() != parameters.size()) {
    fail(ErrorKind::kArgument, "`{}` takes {} arguments, not {}", kernel, sizes.size(),
         parameters.size());
  }
  Mirrors mirrors;
  std::deque<std::string> values;
  std::vector<void*> addresses;
  for (const Parameter& parameter : parameters) {
    std::string& value = values.emplace_back();
    if (const auto* bytes = std::get_if<nb::bytes>(&parameter)) {
      value.assign(bytes->c_str(), bytes->size());
    } else if (const auto* map = std::get_if<TensorMap>(&parameter)) {
      value.resize(128);
      simulator::encode_tensor_map(value.data(), {.data_type = map->data_type,
                                                  .base = mirrors.of(map->array),
                                                  .extents = map->extents,
                                                  .strides = map->strides,
                                                  .box = map->box,
                                                  .element_strides = map->element_strides,
                                                  .swizzle = map->swizzle,
                                                  .fill = map->fill});
    } else {
      const std::byte* memory = mirrors.of(std::get<Bytes>(parameter));
      value.assign(reinterpret_cast<const char*>(&memory), sizeof memory);
    }
    if (std::ssize(value) != sizes[addresses.size()]) {
      fail(ErrorKind::kArgument, "argument {} of `{}` has {} bytes, but its parameter has {}",
           addresses.size() + 1, kernel, value.size(), sizes[addresses.size()]);
    }
    addresses.push_back(value.data());
  }
  {
    const nb::gil_scoped_release unlock;
    program.launch(kernel,
                   {grid, block, shared_bytes, addresses.data(), check_signals, instruction_limit});
  }
  mirrors.copy_back();
}

std::string ptx_of(const std::string& source) {
  runtime::DeviceCode code{.arch = "sm_90a", .source = source};
  runtime::cuda::compile(code, runtime::cuda::Stage::kPtx);
  return code.ptx;
}

}  // namespace

void bind_simulator(nb::module_& module) {
  nb::class_<TensorMap>(module, "SimulatedTensorMap")
      .def(nb::init<Bytes, int, std::vector<uint64_t>, std::vector<uint64_t>, std::vector<uint32_t>,
                    std::vector<uint32_t>, int, int>());
  nb::class_<simulator::Program>(module, "SimulatedProgram")
      .def(nb::init<std::string>(), "ptx"_a)
      .def("launch", launch);
  module.def("ptx_of", ptx_of, "source"_a);
}

}  // namespace tilewright::python
