// The builders of buffers, accesses and statements.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/widen.h"

namespace tilewright {
namespace {

/// Checks an access, and returns the type that it moves.
DType access_type(const Buffer& buffer, const std::vector<Expr>& indices, Expr& predicate,
                  const Span& span) {
  const std::string& name = buffer->name;
  if (indices.size() != buffer->shape.size()) {
    fail_at(span, ErrorKind::kProgram, "`{}` has {} dimension{}, but {} given", name,
            buffer->shape.size(), buffer->shape.size() == 1 ? "" : "s",
            indices.size() == 1 ? "1 index is" : fmt::format("{} indices are", indices.size()));
  }
  for (const Expr& index : indices) {
    if (!index.dtype().is_integer()) {
      fail_at(span, ErrorKind::kProgram, "an index of `{}` must be an integer, not {}", name,
              index.dtype().name());
    }
    if (index.dtype().is_vector() && &index != &indices.back()) {
      fail_at(span, ErrorKind::kProgram, "only the last index of `{}` may be a vector", name);
    }
  }
  const int lanes = buffer->dtype.lanes * (indices.empty() ? 1 : indices.back().dtype().lanes);
  if (lanes > kMaxLanes) {
    fail_at(span, ErrorKind::kProgram, "an access to `{}` has more than {} lanes", name, kMaxLanes);
  }
  if (predicate) {
    if (!predicate.dtype().is_bool()) {
      fail_at(span, ErrorKind::kProgram, "a predicate must be a bool, not {}",
              predicate.dtype().name());
    }
    const auto* splat = predicate.as<Broadcast>();
    predicate = is_int(splat ? splat->value : predicate, 1) ? Expr() : broadcast(predicate, lanes);
  }
  return buffer->dtype.with_lanes(lanes);
}

Expr as_int64(const Expr& index) {
  return cast(kInt64.with_lanes(index.dtype().lanes), widen_index(index));
}

}  // namespace

Buffer make_buffer(std::string name, DType dtype, std::vector<Expr> shape, std::string scope) {
  Var data(name, kHandle);
  return Buffer({.name = std::move(name),
                 .dtype = dtype,
                 .shape = std::move(shape),
                 .data = std::move(data),
                 .scope = std::move(scope)});
}

std::vector<Expr> strides_of(const Buffer& buffer) {
  if (!buffer->strides.empty()) return buffer->strides;
  std::vector<Expr> strides(buffer->shape.size());
  Expr stride = constant(kInt64, 1);
  for (size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = stride * as_int64(buffer->shape[axis]);
  }
  return strides;
}

Expr flat_index(const Buffer& buffer, const std::vector<Expr>& indices) {
  const std::vector<Expr> strides = strides_of(buffer);
  Expr offset = buffer->elem_offset ? as_int64(buffer->elem_offset) : constant(kInt64, 0);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr index = as_int64(indices[axis]);
    const Expr stride = as_int64(strides[axis]);
    const auto* lanes = index.as<Ramp>();
    offset = lanes
                 ? ramp(offset + lanes->base * stride, lanes->stride * stride, index.dtype().lanes)
                 : offset + index * stride;
  }
  return offset;
}

std::optional<int64_t> constant_size(const Buffer& buffer) {
  int64_t size = 1;
  for (const Expr& extent : buffer->shape) {
    const std::optional<int64_t> value = as_int(widen_index(extent));
    if (!value || __builtin_mul_overflow(size, *value, &size)) return std::nullopt;
  }
  return size;
}

BufferRegion whole_region(const Buffer& buffer) {
  BufferRegion region{buffer};
  for (const Expr& extent : buffer->shape) region.ranges.push_back(range(extent));
  return region;
}

Range range(const Expr& extent) { return {constant(extent.dtype(), 0), extent}; }

Expr load(const Buffer& buffer, std::vector<Expr> indices, Expr predicate, Span span) {
  const DType dtype = access_type(buffer, indices, predicate, span);
  return {dtype, Load{buffer, std::move(indices), std::move(predicate), std::move(span)}};
}

Stmt store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value, Expr predicate,
           Span span) {
  const DType dtype = access_type(buffer, indices, predicate, span);
  return Store{buffer, std::move(indices), cast(dtype, value), std::move(predicate),
               std::move(span)};
}

Stmt seq(std::vector<Stmt> stmts) {
  std::vector<Stmt> flat;
  flat.reserve(stmts.size());
  for (Stmt& stmt : stmts) {
    if (const auto* nested = stmt.as<Seq>()) {
      flat.insert(flat.end(), nested->stmts.begin(), nested->stmts.end());
    } else if (stmt) {
      flat.push_back(std::move(stmt));
    }
  }
  return flat.size() == 1 ? std::move(flat[0]) : Stmt(Seq{std::move(flat)});
}

bool is_no_op(const Stmt& stmt) {
  return !stmt || (stmt.as<Seq>() && stmt.as<Seq>()->stmts.empty());
}

std::vector<Stmt> statements(const Stmt& stmt) {
  if (const auto* sequence = stmt.as<Seq>()) return sequence->stmts;
  return stmt ? std::vector{stmt} : std::vector<Stmt>{};
}

Stmt loop(const Var& var, const Expr& extent, Stmt body, LoopKind kind) {
  return For{var, constant(var.dtype(), 0), cast(var.dtype(), extent), std::move(body), kind};
}

Stmt guarded(const Expr& condition, Stmt body) {
  if (!condition || is_int(condition, 1)) return body;
  if (is_int(condition, 0) || is_no_op(body)) return no_op();
  return If{condition, std::move(body)};
}

}  // namespace tilewright
