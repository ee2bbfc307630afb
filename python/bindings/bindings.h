// The parts of the Python module.
#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);
void bind_ir(nb::module_& module);
void bind_script(nb::module_& module);
void bind_te(nb::module_& module);
void bind_schedule(nb::module_& module);
void bind_interpreter(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_einsum(nb::module_& module);
void bind_remote(nb::module_& module);
void bind_kernel(nb::module_& module);
void bind_meta(nb::module_& module);
void bind_database(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_simulator(nb::module_& module);

}  // namespace tilewright::python
