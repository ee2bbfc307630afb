#include "tilewright/simulator/simulator.h"

#include <cfenv>

#include "tilewright/simulator/machine.h"

namespace tilewright::simulator {
namespace {

struct Release {
  void operator()(std::byte* memory) const { release(memory); }
};

/// The host may have been told to flush subnormal numbers, and a kernel changes its rounding.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace

struct Program::State {
  void define(const Variable& variable) {
    if (variable.space != Space::kGlobal) return;
    const size_t width = variable.type.bytes();
    const size_t bytes = std::max<size_t>(variable.bytes, variable.values.size() * width);
    std::byte* data = variables.emplace_back(allocate(static_cast<int64_t>(bytes))).get();
    addresses[variable.name] = reinterpret_cast<uint64_t>(data);
    std::memset(data, 0, bytes);
    for (const Operand& value : variable.values) {
      uint64_t bits = value.bits;
      if (value.kind == Operand::kName && addresses.contains(value.name)) {
        bits += addresses[value.name];
      } else if (value.kind != Operand::kBits) {
        fail(ErrorKind::kRuntime, "the simulator lacks the initial value of `{}`", variable.name);
      }
      std::memcpy(data, &bits, width);
      data += width;
    }
  }

  const Kernel& find(std::string_view name) const {
    const auto found = kernels.find(name);
    if (found == kernels.end()) fail(ErrorKind::kRuntime, "the module has no kernel `{}`", name);
    return found->second;
  }

  std::string text;
  Syntax syntax;
  std::vector<std::unique_ptr<std::byte, Release>> variables;
  Addresses addresses;
  std::unordered_map<std::string_view, Kernel> kernels;
};

Program::Program(std::string_view ptx) {
  auto state = std::make_unique<State>();
  state->text = ptx;
  state->syntax = parse_ptx(state->text);
  for (const Variable& variable : state->syntax.variables) state->define(variable);
  for (const Function& function : state->syntax.functions) {
    for (const Statement& statement : function.body) state->define(statement.variable);
  }
  for (Function& function : state->syntax.functions) {
    if (!function.is_kernel) continue;
    state->kernels[function.name] = decode_kernel(state->syntax, function, state->addresses);
  }
  for (Function& function : state->syntax.functions) function.body = std::vector<Statement>();
  state_ = std::move(state);
}

Program::~Program() = default;

void Program::launch(std::string_view kernel, const Launch& launch) const {
  const DefaultArithmetic arithmetic;
  Machine(state_->find(kernel), launch).run();
}

std::vector<int64_t> Program::parameter_bytes(std::string_view kernel) const {
  std::vector<int64_t> sizes;
  for (const Placed& parameter : state_->find(kernel).parameters) sizes.push_back(parameter.bytes);
  return sizes;
}

}  // namespace tilewright::simulator
