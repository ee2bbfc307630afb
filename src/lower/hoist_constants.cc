#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// Whether the statement uses no variable that is defined outside it.
bool is_closed(const Stmt& stmt) {
  VarSet defined;
  for_each<For>(stmt, [&](const For& loop) { defined.insert(loop.var); });
  for_each<Let>(stmt, [&](const Let& let) { defined.insert(let.var); });
  for_each<LetExpr>(stmt, [&](const LetExpr& let) { defined.insert(let.var); });
  bool closed = true;
  walk(stmt, [&](const Expr& expr) {
    closed = closed && (!expr.as<Variable>() || defined.contains(Var::from(expr)));
    return closed;
  });
  return closed;
}

class Hoister {
 public:
  Hoister(Analyzer& analyzer, VarSet known) : analyzer_(analyzer), known_(std::move(known)) {}

  Hoisted hoist(const Stmt& body) {
    Hoisted hoisted{.rest = take_from(body)};
    std::vector<Stmt> prepare;
    for (const Step& step : steps_) {
      prepare.push_back(step.stmt);
      hoisted.prepared.insert(hoisted.prepared.end(), step.results.begin(), step.results.end());
    }
    hoisted.prepare = seq(std::move(prepare));
    if (twins_.empty()) return hoisted;
    return {replace_buffers(hoisted.prepare, twins_), hoisted.prepared,
            replace_buffers(hoisted.rest, twins_)};
  }

 private:
  struct Step {
    Stmt stmt;
    std::vector<Buffer> sources;
    std::vector<Buffer> results;
  };

  /// Returns what is left of `body`.
  Stmt take_from(const Stmt& body);

  /// Branches that pack a constant in the same way share one copy.
  void add(Step step) {
    const auto twin = std::ranges::find_if(steps_, [&](const Step& earlier) {
      return earlier.sources == step.sources && earlier.results.size() == 1 &&
             step.results.size() == 1 &&
             structural_equal(Stmt(Allocate{earlier.results[0], earlier.stmt}),
                              Stmt(Allocate{step.results[0], step.stmt}));
    });
    if (twin == steps_.end()) return steps_.push_back(std::move(step));
    twins_[step.results[0]] = twin->results[0];
  }

  Analyzer& analyzer_;
  VarSet known_;
  std::vector<Step> steps_;
  BufferMap twins_;
};

Stmt Hoister::take_from(const Stmt& body) {
  std::vector<Buffer> temporaries;
  const Stmt* inner = &body;
  for (; const auto* allocate = inner->as<Allocate>(); inner = &allocate->body) {
    temporaries.push_back(allocate->buffer);
  }
  std::vector<Stmt> steps = statements(*inner);
  std::vector<std::vector<arith::Access>> accesses;
  std::unordered_map<Var, size_t> last_writer;
  std::unordered_map<Var, size_t> first_user;
  std::unordered_map<Var, size_t> last_user;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const arith::Access& access :
         accesses.emplace_back(arith::collect_accesses(analyzer_, steps[i]))) {
      first_user.emplace(access.buffer->data, i);
      last_user[access.buffer->data] = i;
      if (access.is_write) last_writer[access.buffer->data] = i;
    }
  }

  for (size_t i = 0; i < steps.size(); ++i) {
    if (const auto* branch = steps[i].as<If>(); branch && branch->else_case) {
      steps[i] = If{branch->condition, take_from(branch->then_case), take_from(branch->else_case)};
      continue;
    }
    const auto is_own = [&](const Buffer& buffer) {
      return std::ranges::count(temporaries, buffer) > 0 && constant_size(buffer) &&
             last_writer.contains(buffer->data) && last_writer[buffer->data] == i &&
             first_user[buffer->data] == i;
    };
    const bool is_constant = std::ranges::all_of(accesses[i], [&](const arith::Access& access) {
      return is_own(access.buffer) || (!access.is_write && known_.contains(access.buffer->data));
    });
    if (!is_constant || has_effects(steps[i]) || !is_closed(steps[i])) continue;
    Step step{std::exchange(steps[i], Stmt())};
    for (const arith::Access& access : accesses[i]) {
      if (!is_own(access.buffer)) step.sources.push_back(access.buffer);
      if (!known_.insert(access.buffer->data).second) continue;
      // What no later step reads is not kept.
      if (last_user[access.buffer->data] == i) {
        step.stmt = Allocate{access.buffer, step.stmt};
      } else {
        step.results.push_back(access.buffer);
      }
    }
    add(std::move(step));
  }

  Stmt rest = seq(std::move(steps));
  for (size_t i = temporaries.size(); i-- > 0;) {
    if (!known_.contains(temporaries[i]->data)) rest = Allocate{temporaries[i], rest};
  }
  return rest;
}

}  // namespace

Hoisted hoist_constants(Analyzer& analyzer, const Stmt& body,
                        const std::vector<Buffer>& constants) {
  VarSet known;
  for (const Buffer& buffer : constants) {
    if (constant_size(buffer) && buffer->strides.empty() && !Var::from(buffer->elem_offset))
      known.insert(buffer->data);
  }
  return Hoister(analyzer, std::move(known)).hoist(body);
}

}  // namespace tilewright::passes
