// Looks at the loops and blocks behind a schedule's handles.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "schedule.h"
#include "tilewright/schedule/block_facts.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

/// A loop or block, with the statements round it.
struct StmtSRef {
  std::vector<Stmt> path;

  bool operator==(const StmtSRef& other) const { return path.back().is(other.path.back()); }

  std::optional<StmtSRef> parent() const {
    StmtSRef outer = *this;
    do {
      outer.path.pop_back();
    } while (!outer.path.empty() && !outer.path.back().as<For>() && !outer.path.back().as<Block>());
    return outer.path.empty() ? std::nullopt : std::optional(outer);
  }

  int64_t seq_index() const {
    const auto* sequence = path.size() > 1 ? path[path.size() - 2].as<Seq>() : nullptr;
    for (int64_t i = 0; sequence && i < std::ssize(sequence->stmts); ++i) {
      if (sequence->stmts[i].is(path.back())) return i;
    }
    return -1;
  }
};

struct Dependency {
  StmtSRef src;
  StmtSRef dst;
  Dependence::Kind kind;
};

struct BlockScope {
  std::vector<Dependency> all;

  template <StmtSRef Dependency::* kEnd>
  std::vector<Dependency> ending_at(const StmtSRef& block) const {
    std::vector<Dependency> found = all;
    std::erase_if(found, [&](const Dependency& each) { return each.*kEnd != block; });
    return found;
  }
};

StmtSRef sref_at(const Schedule& schedule, const Value& handle) {
  StmtSRef sref;
  for (const Stmt* stmt : schedule.path(handle)) sref.path.push_back(*stmt);
  return sref;
}

StmtSRef sref_of(const Schedule& schedule, nb::handle target) {
  if (nb::isinstance<StmtSRef>(target)) return nb::cast<StmtSRef>(target);
  if (!nb::isinstance<Stmt>(target)) return sref_at(schedule, argument_from(target));
  const auto stmt = nb::cast<Stmt>(target);
  if (const auto* loop = stmt.as<For>()) return sref_at(schedule, LoopRV{{}, loop->var});
  return sref_at(schedule, stmt.as<Block>() ? Value(BlockRV{{}, stmt.as<Block>()->id}) : Value());
}

nb::object get(const Schedule& schedule, nb::handle handle) {
  if (nb::isinstance<Expr>(handle)) return nb::cast(schedule.get(nb::cast<Expr>(handle)));
  return nb::cast(sref_of(schedule, handle).path.back());
}

BlockRV block_at(const StmtSRef& sref) {
  const auto* block = sref.path.back().as<Block>();
  if (!block) fail(ErrorKind::kArgument, "expected a block, and not a loop");
  return {{}, block->id};
}

BlockScope scope_of(const Schedule& schedule, const StmtSRef& root) {
  BlockScope scope;
  for (const auto& [earlier, later, kind] : schedule.dependences(block_at(root))) {
    scope.all.push_back(
        {sref_at(schedule, BlockRV{{}, earlier}), sref_at(schedule, BlockRV{{}, later}), kind});
  }
  return scope;
}

}  // namespace

nb::object sref_to_python(const Schedule& schedule, const Value& handle) {
  return nb::cast(sref_at(schedule, handle));
}

void bind_places(nb::module_& module, nb::class_<Schedule>& schedule) {
  nb::class_<StmtSRef>(module, "StmtSRef", "A loop or block as it was when looked up.")
      .def_prop_ro("stmt", [](const StmtSRef& self) { return self.path.back(); })
      .def_prop_ro("parent", &StmtSRef::parent)
      .def_prop_ro("seq_index", &StmtSRef::seq_index)
      .def("same_as", &StmtSRef::operator==)
      .def("__hash__",
           [](const StmtSRef& self) { return std::hash<const void*>{}(self.path.back().node()); })
      .def("__eq__", &StmtSRef::operator==, nb::is_operator(),
           nb::sig("def __eq__(self, other: object, /) -> bool"));
  nb::enum_<Dependence::Kind>(module, "DepKind", nb::is_arithmetic())
      .value("RAW", Dependence::Kind::kReadAfterWrite)
      .value("WAW", Dependence::Kind::kWriteAfterWrite)
      .value("WAR", Dependence::Kind::kWriteAfterRead);
  nb::class_<Dependency>(module, "Dependency", "Two blocks that must keep their order.")
      .def_ro("src", &Dependency::src)
      .def_ro("dst", &Dependency::dst)
      .def_ro("kind", &Dependency::kind);
  nb::class_<BlockScope>(module, "SBlockScope", "The dependences among the children of a block.")
      .def("get_deps_by_src", &BlockScope::ending_at<&Dependency::src>, "block"_a)
      .def("get_deps_by_dst", &BlockScope::ending_at<&Dependency::dst>, "block"_a);
  nb::class_<BlockFacts>(module, "CachedFlags", "What is proved of a block. Nothing is cached.")
      .def(nb::init<bool, bool, bool>(), "affine_binding"_a, "region_cover"_a, "stage_pipeline"_a)
      .def_ro("affine_binding", &BlockFacts::affine_binding)
      .def_ro("region_cover", &BlockFacts::region_cover)
      .def_ro("stage_pipeline", &BlockFacts::stage_pipeline)
      .def("__eq__", &BlockFacts::operator==, nb::is_operator(),
           nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__repr__", [](const BlockFacts& self) {
        return nb::str("CachedFlags({}, {}, {})")
            .format(self.affine_binding, self.region_cover, self.stage_pipeline);
      });

  schedule
      .def("get", get, "rand_var_or_sref"_a,
           nb::sig("def get(self, rand_var_or_sref: object) -> typing.Any"),
           "The loop, block or integer that a handle stands for.")
      .def("get_sref", sref_of, "rand_var_or_stmt"_a)
      .def(
          "_get_cached_flags",
          [](const Schedule& self, const StmtSRef& block) {
            return facts_of(self, block_at(block));
          },
          "block_sref"_a)
      .def("get_sblock_scope", scope_of, "block_sref"_a);
}

}  // namespace tilewright::python
