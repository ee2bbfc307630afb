// The Python classes of buffers and statements.
#include <nanobind/stl/optional.h>

#include "fields.h"
#include "tilewright/ir/build.h"
#include "tilewright/script/builtins.h"
#include "tilewright/script/function_builder.h"
#include "tilewright/script/operators.h"
#include "tilewright/script/print.h"
#include "values.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

template <class Fields>
struct StmtOf : Stmt {};

template <class Fields>
auto bind_node(nb::module_& module, const char* name, Aliases aliases = {}) {
  nb::class_<StmtOf<Fields>, Stmt> type(module, name);
  bind_fields<Stmt, Fields, fields_of<Stmt, Fields>>(type, aliases);
  return type;
}

void construct(Stmt* self, Stmt made) { new (self) Stmt(std::move(made)); }

/// TVM's numbers for the kinds of axis.
constexpr std::array<std::pair<const char*, int>, 4> kIterTypes{
    {{"DataPar", 0}, {"CommReduce", 2}, {"Ordered", 3}, {"Opaque", 4}}};

/// A tensor with its first indices, as in `A[i]` on the way to `A[i][j]`.
struct TensorSlice {
  Buffer tensor;
  std::vector<script::Value> indices;
};

nb::object subscript(TensorSlice slice, nb::handle index) {
  const script::Value value = value_from(index);
  const auto* tuple = value.as<script::Sequence>();
  for (const script::Value& item : tuple ? tuple->items : std::vector{value})
    slice.indices.push_back(item);
  if (slice.tensor->producer && slice.indices.size() < slice.tensor->shape.size())
    return nb::cast(std::move(slice));
  return value_to_python(
      *script::subscript(slice.tensor, script::Sequence{std::move(slice.indices)}));
}

void bind_buffer(nb::module_& module) {
  nb::class_<TensorSlice> slices(module, "TensorSlice",
                                 "A tensor that has only some of its indices.");
  slices.def("__getitem__", subscript).attr("__iter__") = nb::none();
  nb::class_<Buffer> type(module, "Buffer", "A shaped view of memory, or a `te` tensor.");
  type.def_prop_ro(
          "elem_offset",
          [](const Buffer& self) { return self->elem_offset ? self->elem_offset : integer(0); })
      .def_prop_ro("ndim", [](const Buffer& self) { return self->shape.size(); })
      .def("scope", [](const Buffer& self) { return self->scope; })
      .def(
          "__getitem__",
          [](const Buffer& self, nb::handle index) { return subscript({self}, index); },
          nb::sig("def __getitem__(self, index: object, /) -> typing.Any"))
      .def("__call__",
           [](const Buffer& self, const nb::args& indices) {
             return script::to_expr(*script::subscript(self, value_from(indices)));
           })
      .def(
          "same_as",
          [](const Buffer& self, nb::handle other) {
            return nb::isinstance<Buffer>(other) && self == nb::cast<const Buffer&>(other);
          },
          "other"_a.none())
      .def("__hash__", [](const Buffer& self) { return std::hash<Buffer>()(self); });
  for (const char* name : {"access_ptr", "vload", "vstore", "offset_of"}) {
    type.def(name, [name](const Buffer& self, const nb::args& args, const nb::kwargs& kwargs) {
      return value_to_python(*script::call_method(self, name, arguments_from(args, kwargs)));
    });
  }
  bind_fields<Buffer, BufferFields, contents>(type, {{"data_alignment", "alignment"}});
  type.attr("__eq__") = type.attr("same_as");
  type.attr("__iter__") = nb::none();
  bind_printing(
      type, [](nb::handle self) { return to_script(whole_region(nb::cast<const Buffer&>(self))); });
  module.def("declare_buffer", [](const nb::kwargs& kwargs) {
    return script::declare_buffer(arguments_from({}, kwargs));
  });
}

void bind_parts(nb::module_& module) {
  nb::enum_<LoopKind>(module, "ForKind", nb::is_arithmetic())
      .value("SERIAL", LoopKind::kSerial)
      .value("PARALLEL", LoopKind::kParallel)
      .value("VECTORIZED", LoopKind::kVectorized)
      .value("UNROLLED", LoopKind::kUnrolled)
      .value("THREAD_BINDING", LoopKind::kThreadBinding);
  nb::enum_<IterKind>(module, "IterKind")
      .value("SPATIAL", IterKind::kSpatial)
      .value("REDUCE", IterKind::kReduce)
      .value("SCAN", IterKind::kScan)
      .value("OPAQUE", IterKind::kOpaque);

  nb::class_<Range> ranges(module, "Range");
  ranges
      .def("__init__",
           [](Range* self, const nb::args& args, const nb::kwargs& kwargs) {
             new (self) Range(
                 script::to_range(script::call_builtin({"Range"}, arguments_from(args, kwargs))));
           })
      .def_static(
          "from_min_extent",
          [](nb::handle min, nb::handle extent) {
            return Range{script::to_index(value_from(min)), script::to_index(value_from(extent))};
          },
          "min_value"_a, "extent"_a);
  bind_fields<Range, Range, itself>(ranges);
  bind_printing(ranges, [](nb::handle self) {
    const auto& [min, extent] = nb::cast<const Range&>(self);
    return fmt::format("T.Range({}, {})", to_script(min), to_script(min + extent));
  });

  nb::class_<BufferRegion> regions(module, "BufferRegion");
  regions.def(
      "__init__",
      [](BufferRegion* self, const Buffer& buffer, const std::vector<Range>& region) {
        new (self) BufferRegion(script::to_region(
            *script::subscript(buffer, script::Sequence{{region.begin(), region.end()}})));
      },
      "buffer"_a, "region"_a);
  bind_fields<BufferRegion, BufferRegion, itself>(regions,
                                                  {{"region", "ranges"}, {"source", "buffer"}});
  bind_printing(regions,
                [](nb::handle self) { return to_script(nb::cast<const BufferRegion&>(self)); });

  nb::class_<IterVar> axes(module, "IterVar", "An axis of a block or of a reduction.");
  axes.def_prop_ro(
          "iter_type",
          [](const IterVar& self) { return kIterTypes.at(static_cast<size_t>(self.kind)).second; })
      .def_prop_ro("dtype", [](const IterVar& self) { return self.var.dtype(); })
      .def("__hash__", [](const IterVar& self) { return std::hash<Var>()(self.var); });
  for (const auto& [name, number] : kIterTypes) axes.attr(name) = number;
  bind_fields<IterVar, IterVar, itself>(axes, {{"dom", "domain"}});
  bind_operators(axes);
  bind_printing(axes, [](nb::handle self) { return nb::cast<const IterVar&>(self).var.name(); });

  bind_fields<MatchBuffer, MatchBuffer, itself>(
      nb::class_<MatchBuffer>(module, "MatchBufferRegion"));
  bind_fields<Reducer, Reducer, itself>(nb::class_<Reducer>(module, "CommReducer"),
                                        {{"identity_element", "identity"}});
}

void bind_loop(nb::module_& module) {
  bind_node<For>(module, "For", {{"loop_var", "var"}})
      .def(
          "__init__",
          [](StmtOf<For>* self, const Var& var, nb::handle min, nb::handle extent, LoopKind kind,
             const Stmt& body, nb::handle annotations) {
            const auto bound = [&](nb::handle value) {
              return cast(var.dtype(), script::to_index(value_from(value)));
            };
            construct(self, For{.var = var,
                                .min = bound(min),
                                .extent = bound(extent),
                                .body = body,
                                .kind = kind,
                                .annotations = script::to_attributes(value_from(annotations))});
          },
          "loop_var"_a, "min"_a, "extent"_a, "kind"_a, "body"_a, nb::kw_only(),
          "annotations"_a = nb::none())
      .def_prop_ro("thread_binding", [](const Stmt& self) {
        const std::string& thread = fields_of<Stmt, For>(self).thread;
        return thread.empty() ? nb::none() : named(thread);
      });
}

void bind_block(nb::module_& module) {
  // TVM has two nodes, a block and what binds its axes. This one has the fields of both.
  nb::class_<StmtOf<Block>, Stmt> type(module, "SBlock");
  type.def_prop_ro("block", [](const Stmt& self) { return self; })
      .def_prop_ro("predicate",
                   [](const Stmt& self) {
                     return logical_and(boolean(true), fields_of<Stmt, Block>(self).predicate);
                   })
      .def_prop_ro("iter_values", [](const Stmt& self) {
        std::vector<Expr> bindings;
        for (const IterVar& iter : fields_of<Stmt, Block>(self).iters)
          bindings.push_back(iter.binding);
        return bindings;
      });
  bind_fields<Stmt, Block, fields_of<Stmt, Block>>(type, {{"name_hint", "name"},
                                                          {"iter_vars", "iters"},
                                                          {"alloc_buffers", "allocations"},
                                                          {"match_buffers", "matches"}});
}

}  // namespace

const std::type_info* node_class(const Stmt& stmt) {
  return stmt ? stmt.match([]<class T>(const T&) { return &typeid(StmtOf<T>); }) : &typeid(void);
}

void bind_stmts(nb::module_& module) {
  bind_buffer(module);
  bind_parts(module);
  nb::class_<Stmt> base(module, "Stmt", "A statement. Two are equal if they are the same node.");
  base.def(
          "same_as",
          [](const Stmt& self, nb::handle other) {
            return nb::isinstance<Stmt>(other) && self.is(nb::cast<const Stmt&>(other));
          },
          "other"_a.none())
      .def("__hash__", [](const Stmt& self) { return std::hash<const void*>()(self.node()); });
  base.attr("__eq__") = base.attr("same_as");
  bind_printing(base, [](nb::handle self) { return to_script(nb::cast<const Stmt&>(self)); });

  bind_node<Store>(module, "BufferStore")
      .def(
          "__init__",
          [](StmtOf<Store>* self, const Buffer& buffer, nb::handle value, nb::handle indices) {
            construct(self,
                      script::assign_element(buffer, value_from(indices), value_from(value), {}));
          },
          "buffer"_a, "value"_a, "indices"_a);
  bind_node<Seq>(module, "SeqStmt", {{"seq", "stmts"}})
      .def(
          "__init__",
          [](StmtOf<Seq>* self, std::vector<Stmt> stmts) {
            Stmt made = seq(std::move(stmts));
            if (!made.as<Seq>())
              fail(ErrorKind::kArgument, "a sequence cannot be of one statement");
            construct(self, std::move(made));
          },
          "seq"_a)
      .def("__len__", [](const Stmt& self) { return fields_of<Stmt, Seq>(self).stmts.size(); })
      .def("__getitem__",
           [](nb::handle self, nb::handle index) -> nb::object { return self.attr("seq")[index]; });
  bind_loop(module);
  bind_node<If>(module, "IfThenElse")
      .def(
          "__init__",
          [](StmtOf<If>* self, nb::handle condition, const Stmt& then_case,
             const std::optional<Stmt>& else_case) {
            construct(self, If{script::to_condition(value_from(condition)), then_case,
                               else_case.value_or(Stmt())});
          },
          "condition"_a, "then_case"_a, "else_case"_a = nb::none());
  bind_node<While>(module, "While");
  bind_node<Let>(module, "LetStmt");
  bind_node<Allocate>(module, "AllocBuffer");
  bind_node<Declare>(module, "DeclBuffer");
  bind_node<Evaluate>(module, "Evaluate")
      .def(
          "__init__",
          [](StmtOf<Evaluate>* self, nb::handle value) {
            construct(self, Evaluate{expr_from(value)});
          },
          "value"_a);
  bind_node<Assert>(module, "AssertStmt");
  bind_node<Attr>(module, "AttrStmt", {{"node", "subject"}, {"attr_key", "key"}});
  bind_node<Jump>(module, "Jump");
  bind_block(module);
}

}  // namespace tilewright::python
