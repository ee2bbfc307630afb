// Tensor expressions: each tensor is a formula for one element, in terms of other tensors.
//
//   const te::Tensor a = te::placeholder({integer(64), integer(32)}, kFloat32, "A");
//   const IterVar k = te::reduce_axis(range(integer(32)), "k");
//   const te::Tensor b = te::compute({integer(64)}, "B", [&](const std::vector<Expr>& i) {
//     return te::sum(load(a, {i[0], k.var}), {k});
//   });
//   const PrimFunc func = te::create_prim_func({a, b});
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/support/function_ref.h"

namespace tilewright::te {

/// A buffer that has a producer. A formula reads it with `load`.
using Tensor = Buffer;

/// What computes one or more tensors.
struct Operation {
  std::string name;
  std::string tag;
  std::vector<IterVar> axes;
  std::vector<Expr> body;  // One formula for each output, unless it is a placeholder or external.
  Attributes attributes;   // They become the block's annotations.
  Stmt code;               // For an external operation: what fills `results` from `operands`.
  std::vector<Tensor> operands;
  std::vector<Buffer> results;

  size_t outputs() const { return code ? results.size() : body.size(); }
  std::string output_name(size_t output) const;
};

struct Producer {
  std::shared_ptr<const Operation> operation;
  size_t output = 0;
};
/// Throws if `tensor` is a plain buffer.
const Producer& producer_of(const Tensor& tensor);
/// The tensors that the formulas read, in order of first use.
std::vector<Tensor> inputs_of(const Operation& operation);

Tensor placeholder(std::vector<Expr> shape, DType dtype, std::string name);
IterVar spatial_axis(const Expr& extent, std::string name);
IterVar reduce_axis(const Range& domain, std::string name);

/// A reduction must be a whole formula. If one formula is a reduction, all are its values.
std::vector<Tensor> compute(Operation operation);
Tensor compute(const std::vector<Expr>& shape, std::string name,
               FunctionRef<Expr(const std::vector<Expr>&)> formula);

/// The tensors that `operation.code` computes, by whatever means.
std::vector<Tensor> external(Operation operation);

/// One expression for each of `fields.source`.
std::vector<Expr> reduce(Reduce fields);
/// The reducer that applies kAdd, kMul, kMin or kMax.
Reducer reducer_for(BinaryOp op, DType dtype);
Expr sum(const Expr& source, std::vector<IterVar> axes);

/// The function that computes the tensors among `arguments`, with one block for each operation. A
/// variable becomes a scalar parameter. `index_type` overrides the type of shapes and axes.
PrimFunc create_prim_func(const std::vector<std::variant<Tensor, Var>>& arguments,
                          std::optional<DType> index_type = {});

}  // namespace tilewright::te
