// `einsum`, with a kernel for each contraction that it has met.
#include "tilewright/tune/einsum.h"

#include <unordered_map>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "frameworks.h"
#include "tilewright/tune/compile.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using runtime::Argument;

constexpr size_t kMostKept = 4096;

struct Compiled {
  Einsum einsum;
  Kernel kernel;
};

std::string key_of(std::string_view subscripts, std::span<const DLTensor> operands) {
  std::string key;
  key.reserve(256);
  const auto add = [&](const auto* values, size_t count) {
    key.append(reinterpret_cast<const char*>(values), count * sizeof(*values));
  };
  for (const DLTensor& tensor : operands) {
    const std::array heading{'#', tensor.strides ? 's' : 'c', static_cast<char>(tensor.ndim)};
    add(heading.data(), heading.size());
    add(&tensor.device, 1);
    add(&tensor.dtype, 1);
    add(tensor.shape, tensor.ndim);
    if (tensor.strides) add(tensor.strides, tensor.ndim);
  }
  return key.append("=").append(subscripts);
}

ContractionPath best_path(std::string_view subscripts, std::span<const DLTensor> operands) {
  nb::list shapes;
  for (const DLTensor& tensor : operands)
    shapes.append(nb::tuple(nb::cast(std::vector(tensor.shape, tensor.shape + tensor.ndim))));
  const nb::object contract_path = nb::module_::import_("opt_einsum").attr("contract_path");
  return nb::cast<ContractionPath>(contract_path(subscripts, *shapes, "shapes"_a = true)[0]);
}

std::shared_ptr<const Compiled> compiled_for(std::string_view subscripts,
                                             std::span<const DLTensor> operands, bool may_permute,
                                             std::optional<double> seconds) {
  static auto& kept = *new std::unordered_map<std::string, std::shared_ptr<const Compiled>>;
  const std::string key = key_of(subscripts, operands) + (may_permute ? 'K' : 'C');
  const auto found = kept.find(key);
  if (found != kept.end() && (!seconds || found->second->kernel.summary())) return found->second;

  Einsum einsum(subscripts, operands, [&] { return best_path(subscripts, operands); }, may_permute);
  const auto build = [&] {
    const nb::gil_scoped_release unlock;
    const CompileOptions options{.target = Target::of(operands[0].device)};
    if (!seconds) return compile(einsum.program, options);
    return tune(
        einsum.program,
        {.compile = options, .seconds = seconds, .progress = [](const auto&) { check_signals(); }});
  };
  Kernel kernel = build();
  if (kept.size() >= kMostKept) std::exchange(kept, {});
  return kept[key] = std::make_shared<Compiled>(Compiled{std::move(einsum), std::move(kernel)});
}

nb::object einsum(std::string_view subscripts, const nb::args& objects, nb::handle out,
                  std::optional<double> seconds) {
  const size_t count = objects.size();
  static const runtime::Signature named{.name = "einsum"};
  Arguments arguments(objects, named,
                      count > 0 && Framework::of(objects[0]).is_on_device(objects[0]), {}, 1);
  Framework::refuse_gradients(objects, named.name);
  SmallArray<DLTensor, 6> operands(count);
  for (size_t i = 0; i < count; ++i) {
    if (arguments[i].kind != Argument::Kind::kArray)
      fail(ErrorKind::kArgument, "einsum: operand {} must be an array, not a number", i);
    operands[i] = arguments[i].tensor;
  }
  const nb::handle permute =
      out.is_none() && count > 0 ? Framework::of(objects[0]).permute() : nb::handle();
  const std::shared_ptr<const Compiled> compiled =
      compiled_for(subscripts, operands, permute.is_valid(), seconds);
  const auto& [einsum, kernel] = *compiled;

  nb::object result =
      out.is_none() ? Framework::allocate(objects[0], operands[0].device, einsum.result, false)
                    : nb::borrow(out);
  arguments.take(count, result);
  if (!out.is_none()) {
    const runtime::Parameter wanted = runtime::output_parameter("out", einsum.result);
    runtime::Slot unused{};
    runtime::bind_arguments({"einsum", {wanted}}, {&arguments[count], 1}, &unused, {},
                            operands[0].device);
  }
  for (size_t i = 0; i <= count; ++i) {
    DLTensor& tensor = arguments[i].tensor;
    tensor = einsum.views[i].tensor_at(runtime::first_element(tensor), tensor.device);
  }
  arguments.run(kernel.executable(), arguments.get());
  return einsum.axes.empty() ? result : permute(result, einsum.axes);
}

}  // namespace

void bind_einsum(nb::module_& module) {
  module.def(
      "einsum", einsum, "subscripts"_a, "operands"_a, "out"_a = nb::none(), "tune"_a = nb::none(),
      nb::sig("def einsum(subscripts: str, *operands: object, out: object = None, "
              "tune: float | None = None) -> typing.Any"),
      "Contracts arrays by NumPy's rules for subscripts, and returns one of the first's kind.\n\n"
      "It compiles a kernel the first time that it meets some types, shapes and strides, or\n"
      "with `tune` searches for one for that many seconds. `out` must be contiguous.");
}

}  // namespace tilewright::python
