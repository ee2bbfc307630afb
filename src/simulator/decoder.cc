#include "tilewright/simulator/decoder.h"

#include <algorithm>
#include <deque>

#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"

namespace tilewright::simulator {
namespace {

/// What follows a shared variable belongs to nothing, so that running past its end is seen.
constexpr int64_t kGap = 64;
constexpr size_t kMostInstructions = size_t{1} << 22;

constexpr std::pair<std::string_view, Special::Kind> kSpecials[] = {
    {"%tid", Special::kThread},
    {"%ntid", Special::kThreads},
    {"%ctaid", Special::kBlock},
    {"%nctaid", Special::kBlocks},
    {"%clusterid", Special::kCluster},
    {"%nclusterid", Special::kClusters},
    {"%cluster_ctaid", Special::kBlockInCluster},
    {"%cluster_nctaid", Special::kBlocksInCluster},
    {"%cluster_ctarank", Special::kRank},
    {"%cluster_nctarank", Special::kRanks},
    {"%laneid", Special::kLane},
    {"%warpid", Special::kWarp},
    {"%lanemask_lt", Special::kLanesBelow},
    {"%lanemask_le", Special::kLanesThrough},
    {"%dynamic_smem_size", Special::kDynamicBytes},
};

int64_t place(int64_t& used, const Variable& variable) {
  const int64_t offset = round_up(used, variable.alignment);
  used = offset + variable.bytes;
  return offset;
}

}  // namespace

/// Flattens a kernel and all that it calls into one run of code, and gives each name a meaning.
class Inliner {
 public:
  struct Symbol {
    Space space = Space::kRegister;
    uint64_t value = 0;  // A slot or an address.
    bool is_predicate = false;
  };

  Inliner(const Syntax& syntax, const Addresses& globals) : syntax_(syntax), globals_(globals) {}

  Kernel run(const Function& function) {
    kernel.function = &function;
    carry = kernel.registers++;
    Frame frame{.function = &function};
    for (const Variable& parameter : function.parameters) {
      const int64_t offset = place(kernel.parameter_bytes, parameter);
      kernel.parameters.push_back({parameter.name, offset, parameter.bytes});
      frame.scopes[0].symbols[parameter.name] = {Space::kParameter, static_cast<uint64_t>(offset)};
    }
    expand(frame);
    kernel.code.push_back({.flow = Flow::kExit, .line = function.body.back().line});
    for (Instruction& instruction : kernel.code) {
      if (instruction.flow == Flow::kBranch) instruction.target = labels_[instruction.target];
    }
    kernel.dynamic_offset = round_up(shared_bytes_, dynamic_alignment_);
    kernel.constants.emplace_back(dynamic_base_, kernel.dynamic_offset);
    share_registers(kernel);
    return std::move(kernel);
  }

  Slot constant(uint64_t bits) {
    const auto [entry, fresh] = constants_.try_emplace(bits, kernel.registers);
    if (fresh) kernel.constants.emplace_back(kernel.registers++, bits);
    return entry->second;
  }

  Symbol find(std::string_view name) {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = frame_->scopes.rbegin(); scope != frame_->scopes.rend(); ++scope) {
      const auto found = scope->symbols.find(name);
      if (found != scope->symbols.end()) return found->second;
      for (const Variable* family : scope->numbered) {
        const std::string_view prefix = family->name;
        if (name.size() > prefix.size() && prefix.size() >= stem.size() &&
            name.starts_with(prefix)) {
          return scope->symbols[name] = declare(*family);
        }
      }
    }
    if (name == "_") return fresh_register();
    const auto found = module_.find(name);
    return found != module_.end() ? found->second : module_[name] = find_outside(name);
  }

  [[noreturn]] void refuse(std::string_view what, std::string_view name) const {
    fail(ErrorKind::kRuntime, "kernel `{}`, PTX line {}: the simulator lacks {} `{}`",
         kernel.function->name, line_, what, name);
  }

  Kernel kernel;
  Slot carry = 0;

 private:
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::vector<const Variable*> numbered;
    std::unordered_map<std::string_view, std::pair<uint32_t, const Statement*>> labels;
  };
  struct Frame {
    const Function* function = nullptr;
    Frame* caller = nullptr;
    uint32_t end = 0;
    std::deque<Scope> scopes = std::deque<Scope>(1);
  };

  Symbol fresh_register() { return {Space::kRegister, kernel.registers++}; }

  Symbol find_outside(std::string_view name) {
    if (const auto global = globals_.find(name); global != globals_.end()) {
      return {Space::kGlobal, global->second};
    }
    for (const Variable& variable : syntax_.variables) {
      if (variable.name == name) return declare(variable);
    }
    if (name == "WARP_SZ") return {Space::kRegister, constant(kWarpSize)};
    const std::string_view stem = name.substr(0, name.find('.'));
    const int axis = stem == name ? 0 : name.back() - 'x';
    for (const auto& [special, kind] : kSpecials) {
      if (special != stem || axis < 0 || axis > 2) continue;
      kernel.specials.push_back({kind, axis, kernel.registers});
      return fresh_register();
    }
    refuse("the name", name);
  }

  Symbol declare(const Variable& variable) {
    if (variable.space == Space::kRegister) {
      return {Space::kRegister, kernel.registers++, variable.type.kind == Type::kPredicate};
    }
    if (variable.space == Space::kGlobal) return find_outside(variable.name);
    if (variable.space != Space::kShared) {
      return {Space::kLocal, static_cast<uint64_t>(place(kernel.local_bytes, variable))};
    }
    if (variable.bytes == 0) {
      dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
      return {Space::kRegister, dynamic_base_};
    }
    // A function's shared variable is the same one at every call.
    const auto [entry, fresh] = shared_.try_emplace(&variable);
    if (fresh) {
      entry->second = place(shared_bytes_, variable);
      kernel.shared.push_back({variable.name, entry->second, variable.bytes});
      shared_bytes_ += kGap;
    }
    return {Space::kShared, static_cast<uint64_t>(entry->second)};
  }

  uint32_t new_label() {
    labels_.push_back(0);
    return labels_.size() - 1;
  }
  std::pair<uint32_t, const Statement*> find_label(std::string_view name) const {
    for (auto scope = frame_->scopes.rbegin(); scope != frame_->scopes.rend(); ++scope) {
      const auto found = scope->labels.find(name);
      if (found != scope->labels.end()) return found->second;
    }
    refuse("the label", name);
  }

  /// A branch may go forwards, so a scope's labels are all declared as it opens.
  void open_scope(const Statement* statement) {
    Scope& scope = frame_->scopes.emplace_back();
    for (int depth = 1; depth > 0;) {
      ++statement;
      depth += (statement->kind == Statement::kOpen) - (statement->kind == Statement::kClose);
      if (depth == 1 && statement->kind == Statement::kLabel) {
        scope.labels[statement->name] = {new_label(), statement};
      }
    }
  }

  void expand(Frame& frame) {
    frame.caller = frame_;
    frame.end = new_label();
    frame_ = &frame;
    for (const Statement& statement : frame.function->body) {
      line_ = statement.line;
      switch (statement.kind) {
        case Statement::kOpen: open_scope(&statement); break;
        case Statement::kClose: frame.scopes.pop_back(); break;
        case Statement::kLabel:
          labels_[find_label(statement.name).first] = kernel.code.size();
          break;
        case Statement::kInstruction: decode(statement); break;
        case Statement::kVariable:
          if (statement.variable.numbered) {
            frame.scopes.back().numbered.push_back(&statement.variable);
          } else {
            frame.scopes.back().symbols[statement.variable.name] = declare(statement.variable);
          }
      }
    }
    labels_[frame.end] = kernel.code.size();
    frame_ = frame.caller;
  }

  void decode(const Statement& statement) {
    Decoder decoder(*this, statement);
    const size_t first = kernel.code.size();
    if (decode_move(decoder) || decode_floating(decoder) || decode_integer(decoder)) {
      for (size_t i = first; i < kernel.code.size(); ++i) kernel.code[i].is_pure = true;
    } else {
      decoder.require(decode_flow(decoder) || decode_access(decoder) ||
                      decode_collective(decoder) || decode_barrier(decoder) ||
                      decode_copy(decoder) || decode_matrix(decoder));
    }
    decoder.finish();
  }

  void branch(Instruction instruction, uint32_t label) {
    instruction.flow = Flow::kBranch;
    instruction.target = label;
    kernel.code.push_back(std::move(instruction));
  }

  bool decode_flow(Decoder& decoder) {
    const std::string_view name = decoder.name();
    if (name == "bra") {
      branch(decoder.next, find_label(decoder.operand(0).name).first);
    } else if (name == "ret" && frame_->caller != nullptr) {
      branch(decoder.next, frame_->end);
    } else if (name == "ret" || name == "exit") {
      decoder.next.flow = Flow::kExit;
      decoder.emit(nullptr, {}, {});
    } else if (name == "call" || (name == "brx" && decoder.take("idx"))) {
      const uint32_t after = new_label();
      if (decoder.next.guard != kNoSlot) {
        decoder.next.guard_negated = !decoder.next.guard_negated;
        branch(decoder.next, after);
        decoder.next.guard = kNoSlot;
      }
      name == "call" ? call(decoder) : branch_by_index(decoder);
      labels_[after] = kernel.code.size();
    } else {
      return false;
    }
    decoder.take("uni");
    return true;
  }

  void branch_by_index(Decoder& decoder) {
    uint64_t index = 0;
    for (const Operand& label : find_label(decoder.operand(1).name).second->operands) {
      const Slot chosen = decoder.temporary();
      decoder.emit(run_equal, {chosen}, {decoder.value(0), constant(index++)});
      branch({.guard = chosen, .line = line_}, find_label(label.name).first);
    }
  }

  void call(Decoder& decoder) {
    const size_t first = decoder.operand(0).kind == Operand::kList ? 1 : 0;
    const std::string_view name = decoder.operand(first).name;
    const std::vector<Operand> none;
    const auto& arguments =
        decoder.operands() > first + 1 ? decoder.operand(first + 1).parts : none;
    if (name == "__assertfail" && arguments.size() >= 3) {
      decoder.emit(run_assertion, {}, decoder.values(first + 1));
      return;
    }
    const auto callee = std::ranges::find(syntax_.functions, name, &Function::name);
    if (callee == syntax_.functions.end()) refuse("the function", name);
    for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) {
      if (frame->function == &*callee) refuse("recursion, as in", name);
    }
    if (kernel.code.size() > kMostInstructions) refuse("the room to inline", name);
    Frame frame{.function = &*callee};
    const auto bind = [&](const std::vector<Variable>& formal, const std::vector<Operand>& actual) {
      decoder.require(formal.size() == actual.size());
      for (size_t i = 0; i < formal.size(); ++i) {
        frame.scopes[0].symbols[formal[i].name] = find(actual[i].name);
      }
    };
    bind(callee->parameters, arguments);
    bind(callee->results, first == 1 ? decoder.operand(0).parts : none);
    expand(frame);
  }

  const Syntax& syntax_;
  const Addresses& globals_;
  Frame* frame_ = nullptr;
  uint32_t line_ = 0;
  std::vector<uint32_t> labels_;
  std::unordered_map<uint64_t, Slot> constants_;
  std::unordered_map<std::string_view, Symbol> module_;
  std::unordered_map<const Variable*, int64_t> shared_;
  int64_t shared_bytes_ = kSharedBase;
  int64_t dynamic_alignment_ = 16;
  Slot dynamic_base_ = kernel.registers++;
};

Decoder::Decoder(Inliner& inliner, const Statement& statement)
    : inliner_(inliner), statement_(statement), modifiers_(split_opcode(statement.name)) {
  name_ = take_starting("");
  next.line = statement.line;
  if (statement.guard) {
    next.guard = inliner.find(statement.guard->name).value;
    next.guard_negated = statement.guard->negated;
  }
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Decoder::take_one(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) return static_cast<int>(&choice - choices.begin());
  }
  return -1;
}

void Decoder::ignore(std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    std::erase_if(modifiers_, [&](std::string_view word) { return word.starts_with(prefix); });
  }
}

std::string_view Decoder::take_starting(std::string_view prefix) {
  const auto found = std::ranges::find_if(
      modifiers_, [&](std::string_view word) { return word.starts_with(prefix); });
  require(found != modifiers_.end());
  const std::string_view word = *found;
  modifiers_.erase(found);
  return word;
}

std::optional<Type> Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = Type::parse(modifier)) return type;
  }
  return {};
}

Type Decoder::take_type() {
  const auto found = std::ranges::find_if(
      modifiers_, [](std::string_view modifier) { return Type::parse(modifier).has_value(); });
  require(found != modifiers_.end());
  const Type type = *Type::parse(*found);
  modifiers_.erase(found);
  return type;
}

Space Decoder::take_space() {
  if (take_one({"global", "const"}) >= 0) return Space::kGlobal;
  if (take_one({"shared", "shared::cta", "shared::cluster"}) >= 0) return Space::kShared;
  if (take_one({"param", "param::entry", "param::func"}) >= 0) return Space::kParameter;
  return take("local") ? Space::kLocal : Space::kGeneric;
}

void Decoder::take_rounding() {
  next.rounding = static_cast<Rounding>(std::max(take_one({"rn", "rz", "rm", "rp", "rna"}), 0));
  next.flush = take("ftz");
  next.saturate = take("sat");
}

void Decoder::require(bool supported) const {
  if (!supported) inliner_.refuse("the instruction", statement_.name);
}

const Operand& Decoder::operand(size_t index) const {
  require(index < operands());
  return statement_.operands[index];
}

Slot Decoder::value(const Operand& operand) {
  if (operand.kind == Operand::kBits) return constant(operand.bits);
  if (operand.kind == Operand::kDecimal) {
    const Type type = next.type.is_float() ? next.type : kF32;
    return constant(round_to(type, Rounding::kNearest, std::bit_cast<double>(operand.bits)));
  }
  if (operand.kind == Operand::kList && operand.parts.size() == 1) return value(operand.parts[0]);
  require(operand.kind == Operand::kName);
  const Inliner::Symbol symbol = inliner_.find(operand.name);
  if (symbol.space != Space::kRegister) return constant(symbol.value + operand.bits);
  const auto slot = static_cast<Slot>(symbol.value);
  if (!operand.negated && operand.bits == 0) return slot;
  // Adding one also negates a predicate, of which only the lowest bit counts.
  const Slot sum = temporary();
  inliner_.kernel.code.push_back({.run = run_add,
                                  .slots = {sum, slot, constant(operand.bits + operand.negated)},
                                  .results = 1,
                                  .is_pure = true,
                                  .line = next.line});
  return sum;
}

Slots Decoder::values(const Operand& operand) {
  if (operand.kind != Operand::kList) return {value(operand)};
  Slots slots;
  for (const Operand& part : operand.parts) slots.push_back(value(part));
  return slots;
}

Slots Decoder::values_from(size_t first) {
  Slots slots;
  for (size_t i = first; i < operands(); ++i) {
    for (const Slot slot : values(i)) slots.push_back(slot);
  }
  return slots;
}

bool Decoder::is_predicate(size_t index) const {
  return operand(index).kind == Operand::kName && inliner_.find(operand(index).name).is_predicate;
}

int Decoder::immediate(size_t index) const {
  require(operand(index).kind == Operand::kBits);
  return static_cast<int>(operand(index).bits);
}

Slot Decoder::address(size_t index, int position) {
  require(operand(index).kind == Operand::kAddress && !operand(index).parts.empty());
  Operand base = operand(index).parts[0];
  next.offsets[position] = static_cast<int64_t>(base.bits);
  base.bits = 0;
  return value(base);
}

bool Decoder::is_call_parameter(size_t index) const {
  const std::vector<Operand>& parts = operand(index).parts;
  return !parts.empty() && parts[0].kind == Operand::kName &&
         inliner_.find(parts[0].name).space == Space::kLocal;
}

Slot Decoder::constant(uint64_t bits) { return inliner_.constant(bits); }
Slot Decoder::temporary() { return inliner_.kernel.registers++; }
Slot Decoder::carry() { return inliner_.carry; }

void Decoder::stores(Space space, int bytes) {
  Kernel& kernel = inliner_.kernel;
  if (space == Space::kGeneric || space == Space::kGlobal) {
    kernel.global_grain = std::min(kernel.global_grain, bytes);
  }
  if (space == Space::kGeneric || space == Space::kShared) {
    kernel.shared_grain = std::min(kernel.shared_grain, bytes);
  }
}

void Decoder::emit(Handler handler, Slots results, const Slots& sources) {
  Instruction& instruction = inliner_.kernel.code.emplace_back(next);
  instruction.run = handler;
  instruction.results = results.size();
  instruction.slots = std::move(results);
  instruction.slots.insert(instruction.slots.end(), sources.begin(), sources.end());
}

void Decoder::emit_simple(Handler handler, size_t arity) {
  const Slots sources = values_from(1);
  require(sources.size() == arity);
  emit(handler, {value(0)}, sources);
}

Kernel decode_kernel(const Syntax& syntax, const Function& function, const Addresses& globals) {
  return Inliner(syntax, globals).run(function);
}

}  // namespace tilewright::simulator
