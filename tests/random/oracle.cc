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
#include "tilewright/support/files.h"
#include "tilewright/tune/compile.h"

namespace tilewright::random {
namespace {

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

Oracle::Oracle(const Program& program, uint64_t seed, bool is_for_gpu,
               std::vector<std::string> emulator)
    : guard_(seed % 4 == 0 || !is_for_gpu ? 67 : 64),
      emulator_(std::move(emulator)),
      module_(parse_module(program.text)),
      operands_(program.operands) {
  Dice dice(seed);
  const int64_t highest = dice.percent(10) ? -1 : kInputBound;
  for (const Operand& operand : operands_) {
    int64_t size = 1;
    for (const int64_t extent : operand.shape) size *= extent;
    const runtime::Array& array =
        initial_.emplace_back(operand.dtype, std::vector{size + 2 * guard_});
    std::memset(array.data(), kPoison, array.bytes());
    for (int64_t i = 0; operand.is_input && i < size; ++i) {
      const Scalar value{.i = dice.between(-kInputBound, highest)};
      write_scalar(element(array, guard_ + i), operand.dtype,
                   convert(value, kInt64, operand.dtype));
    }
  }
  expected_ = run([&](auto arguments) { interpret(module_, "main", arguments); });
}

Oracle::Arrays Oracle::run(FunctionRef<void(std::span<const runtime::Argument>)> f,
                           DLDevice device) const {
  Arrays arrays;
  std::vector<runtime::Layout> layouts;
  layouts.reserve(operands_.size());
  std::vector<runtime::Argument> arguments;
  for (size_t i = 0; i < operands_.size(); ++i) {
    arrays.push_back(runtime::Array::copy_of(initial_[i].tensor(), device));
    layouts.push_back({operands_[i].dtype, operands_[i].shape});
    arguments.emplace_back(layouts[i].tensor_at(element(arrays[i], guard_), device));
  }
  f(arguments);
  for (runtime::Array& array : arrays) array = array.on(runtime::kHost);
  return arrays;
}

void Oracle::emulate(const runtime::Image& image,
                     std::span<const runtime::Argument> arguments) const {
  std::vector<runtime::Slot> slots(image.signature.slot_count());
  runtime::bind_arguments(image.signature, arguments, slots.data());
  const TemporaryFolder folder;
  const auto path_of = [&](size_t i) { return folder / std::to_string(i); };
  std::vector<std::string> words = emulator_;
  write_file(words.emplace_back(folder / "code"), image.object);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (i >= operands_.size()) {
      words.push_back(std::to_string(slots[i].integer));
      continue;
    }
    const int64_t bytes = runtime::Layout{operands_[i].dtype, operands_[i].shape}.bytes();
    write_file(words.emplace_back(path_of(i)),
               {static_cast<char*>(slots[i].pointer), static_cast<size_t>(bytes)});
  }
  const std::optional<ProgramOutput> output = run_program(words);
  if (!output || !output->succeeded)
    fail(ErrorKind::kInternal, "the emulator failed: {}", output ? output->text : "it is missing");
  for (size_t i = 0; i < operands_.size(); ++i)
    std::ranges::copy(read_file(path_of(i)), static_cast<char*>(slots[i].pointer));
}

void Oracle::compare(const Arrays& actual, std::string_view who) const {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::memcmp(actual[i].data(), expected_[i].data(), actual[i].bytes()) == 0) continue;
    for (int64_t k = 0; k < actual[i].size(); ++k) {
      if (value_at(actual[i], k) == value_at(expected_[i], k))
        continue;  // The two zeros are equal.
      fail(ErrorKind::kInternal, "{} gives {} for {} at element {} of operand {}", who,
           value_at(actual[i], k), value_at(expected_[i], k), k - guard_, i);
    }
  }
}

bool Oracle::check(const Schedule& sch, const Target& target, bool must_compile) const {
  verify(sch.mod());
  require_equal(sch.mod(), parse_module(to_script(sch.mod())), "the printed program");
  for (const Trace& trace : {sch.trace(), Trace::from_json(sch.trace().json())}) {
    Schedule replayed(module_);
    *replayed.replay(trace);
    require_equal(sch.mod(), replayed.mod(), "the replayed program");
  }
  // Only a device has the matrix intrinsics that TVM's rules use.
  if (to_script(sch.mod()).find("tvm_fill_fragment") == std::string::npos)
    compare(run([&](auto arguments) { interpret(sch.mod(), "main", arguments); }),
            "the interpreter");

  bool is_bound = false;
  for_each<For>(sch.func()->body,
                [&](const For& loop) { is_bound |= loop.kind == LoopKind::kThreadBinding; });
  if (is_bound && !target.gpu) return false;
  std::optional<Kernel> kernel;
  try {
    kernel = compile(sch, {.target = target});
  } catch (const Error& error) {
    const bool is_refusal = error.kind() == ErrorKind::kProgram &&
                            !error.message().starts_with("NVRTC") &&
                            error.message().find("no value here") == std::string::npos;
    if (!target.gpu || must_compile || !is_refusal) throw;
    return false;
  }
  try {
    compare(run(
                [&](auto arguments) {
                  if (emulator_.empty())
                    kernel->executable().call(arguments);
                  else
                    emulate(kernel->executable().image(), arguments);
                },
                target.gpu ? DLDevice{kDLCUDA, 0} : runtime::kHost),
            "the kernel");
  } catch (const Error& error) {
    // A cache may copy a whole box of which only a part has been made so far.
    if (must_compile || error.message().find("unwritten shared") == std::string::npos) throw;
    return false;
  }
  return true;
}

}  // namespace tilewright::random
