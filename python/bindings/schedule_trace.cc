// Handles, instructions and traces.
#include <algorithm>

#include <nanobind/stl/vector.h>

#include "schedule.h"
#include "tilewright/schedule/schedule.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

/// Makes a class compare and hash by what `key` gives.
template <class T, class Key>
nb::class_<T> with_identity(nb::class_<T> type, Key key) {
  const auto same = [key](const T& self, nb::handle other) {
    return nb::isinstance<T>(other) && key(self) == key(nb::cast<const T&>(other));
  };
  return type.def("__eq__", same, "other"_a.none())
      .def("same_as", same, "other"_a.none())
      .def("__hash__",
           [key](const T& self) { return std::hash<decltype(key(self))>{}(key(self)); });
}

Value::List list_from(const nb::sequence& items) {
  return *argument_from(nb::list(items)).as<Value::List>();
}

Trace part_of(const Trace& trace, bool remove_postproc) {
  return remove_postproc ? trace.without_postproc() : trace;
}

size_t step_of(const Trace& trace, const Instruction& instruction) {
  return std::ranges::find(trace.steps, instruction, &Step::instruction) - trace.steps.begin();
}

void apply_to_schedule(const Trace& trace, Schedule& schedule, bool remove_postproc,
                       nb::handle provider) {
  *schedule.replay(part_of(trace, remove_postproc), [&](const Step& step) {
    if (provider.is_none()) return step.decision;
    const InstructionFields& fields = *step.instruction;
    return argument_from(provider(step.instruction, to_python(Value(fields.inputs())),
                                  to_python(Value(fields.attrs())), to_python(step.decision)));
  });
}

Trace from_json(nb::handle json) {
  if (nb::isinstance<nb::str>(json)) return Trace::from_json(nb::cast<std::string>(json));
  return from_json(nb::module_::import_("json").attr("dumps")(json));
}

}  // namespace

void bind_trace(nb::module_& module) {
  const auto name = [](const auto& handle) { return handle.name; };
  with_identity(nb::class_<LoopRV>(module, "LoopRV", "A handle to a loop of a schedule."), name)
      .def("__init__", [](LoopRV* self) { new (self) LoopRV{fresh_id(), {}}; });
  with_identity(nb::class_<BlockRV>(module, "SBlockRV", "A handle to a block of a schedule."), name)
      .def("__init__", [](BlockRV* self) { new (self) BlockRV{fresh_id(), {}}; });

  with_identity(
      nb::class_<Primitive>(module, "InstructionKind", "A primitive, as a trace names it."),
      [](const Primitive& self) { return self.kind; })
      .def_static(
          "get",
          [](const std::string& kind) {
            const Primitive* primitive = find_primitive(kind);
            if (!primitive) fail(ErrorKind::kArgument, "there is no primitive named `{}`", kind);
            return primitive;
          },
          "name"_a, nb::rv_policy::reference)
      .def_prop_ro("name", [](const Primitive& self) { return std::string(self.kind); })
      .def_ro("is_pure", &Primitive::is_pure)
      .def("__repr__", [](const Primitive& self) {
        return fmt::format("InstructionKind.get(\"{}\")", self.kind);
      });

  with_identity(nb::class_<Instruction>(module, "Instruction", "One call of a primitive."),
                [](const Instruction& self) { return self.get(); })
      .def(
          "__init__",
          [](Instruction* self, const Primitive& kind, const nb::sequence& inputs,
             const nb::sequence& attrs, const nb::sequence& outputs) {
            new (self) Instruction(InstructionFields::from_parts(
                kind, list_from(inputs), list_from(attrs), list_from(outputs)));
          },
          "kind"_a, "inputs"_a, "attrs"_a, "outputs"_a)
      .def_prop_ro(
          "kind", [](const Instruction& self) { return self->primitive; }, nb::rv_policy::reference)
      .def_prop_ro("inputs",
                   [](const Instruction& self) { return to_python(Value(self->inputs())); })
      .def_prop_ro("attrs", [](const Instruction& self) { return to_python(Value(self->attrs())); })
      .def_prop_ro("outputs",
                   [](const Instruction& self) { return to_python(Value(self->outputs)); })
      .def("__repr__", [](const Instruction& self) { return self->python(); });

  nb::class_<Trace>(module, "Trace",
                    "The steps that made a schedule. It prints as Python that replays.")
      .def(
          "__init__",
          [](Trace* self, const std::vector<Instruction>& instructions, const nb::dict& decisions) {
            Trace trace;
            for (const Instruction& each : instructions)
              trace.steps.push_back({each, argument_from(decisions.attr("get")(each))});
            new (self) Trace(std::move(trace));
          },
          "insts"_a, "decisions"_a)
      .def_prop_ro("insts",
                   [](const Trace& self) {
                     std::vector<Instruction> instructions;
                     for (const Step& step : self.steps) instructions.push_back(step.instruction);
                     return instructions;
                   })
      .def_prop_ro("decisions",
                   [](const Trace& self) {
                     nb::dict decisions;
                     for (const Step& step : self.steps) {
                       if (!step.decision.is_none())
                         decisions[nb::cast(step.instruction)] = to_python(step.decision);
                     }
                     return decisions;
                   })
      .def(
          "get_decision",
          [](const Trace& self, const Instruction& instruction) {
            const size_t step = step_of(self, instruction);
            return to_python(step < self.steps.size() ? self.steps[step].decision : Value());
          },
          "inst"_a)
      .def(
          "append",
          [](Trace& self, const Instruction& instruction, nb::handle decision) {
            self.steps.push_back({instruction, argument_from(decision)});
          },
          "inst"_a, "decision"_a = nb::none())
      .def("pop",
           [](Trace& self) {
             if (self.steps.empty()) return nb::object(nb::none());
             nb::object last = nb::cast(self.steps.back().instruction);
             self.steps.pop_back();
             return last;
           })
      .def(
          "with_decision",
          [](const Trace& self, const Instruction& instruction, nb::handle decision,
             bool remove_postproc) {
            return part_of(self.with_decision(step_of(self, instruction), argument_from(decision)),
                           remove_postproc);
          },
          "inst"_a, "decision"_a.none(), "remove_postproc"_a = false,
          "A copy in which one sampler decides otherwise.")
      .def(
          "simplified",
          [](const Trace& self, bool remove_postproc) {
            return part_of(self, remove_postproc).simplified();
          },
          "remove_postproc"_a = false,
          "A copy without the queries and samplers whose results are not used.")
      .def("apply_to_schedule", apply_to_schedule, "sch"_a, "remove_postproc"_a = false,
           "decision_provider"_a = nb::none(),
           "Applies every step, or none. `decision_provider(inst, inputs, attrs, decision)` may "
           "change decisions.")
      .def(
          "as_python",
          [](const Trace& self, bool remove_postproc) {
            return part_of(self, remove_postproc).python_lines();
          },
          "remove_postproc"_a = false)
      .def(
          "as_json",
          [](const Trace& self, bool remove_postproc) {
            return nb::module_::import_("json").attr("loads")(
                part_of(self, remove_postproc).json());
          },
          "remove_postproc"_a = false,
          "The lists `[instructions, decisions]`, as in TVM's databases.")
      .def_static("from_json", from_json, "json_obj"_a, "Reads what `as_json` gives, or its text.")
      .def_static(
          "apply_json_to_schedule",
          [](nb::handle json, Schedule& schedule) { *schedule.replay(from_json(json)); },
          "json_obj"_a, "sch"_a)
      .def("show", [](const Trace& self, const nb::args&,
                      const nb::kwargs&) { nb::print(self.python().c_str()); })
      .def("__repr__", &Trace::python);
}

}  // namespace tilewright::python
