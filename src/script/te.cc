#include "tilewright/script/te.h"

#include <algorithm>
#include <unordered_set>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"

namespace tilewright::te {
namespace {

void check_extent(const Expr& extent, const std::string& owner) {
  if (!extent.dtype().is_integer() || extent.dtype().is_vector()) {
    fail(ErrorKind::kProgram, "an extent of `{}` must be an integer, not {}", owner,
         extent.dtype().name());
  }
  if (as_int(extent).value_or(0) < 0)
    fail(ErrorKind::kProgram, "`{}` has a negative extent", owner);
}

Tensor make_tensor(std::string name, DType dtype, std::vector<Expr> shape, Producer producer) {
  if (dtype.is_void()) fail(ErrorKind::kProgram, "`{}` needs an element type", name);
  for (const Expr& extent : shape) check_extent(extent, name);
  BufferFields fields = *make_buffer(std::move(name), dtype, std::move(shape));
  fields.producer = std::make_shared<const Producer>(std::move(producer));
  return Tensor(std::move(fields));
}

void check_reductions(const Operation& operation) {
  const Reduce* first = operation.body[0].as<Reduce>();
  for (const Expr& formula : operation.body) {
    const Reduce* top = formula.as<Reduce>();
    for_each<Reduce>(formula, [&](const Reduce& found) {
      if (&found == top) return;
      fail(ErrorKind::kProgram,
           "a reduction must be the whole formula of `{}`: give it a compute of its own",
           operation.name);
    });
    if ((top == nullptr) != (first == nullptr) ||
        (top && (!identical(top->source, first->source) ||
                 !identical(top->reducer.result, first->reducer.result)))) {
      fail(ErrorKind::kProgram, "the outputs of `{}` must all come from one reduction",
           operation.name);
    }
  }
}

}  // namespace

std::string Operation::output_name(size_t output) const {
  return outputs() == 1 ? name : fmt::format("{}_v{}", name, output);
}

const Producer& producer_of(const Tensor& tensor) {
  if (!tensor->producer) {
    fail(ErrorKind::kProgram, "`{}` is a buffer, not a tensor from `placeholder` or `compute`",
         tensor->name.c_str());
  }
  return *static_cast<const Producer*>(tensor->producer.get());
}

std::vector<Tensor> inputs_of(const Operation& operation) {
  if (operation.code) return operation.operands;
  std::vector<Tensor> inputs;
  std::unordered_set<Tensor> seen;
  const auto note = [&](const Load& element) {
    if (seen.insert(element.buffer).second) inputs.push_back(element.buffer);
  };
  for (const Expr& formula : operation.body) for_each<Load>(formula, note);
  return inputs;
}

Tensor placeholder(std::vector<Expr> shape, DType dtype, std::string name) {
  Producer producer{std::make_shared<const Operation>(Operation{name})};
  return make_tensor(std::move(name), dtype, std::move(shape), std::move(producer));
}

IterVar spatial_axis(const Expr& extent, std::string name) {
  IterVar axis = reduce_axis(range(extent), std::move(name));
  axis.kind = IterKind::kSpatial;
  return axis;
}

IterVar reduce_axis(const Range& domain, std::string name) {
  check_extent(domain.extent, name);
  const DType dtype = common_type(common_type(domain.min.dtype(), domain.extent.dtype()), kInt32);
  return {Var(std::move(name), dtype),
          {cast(dtype, domain.min), cast(dtype, domain.extent)},
          IterKind::kReduce};
}

std::vector<Tensor> compute(Operation operation) {
  if (operation.body.empty()) fail(ErrorKind::kProgram, "`{}` has no formula", operation.name);
  check_reductions(operation);
  std::vector<Expr> shape;
  for (const IterVar& axis : operation.axes) shape.push_back(axis.domain.extent);
  const auto shared = std::make_shared<const Operation>(std::move(operation));
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < shared->body.size(); ++i) {
    outputs.push_back(
        make_tensor(shared->output_name(i), shared->body[i].dtype(), shape, {shared, i}));
  }
  return outputs;
}

Tensor compute(const std::vector<Expr>& shape, std::string name,
               FunctionRef<Expr(const std::vector<Expr>&)> formula) {
  Operation operation{std::move(name)};
  std::vector<Expr> indices;
  for (const Expr& extent : shape) {
    operation.axes.push_back(spatial_axis(extent, fmt::format("i{}", indices.size())));
    indices.push_back(operation.axes.back().var);
  }
  operation.body = {formula(indices)};
  return compute(std::move(operation))[0];
}

std::vector<Tensor> external(Operation operation) {
  TW_ASSERT(operation.code);
  if (operation.results.empty()) fail(ErrorKind::kProgram, "`{}` has no outputs", operation.name);
  const auto shared = std::make_shared<const Operation>(std::move(operation));
  std::vector<Tensor> outputs;
  for (const Buffer& result : shared->results) {
    const size_t i = outputs.size();
    outputs.push_back(
        make_tensor(shared->output_name(i), result->dtype, result->shape, {shared, i}));
  }
  return outputs;
}

std::vector<Expr> reduce(Reduce fields) {
  Reducer& reducer = fields.reducer;
  const size_t count = fields.source.size();
  if (reducer.lhs.size() != count || reducer.rhs.size() != count ||
      reducer.result.size() != count || reducer.identity.size() != count ||
      (!fields.init.empty() && fields.init.size() != count)) {
    fail(ErrorKind::kProgram,
         "a reduction of {} values needs as many results, identities and initial values", count);
  }
  VarSet seen;
  for (const IterVar& axis : fields.axes) {
    if (axis.kind != IterKind::kReduce || !seen.insert(axis.var).second) {
      fail(ErrorKind::kProgram, "`{}` must come from `reduce_axis`, and be listed once",
           axis.var.name());
    }
  }
  for (size_t i = 0; i < count; ++i) {
    const DType dtype = fields.source[i].dtype();
    reducer.result[i] = cast(dtype, reducer.result[i]);
    reducer.identity[i] = cast(dtype, reducer.identity[i]);
    if (!fields.init.empty()) fields.init[i] = cast(dtype, fields.init[i]);
  }
  std::vector<Expr> values;
  for (const Expr& source : fields.source) {
    fields.value_index = std::ssize(values);
    values.emplace_back(source.dtype(), fields);
  }
  return values;
}

Reducer reducer_for(BinaryOp op, DType dtype) {
  const Var x("x", dtype);
  const Var y("y", dtype);
  const Expr identity = op == BinaryOp::kMin   ? max_value(dtype)
                        : op == BinaryOp::kMax ? min_value(dtype)
                                               : constant(dtype, op == BinaryOp::kMul ? 1 : 0);
  return {{x}, {y}, {binary(op, x, y)}, {identity}};
}

Expr sum(const Expr& source, std::vector<IterVar> axes) {
  return reduce({reducer_for(BinaryOp::kAdd, source.dtype()), std::move(axes), {source}})[0];
}

}  // namespace tilewright::te
