#include "tilewright/runtime/relocations.h"

#include <array>
#include <cstring>

#include "tilewright/support/error.h"

namespace tilewright::runtime {
namespace {

constexpr int64_t kStubWord = 8;

int64_t address(const std::byte* pointer) { return reinterpret_cast<intptr_t>(pointer); }

/// Replaces `bits` bits at the place, from bit `first` up.
void put_field(const Relocation& r, int first, int bits, int64_t value) {
  const int64_t bytes = bits > 32 ? 8 : 4;
  require_loadable(r.room >= bytes, "a relocation is outside its section");
  const uint64_t mask = ~uint64_t{0} >> (64 - bits) << first;
  uint64_t word = 0;
  std::memcpy(&word, r.place, bytes);
  word = (word & ~mask) | (static_cast<uint64_t>(value) << first & mask);
  std::memcpy(r.place, &word, bytes);
}

/// The distance, which must be a signed number of `bits` bits.
int64_t within(int bits, int64_t distance) {
  const int64_t sign = distance >> (bits - 1);
  require_loadable(sign == 0 || sign == -1, "a reference is out of reach");
  return distance;
}

void reject(const Relocation& r) {
  require_loadable(false, fmt::format("relocations of type {} are not supported", r.type));
}

void relocate_x86(const Relocation& r) {
  const auto put_relative = [&](const std::byte* target) {
    put_field(r, 0, 32, within(32, address(target) + r.addend - address(r.place)));
  };
  switch (r.type) {
    case R_X86_64_NONE: return;
    case R_X86_64_64: return put_field(r, 0, 64, address(r.symbol) + r.addend);
    case R_X86_64_PC64: return put_field(r, 0, 64, address(r.symbol) + r.addend - address(r.place));
    case R_X86_64_PC32: return put_relative(r.symbol);
    case R_X86_64_PLT32: return put_relative(r.is_external ? r.stub : r.symbol);
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX: return put_relative(r.stub + kStubWord);
    default: reject(r);
  }
}

/// An address takes two instructions: `adrp` finds its page of 4,096 bytes, and the next adds the
/// rest, which a load counts in units of its own size.
void relocate_arm(const Relocation& r) {
  const int64_t target = address(r.symbol) + r.addend;
  const int64_t entry = address(r.stub + kStubWord);
  const auto put_page = [&](int64_t of) {
    const int64_t pages = within(21, (of >> 12) - (address(r.place) >> 12));
    put_field(r, 29, 2, pages);
    put_field(r, 5, 19, pages >> 2);
  };
  const auto put_rest = [&](int64_t of, int64_t unit) {
    require_loadable(of % unit == 0, "a reference is not aligned");
    put_field(r, 10, 12, (of & 0xfff) / unit);
  };
  switch (r.type) {
    case R_AARCH64_NONE: return;
    case R_AARCH64_ABS64: return put_field(r, 0, 64, target);
    case R_AARCH64_PREL64: return put_field(r, 0, 64, target - address(r.place));
    case R_AARCH64_PREL32: return put_field(r, 0, 32, within(32, target - address(r.place)));
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: {
      const int64_t callee = r.is_external ? address(r.stub) : target;
      return put_field(r, 0, 26, within(26, (callee - address(r.place)) / 4));
    }
    case R_AARCH64_ADR_PREL_PG_HI21: return put_page(target);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return put_rest(target, 1);
    case R_AARCH64_LDST16_ABS_LO12_NC: return put_rest(target, 2);
    case R_AARCH64_LDST32_ABS_LO12_NC: return put_rest(target, 4);
    case R_AARCH64_LDST64_ABS_LO12_NC: return put_rest(target, 8);
    case R_AARCH64_LDST128_ABS_LO12_NC: return put_rest(target, 16);
    case R_AARCH64_ADR_GOT_PAGE: return put_page(entry);
    case R_AARCH64_LD64_GOT_LO12_NC: return put_rest(entry, 8);
    default: reject(r);
  }
}

}  // namespace

void write_stub(std::byte* stub, const std::byte* symbol) {
  using Jump = std::array<uint32_t, 2>;
  constexpr Jump kJump = kHostIsArm ? Jump{0x58000050, 0xd61f0200}   // ldr x16, .+8; br x16
                                    : Jump{0x000225ff, 0xcccc0000};  // jmp *2(%rip); int3; int3
  std::memcpy(stub, kJump.data(), kStubWord);
  const int64_t word = address(symbol);
  std::memcpy(stub + kStubWord, &word, sizeof(word));
}

void relocate(const Relocation& relocation) {
  kHostIsArm ? relocate_arm(relocation) : relocate_x86(relocation);
}

void require_loadable(bool condition, std::string_view problem) {
  if (!condition) fail(ErrorKind::kRuntime, "cannot load the compiled code: {}", problem);
}

}  // namespace tilewright::runtime
