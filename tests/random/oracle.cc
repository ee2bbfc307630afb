#include "oracle.h"

#include <cstring>

#include "dice.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/interpret.h"
#include "tilewright/ir/scalar.h"
#include "tilewright/ir/verify.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"
#include "tilewright/tune/compile.h"

namespace tilewright::random {
namespace {

/// In elements. It is odd, so that an operand has no more than its natural alignment.
constexpr int64_t kGuard = 67;
/// Repeated, this byte is a large, finite value in every type.
constexpr int kPoison = 0x7b;

std::byte* element(const runtime::Array& array, int64_t index) {
  return array.data() + index * array.dtype().bytes();
}

double value_at(const runtime::Array& array, int64_t index) {
  return convert(read_scalar(element(array, index), array.dtype()), array.dtype(), kFloat64).f;
}

void require_equal(const Module& a, const Module& b, std::string_view what) {
  if (const auto path = first_difference(a, b))
    fail(ErrorKind::kInternal, "{} differs at {}", what, *path);
}

}  // namespace

Oracle::Oracle(const Program& program, uint64_t seed)
    : module_(parse_module(program.text)), operands_(program.operands) {
  Dice dice(seed);
  const int64_t highest = dice.percent(10) ? -1 : kInputBound;
  for (const Operand& operand : operands_) {
    int64_t size = 1;
    for (const int64_t extent : operand.shape) size *= extent;
    const runtime::Array& array =
        initial_.emplace_back(operand.dtype, std::vector{size + 2 * kGuard});
    std::memset(array.data(), kPoison, array.bytes());
    for (int64_t i = 0; operand.is_input && i < size; ++i) {
      const Scalar value{.i = dice.between(-kInputBound, highest)};
      write_scalar(element(array, kGuard + i), operand.dtype,
                   convert(value, kInt64, operand.dtype));
    }
  }
  expected_ = run([&](auto arguments) { interpret(module_, "main", arguments); });
}

Oracle::Arrays Oracle::run(FunctionRef<void(std::span<const runtime::Argument>)> f) const {
  Arrays arrays;
  std::vector<runtime::Layout> layouts;
  layouts.reserve(operands_.size());
  std::vector<runtime::Argument> arguments;
  for (size_t i = 0; i < operands_.size(); ++i) {
    arrays.push_back(initial_[i].clone());
    layouts.push_back({operands_[i].dtype, operands_[i].shape});
    arguments.emplace_back(layouts[i].tensor_at(element(arrays[i], kGuard)));
  }
  f(arguments);
  return arrays;
}

void Oracle::compare(const Arrays& actual, std::string_view who) const {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::memcmp(actual[i].data(), expected_[i].data(), actual[i].bytes()) == 0) continue;
    for (int64_t k = 0; k < actual[i].size(); ++k) {
      if (value_at(actual[i], k) == value_at(expected_[i], k))
        continue;  // The two zeros are equal.
      fail(ErrorKind::kInternal, "{} gives {} for {} at element {} of operand {}", who,
           value_at(actual[i], k), value_at(expected_[i], k), k - kGuard, i);
    }
  }
}

bool Oracle::check(const Schedule& sch, const Target& target) const {
  verify(sch.mod());
  require_equal(sch.mod(), parse_module(to_script(sch.mod())), "the printed program");
  for (const Trace& trace : {sch.trace(), Trace::from_json(sch.trace().json())}) {
    Schedule replayed(module_);
    *replayed.replay(trace);
    require_equal(sch.mod(), replayed.mod(), "the replayed program");
  }
  compare(run([&](auto arguments) { interpret(sch.mod(), "main", arguments); }), "the interpreter");

  bool is_for_gpu = false;
  for_each<For>(sch.func()->body, [&](const For& loop) {
    is_for_gpu = is_for_gpu || loop.kind == LoopKind::kThreadBinding;
  });
  if (is_for_gpu) return false;
  const Kernel kernel = compile(sch, {.target = target});
  compare(run([&](auto arguments) { kernel.executable().call(arguments); }), "the kernel");
  return true;
}

}  // namespace tilewright::random
