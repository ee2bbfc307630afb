// Loads, stores and addresses. A vector moves in the widest words that its alignment allows, and is
// computed in a loop over its lanes.
#include <cmath>
#include <utility>

#include "tilewright/codegen/cuda/emitter.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/ptx.h"

namespace tilewright::cuda {
namespace {

/// The scalar that a mask repeats, or null.
Expr uniform_part(const Expr& mask) {
  if (const auto* splat = mask.as<Broadcast>()) return splat->value;
  return mask.dtype().is_vector() ? Expr() : mask;
}

}  // namespace

Code Emitter::lane_of(const std::string& vector, DType dtype) {
  const DType element = dtype.element();
  return {vector + "[tw_i]", Binding::kAtom,
          element.is_float() ? arith::Interval() : arith::range_of(element), element};
}

void Emitter::for_each_lane(int lanes, const std::string& statement) {
  line("#pragma unroll");
  line(fmt::format("for (int tw_i = 0; tw_i < {}; ++tw_i) {};", lanes, statement));
}

std::string Emitter::hoist(std::string_view name, const std::string& type,
                           const std::string& value) {
  std::string held = local_name(name);
  if (condition_.text.empty()) {
    line(fmt::format("{} {} = {};", type, held, value));
  } else {
    line(fmt::format("{0} {1} = {2} ? {3} : decltype({1}){{}};", type, held,
                     condition_.operand(Binding::kOr), value));
  }
  return held;
}

std::string Emitter::hold(const Expr& vector, std::string_view name) {
  const Code code = exact(vector);
  const std::string stem = code.text.substr(0, code.text.find('['));
  if (code.text == stem + "[tw_i]" && is_identifier(stem) &&
      (vector.as<Load>()
           ? !word_for(vector.as<Load>()->buffer, vector.as<Load>()->indices[0]).empty()
           : vector.as<Variable>() != nullptr))
    return stem;
  std::string held = local_name(name);
  line(fmt::format("{} {};", type_of(vector.dtype()), held));
  const std::string guard = condition_.text.empty() ? "" : fmt::format("if ({}) ", condition_.text);
  for_each_lane(vector.dtype().lanes, fmt::format("{}{}[tw_i] = {}", guard, held, code.text));
  return held;
}

Code Emitter::pointer_to(const Var& data, DType element) {
  const Code base = emit(data);
  if (base.type == element) return base;
  return {fmt::format("({}*){}", type_of(element), base.operand(Binding::kUnary)),
          Binding::kUnary,
          {},
          element};
}

Code Emitter::element_of(const Buffer& buffer, const Expr& at) {
  const DType element = buffer->dtype;
  return {fmt::format("{}[{}]", pointer_to(buffer->data, element).operand(Binding::kAtom),
                      index(at).text),
          Binding::kAtom, element.is_float() ? arith::Interval() : arith::range_of(element),
          element};
}

Code Emitter::address_of(const Var& data, DType element, const Expr& offset) {
  const Code base = pointer_to(data, element);
  if (is_int(offset, 0)) return base;
  return {fmt::format("{} + {}", base.operand(Binding::kAdd), index(offset).operand(Binding::kMul)),
          Binding::kAdd,
          {},
          element};
}

std::string Emitter::word_for(const Buffer& buffer, const Expr& at) {
  const int64_t width = gpu::access_width(at, buffer->dtype, aligned_.contains(buffer->data));
  if (width <= buffer->dtype.bytes()) return "";
  return width == 16 ? "uint4" : width == 8 ? "uint2" : width == 4 ? "unsigned" : "unsigned short";
}

bool Emitter::is_padded_load(const Expr& value, const Expr& padding) {
  if (const auto* converted = value.as<Cast>()) return is_padded_load(converted->value, padding);
  const auto* read = value.as<Load>();
  const Expr lane = padding.as<Broadcast>() ? padding.as<Broadcast>()->value : padding;
  return read && !read->predicate && !word_for(read->buffer, read->indices[0]).empty() &&
         is_zero(lane) && !(lane.as<FloatImm>() && std::signbit(lane.as<FloatImm>()->value));
}

Code Emitter::emit_load(const Expr& expr, const Load& load) {
  const DType dtype = expr.dtype();
  const Expr& at = load.indices[0];
  if (load.predicate && uniform_part(load.predicate)) {
    return emit(if_then_else(uniform_part(load.predicate), tilewright::load(load.buffer, {at}),
                             constant(dtype, 0)));
  }
  if (load.predicate) {
    return choice(emit(load.predicate), element_of(load.buffer, at),
                  emit(constant(dtype.element(), 0)), dtype.element());
  }
  const std::string word = word_for(load.buffer, at);
  if (word.empty()) return element_of(load.buffer, at);
  const Code start = address_of(load.buffer->data, load.buffer->dtype, at.as<Ramp>()->base);
  // Under a branch, each load would be waited for before the next is issued.
  const bool is_predicated =
      !condition_.text.empty() && !at.reads_memory() && constants_.contains(load.buffer->data);
  const std::string value =
      fmt::format("{}<{}, {}>({}{})", prelude_.use(is_predicated ? "tw_load_if" : "tw_load"),
                  dtype.lanes, word, start.text, is_predicated ? ", " + condition_.text : "");
  const Code outer = std::exchange(condition_, is_predicated ? Code() : condition_);
  const std::string held = hoist(load.buffer->name + "_v", "const " + type_of(dtype), value);
  condition_ = outer;
  return lane_of(held, dtype);
}

void Emitter::emit_store(const Store& store) {
  const Expr& at = store.indices[0];
  if (const Expr condition = store.predicate ? uniform_part(store.predicate) : Expr())
    return emit(guarded(condition, Store{store.buffer, {at}, store.value}));
  const DType dtype = store.value.dtype();
  if (!dtype.is_vector()) {
    const Code value = emit(store.value);
    return line(fmt::format("{} = {};", element_of(store.buffer, at).text, value.text));
  }
  if (const std::string word = store.predicate ? "" : word_for(store.buffer, at); !word.empty()) {
    const std::string value = hold(store.value, store.buffer->name + "_v");
    const Code start = address_of(store.buffer->data, store.buffer->dtype, at.as<Ramp>()->base);
    return line(fmt::format("{}<{}>({}, {});", prelude_.use("tw_store"), word, start.text, value));
  }
  // Every lane is evaluated before any is written.
  const bool has_own_lanes = at.as<Ramp>() && as_int(at.as<Ramp>()->stride).value_or(0) != 0;
  const auto settled = [&](const Expr& vector) -> Expr {
    bool is_exposed = false;
    for_each<Load>(vector, [&](const Load& read) {
      is_exposed |=
          read.buffer->data == store.buffer->data &&
          !(has_own_lanes && read.buffer == store.buffer && identical(read.indices[0], at));
    });
    if (!is_exposed) return vector;
    const Var held("value", vector.dtype());
    define(held, vector);
    return held;
  };
  const Expr mask = store.predicate ? settled(store.predicate) : Expr();
  const Expr place = settled(at);
  const Code value = emit(settled(store.value));
  const Code target = element_of(store.buffer, place);
  const std::string guard = mask ? fmt::format("if ({}) ", emit(mask).text) : "";
  for_each_lane(dtype.lanes, fmt::format("{}{} = {}", guard, target.text, value.text));
}

}  // namespace tilewright::cuda
