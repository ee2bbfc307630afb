#include "tilewright/simulator/decoder.h"

namespace tilewright::simulator {

void share_registers(Kernel& kernel) {
  std::vector<Instruction>& code = kernel.code;
  std::vector<bool> starts_block(code.size() + 1);
  for (size_t i = 0; i < code.size(); ++i) {
    if (code[i].flow == Flow::kBranch) starts_block[code[i].target] = true;
  }

  // A register is brief if an unguarded write starts its life, and no label comes before its end.
  struct Life {
    size_t block = 0, last = 0;
    bool brief = false;
    bool is_read = false;
    Slot slot = kNoSlot;
  };
  std::vector<Life> lives(kernel.registers);
  size_t block = 1;
  for (size_t i = 0; i < code.size(); ++i) {
    block += starts_block[i];
    const auto touch = [&](Slot slot, bool defines) {
      Life& life = lives[slot];
      life.brief = life.block == 0 ? defines : life.brief && life.block == block;
      life.block = block;
      life.last = i;
    };
    const Instruction& instruction = code[i];
    if (instruction.guard != kNoSlot) touch(instruction.guard, false);
    for (size_t k = instruction.slots.size(); k-- > 0;) {
      touch(instruction.slots[k], k < instruction.results && instruction.guard == kNoSlot);
      lives[instruction.slots[k]].is_read |= k >= instruction.results;
    }
  }

  for (Instruction& instruction : code) {
    for (uint32_t k = 0; k < std::min(instruction.results, 32U); ++k)
      instruction.unused |= lives[instruction.slots[k]].is_read ? 0 : 1U << k;
  }

  Slot used = 0;
  Slots spare;
  const auto rename = [&](Slot& slot) {
    Life& life = lives[slot];
    if (life.slot == kNoSlot && life.brief && !spare.empty()) {
      life.slot = spare.back();
      spare.pop_back();
    }
    if (life.slot == kNoSlot) life.slot = used++;
    slot = life.slot;
  };
  Slots ended;
  for (size_t i = 0; i < code.size(); ++i) {
    const auto visit = [&](Slot& slot) {
      Life& life = lives[slot];
      rename(slot);
      if (!life.brief || life.last != i) return;
      life.brief = false;
      ended.push_back(slot);
    };
    if (code[i].guard != kNoSlot) visit(code[i].guard);
    for (Slot& slot : code[i].slots) visit(slot);
    spare.insert(spare.end(), ended.begin(), ended.end());
    ended.clear();
  }
  for (auto& constant : kernel.constants) rename(constant.first);
  for (Special& special : kernel.specials) rename(special.slot);
  kernel.registers = used;
}

}  // namespace tilewright::simulator
