// How a primitive's arguments and results cross into Python.
#pragma once

#include "casters.h"
#include "tilewright/schedule/schedule.h"
#include "tilewright/support/function_ref.h"

namespace tilewright::python {

Value argument_from(nb::handle object);
nb::object to_python(const Value& value);
std::vector<Expr> exprs_from(nb::handle items);
/// The `StmtSRef` for a loop or block.
nb::object sref_to_python(const Schedule& schedule, const Value& handle);

/// Calls `function` on variables. `count` says how many, if it takes `*args`.
IndexMap index_map_from(nb::handle function, DType dtype, FunctionRef<size_t()> count,
                        bool gives_ranges = false);

void bind_index_map(nb::module_& module);
void bind_schedule_analysis(nb::module_& module);
void bind_trace(nb::module_& module);
void bind_places(nb::module_& module, nb::class_<Schedule>& schedule);

}  // namespace tilewright::python
