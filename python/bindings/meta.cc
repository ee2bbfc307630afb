// Design spaces. `tilewright.meta_schedule` gives these TVM's classes.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "schedule.h"
#include "tilewright/meta/rules.h"
#include "tilewright/schedule/cuda_intrinsics.h"
#include "tuning.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using namespace meta;

/// A Python function that any thread may call, copy or drop.
class Callback {
 public:
  explicit Callback(nb::object function)
      : function_(new nb::object(std::move(function)), [](const nb::object* held) {
          const nb::gil_scoped_acquire lock;
          delete held;
        }) {}

  template <class Result, class... Arguments>
  Result call(const Arguments&... arguments) const {
    const nb::gil_scoped_acquire lock;
    return convert<Result>((*function_)(nb::cast(arguments, nb::rv_policy::copy)...));
  }

  /// The function gets a schedule of its own, whose edits are then copied back.
  template <class Result, class... Arguments>
  Result edit(Schedule& sch, const Arguments&... arguments) const {
    const nb::gil_scoped_acquire lock;
    const nb::object copy = nb::cast(sch, nb::rv_policy::copy);
    Result result =
        convert<Result>((*function_)(copy, nb::cast(arguments, nb::rv_policy::copy)...));
    sch = nb::cast<const Schedule&>(copy);
    return result;
  }

 private:
  template <class Result>
  static Result convert(const nb::object& object) {
    Result result{};
    if constexpr (std::is_same_v<Result, bool>) {
      result = static_cast<bool>(nb::bool_(object));
    } else if (!nb::try_cast(object, result)) {
      fail(ErrorKind::kArgument,
           "a rule gives a list of schedules, and a mutator a trace or None, "
           "but one gave a {}",
           nb::inst_name(object).c_str());
    }
    return result;
  }

  std::shared_ptr<const nb::object> function_;
};

void bind_parts(nb::module_& module) {
  nb::class_<Rule>(module, "Rule")
      .def("__init__",
           [](Rule* self, const std::string& name, nb::object function) {
             new (self) Rule{name, [f = Callback(std::move(function))](
                                       Schedule& sch, const BlockRV& block, const Target&) {
                               return f.edit<Sketches>(sch, block);
                             }};
           })
      .def_ro("name", &Rule::name)
      .def("apply", [](const Rule& self, Schedule& sch, const BlockRV& block, nb::handle target) {
        Sketches results;
        *sch.attempt([&] { results = self.apply(sch, block, target_from(target)); });
        return results;
      });
  nb::class_<Postproc>(module, "Postproc")
      .def("__init__",
           [](Postproc* self, const std::string& name, nb::object function) {
             new (self)
                 Postproc{name, [f = Callback(std::move(function))](Schedule& sch, const Target&) {
                            return f.edit<bool>(sch);
                          }};
           })
      .def_ro("name", &Postproc::name)
      .def("apply", [](const Postproc& self, Schedule& sch, nb::handle target) {
        bool is_kept = false;
        const Target parsed = target_from(target);
        return sch.attempt([&] { is_kept = self.apply(sch, parsed); }) && is_kept;
      });
  nb::class_<Mutator>(module, "Mutator")
      .def("__init__",
           [](Mutator* self, const std::string& name, nb::object function) {
             new (self) Mutator{name, [f = Callback(std::move(function))](
                                          const Trace& trace, Schedule&, const Target&) {
                                  return f.call<std::optional<Trace>>(trace);
                                }};
           })
      .def_ro("name", &Mutator::name)
      .def("apply",
           [](const Mutator& self, const Trace& trace, Schedule& start, nb::handle target) {
             return self.apply(trace, start, target_from(target));
           });
}

void bind_space(nb::module_& module) {
  nb::class_<DesignSpace>(module, "DesignSpace")
      .def(nb::init<>())
      .def_rw("rules", &DesignSpace::rules, nb::rv_policy::copy)
      .def_rw("postprocs", &DesignSpace::postprocs, nb::rv_policy::copy)
      .def_rw("mutators", &DesignSpace::mutators, nb::rv_policy::copy)
      .def("set_filter",
           [](DesignSpace& self, nb::object function) {
             self.filter = [f = Callback(std::move(function))](const Stmt& block) {
               return f.call<bool>(block);
             };
           })
      .def("set_generator",
           [](DesignSpace& self, nb::object function) {
             self.generator = [f = Callback(std::move(function))](Schedule start, const Target&) {
               return f.edit<Sketches>(start);
             };
           })
      .def("sketches",
           [](const DesignSpace& self, const Schedule& start, nb::handle target) {
             return generate_sketches(self, start, target_from(target));
           })
      .def("sample", [](const DesignSpace& self, const Schedule& start, const Trace& sketch,
                        nb::handle target) {
        return *make_candidate(self, start, without_decisions(sketch), target_from(target));
      });
  module.def("default_space", nb::overload_cast<const std::string&>(default_space));
  module.def("space_kind", [](nb::handle target) { return space_kind(target_from(target)); });
  module.def("register_custom_rule", register_custom_rule);
}

void bind_rules(nb::module_& module) {
  nb::class_<Reuse>(module, "Reuse").def(nb::init<std::string, Ints, std::string>());
  nb::class_<TilingOptions>(module, "TilingOptions")
      .def(nb::init<std::string, std::vector<std::string>, int64_t, Ints, Reuse, Reuse>())
      .def("set_filter", [](TilingOptions& self, nb::object function) {
        self.filter = [f = Callback(std::move(function))](const Schedule& sch,
                                                          const BlockRV& block) {
          return f.call<bool>(sch, block);
        };
      });
  nb::class_<InlineOptions>(module, "InlineOptions")
      .def(nb::init<bool, bool, bool, bool, bool, bool, std::vector<std::string>>());
#define TW_DEF(function) module.def(#function, function)
  TW_DEF(apply_custom_rule);
  TW_DEF(auto_inline);
  TW_DEF(inline_constant_scalars);
  TW_DEF(add_rfactor);
  TW_DEF(cross_thread_reduction);
  TW_DEF(parallelize_vectorize_unroll);
  TW_DEF(random_compute_location);
  TW_DEF(auto_bind);
  TW_DEF(multi_level_tiling);
  TW_DEF(multi_level_tiling_with_intrin);
  TW_DEF(multi_level_tiling_wide_vector);
  TW_DEF(multi_level_tiling_tensor_core);
  TW_DEF(disallow_dynamic_loop);
  TW_DEF(rewrite_cooperative_fetch);
  TW_DEF(rewrite_unbound_block);
  TW_DEF(rewrite_parallel_vectorize_unroll);
  TW_DEF(rewrite_reduction_block);
  TW_DEF(rewrite_tensorize);
  TW_DEF(rewrite_layout);
  TW_DEF(verify_gpu_code);
  TW_DEF(mutate_tile_size);
  TW_DEF(mutate_compute_location);
  TW_DEF(mutate_unroll);
  TW_DEF(mutate_parallel);
  TW_DEF(mutate_thread_binding);

  TW_DEF(wmma_load);
  TW_DEF(wmma_store);
  TW_DEF(wmma_fill);
  TW_DEF(wmma_sync);
  TW_DEF(wmma_group);
  TW_DEF(mma_group);
#undef TW_DEF
  module.def("cuda_intrinsics", [] {
    std::vector<std::string> names;
    for (const auto& [name, maker] : cuda_intrinsics()) names.push_back(name);
    return names;
  });
}

}  // namespace

void bind_meta(nb::module_& module) {
  bind_parts(module);
  bind_space(module);
  bind_rules(module);
}

}  // namespace tilewright::python
