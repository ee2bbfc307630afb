#include <algorithm>

#include "tilewright/ir/build.h"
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

}  // namespace

Hoisted hoist_constants(Analyzer& analyzer, const Stmt& body,
                        const std::vector<Buffer>& constants) {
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
         accesses.emplace_back(arith::collect_accesses(analyzer, steps[i]))) {
      first_user.emplace(access.buffer->data, i);
      last_user[access.buffer->data] = i;
      if (access.is_write) last_writer[access.buffer->data] = i;
    }
  }

  VarSet known;
  for (const Buffer& buffer : constants) {
    if (constant_size(buffer) && buffer->strides.empty() && !Var::from(buffer->elem_offset))
      known.insert(buffer->data);
  }
  Hoisted hoisted;
  std::vector<Stmt> prepare;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto is_own = [&](const Buffer& buffer) {
      return std::ranges::count(temporaries, buffer) > 0 && constant_size(buffer) &&
             last_writer.contains(buffer->data) && last_writer[buffer->data] == i &&
             first_user[buffer->data] == i;
    };
    const bool is_constant = std::ranges::all_of(accesses[i], [&](const arith::Access& access) {
      return is_own(access.buffer) || (!access.is_write && known.contains(access.buffer->data));
    });
    if (!is_constant || has_effects(steps[i]) || !is_closed(steps[i])) continue;
    for (const arith::Access& access : accesses[i]) {
      if (!known.insert(access.buffer->data).second) continue;
      // What no later step reads is not kept.
      if (last_user[access.buffer->data] == i) {
        steps[i] = Allocate{access.buffer, steps[i]};
      } else {
        hoisted.prepared.push_back(access.buffer);
      }
    }
    prepare.push_back(std::exchange(steps[i], Stmt()));
  }

  hoisted.prepare = seq(std::move(prepare));
  hoisted.rest = seq(std::move(steps));
  for (size_t i = temporaries.size(); i-- > 0;) {
    if (!known.contains(temporaries[i]->data))
      hoisted.rest = Allocate{temporaries[i], hoisted.rest};
  }
  return hoisted;
}

}  // namespace tilewright::passes
