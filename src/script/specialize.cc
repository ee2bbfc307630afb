#include "tilewright/script/specialize.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

class Specializer : public Mutator {
 public:
  explicit Specializer(const VarMap& values) : values_(values) {}
  using Mutator::mutate;
  Expr mutate(const Expr& expr) override {
    const auto found = expr.as<Variable>() ? values_.find(Var::from(expr)) : values_.end();
    return found == values_.end() ? descend(expr) : cast(expr.dtype(), found->second);
  }

 private:
  const VarMap& values_;
};

void match(const Buffer& buffer, const Expr& own, const Expr& given, VarMap& values) {
  const Expr value = cast(own.dtype(), given);
  const Var symbol = Var::from(own);
  const Expr known = symbol ? values.emplace(symbol, value).first->second : own;
  if (!identical(cast(own.dtype(), known), value)) {
    fail(ErrorKind::kArgument, "the layout of `{}` has {} where {} is given", buffer->name.c_str(),
         to_script(known), to_script(given));
  }
}

void match(const Buffer& own, const Buffer& given, VarMap& values) {
  if (own->dtype != given->dtype || own->shape.size() != given->shape.size()) {
    fail(ErrorKind::kArgument, "`{}` has {} axes of {}, not {} of {}", own->name.c_str(),
         own->shape.size(), own->dtype.name(), given->shape.size(), given->dtype.name());
  }
  const std::vector<Expr> strides = strides_of(given);
  for (size_t axis = 0; axis < own->shape.size(); ++axis) {
    match(own, own->shape[axis], given->shape[axis], values);
    if (!own->strides.empty()) match(own, own->strides[axis], strides[axis], values);
  }
  match(own, own->elem_offset ? own->elem_offset : integer(0),
        given->elem_offset ? given->elem_offset : integer(0), values);
}

}  // namespace

PrimFunc specialize(const PrimFunc& func, VarMap values, const BufferMap& layouts) {
  for (const auto& [buffer, layout] : layouts) {
    if (std::ranges::find(func->params, buffer, &Param::buffer) == func->params.end()) {
      fail(ErrorKind::kArgument, "`{}` is not a parameter of `{}`", buffer->name.c_str(),
           func->name.c_str());
    }
    match(buffer, layout, values);
  }
  FunctionFields fields = *func;
  std::erase_if(fields.params,
                [&](const Param& param) { return !param.buffer && values.contains(param.var); });
  return Specializer(values).descend(PrimFunc(std::move(fields)));
}

}  // namespace tilewright
