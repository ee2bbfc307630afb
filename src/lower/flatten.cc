#include <map>

#include "tilewright/ir/build.h"
#include "tilewright/ir/widen.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

class Flattener : public Mutator {
 public:
  using Mutator::mutate;

  Buffer mutate(const Buffer& buffer) override {
    Buffer& flat = buffers_[{buffer->data.id(), buffer->dtype.element().name()}];
    if (!flat) flat = flattened(buffer);
    return flat;
  }

  Expr mutate(const Expr& expr) override {
    const auto* read = expr.as<Load>();
    if (!read) return expr.reads_memory() ? descend(expr) : expr;
    return load(mutate(read->buffer), {offset(read->buffer, read->indices)},
                read->predicate ? mutate(read->predicate) : Expr(), read->span);
  }

  Stmt mutate(const Stmt& stmt) override {
    if (const auto* view = stmt.as<Declare>()) return mutate(view->body);
    const auto* write = stmt.as<Store>();
    if (!write) return descend(stmt);
    return store(mutate(write->buffer), {offset(write->buffer, write->indices)},
                 mutate(write->value), write->predicate ? mutate(write->predicate) : Expr(),
                 write->span);
  }

 private:
  Expr offset(const Buffer& buffer, const std::vector<Expr>& indices) {
    Expr element = flat_index(buffer, mutate_all(indices));
    const int width = buffer->dtype.lanes;
    if (width == 1) return element;
    // Each element is itself a vector, so each lane of the index becomes `width` lanes.
    const Expr one = constant(kInt64, 1);
    if (!element.dtype().is_vector()) return ramp(element * width, one, width);
    std::vector<int64_t> which;
    std::vector<int64_t> within;
    for (int lane = 0; lane < element.dtype().lanes * width; ++lane) {
      which.push_back(lane / width);
      within.push_back(lane % width);
    }
    return shuffle({element * width}, which) +
           shuffle({ramp(constant(kInt64, 0), one, width)}, within);
  }

  std::map<std::pair<Id, std::string>, Buffer> buffers_;
};

}  // namespace

Buffer flattened(const Buffer& buffer) {
  Expr size = constant(kInt64, 1);
  std::vector<Expr> last;
  for (const Expr& extent : buffer->shape) {
    size = size * maximum(cast(kInt64, widen_index(extent)), 0);
    last.push_back(extent - 1);
  }
  if (!buffer->strides.empty() || buffer->elem_offset)
    size = maximum(flat_index(buffer, last) + 1, 0);
  return Buffer({.name = buffer->name,
                 .dtype = buffer->dtype.element(),
                 .shape = {size * buffer->dtype.lanes},
                 .data = buffer->data,
                 .scope = buffer->scope,
                 .alignment = buffer->alignment});
}

Stmt flatten_buffers(const Stmt& body) { return Flattener().mutate(body); }

}  // namespace tilewright::passes
