// Tensor cores, and the loads and stores of their fragments. A sum is exact until it is rounded to
// its accumulator, while a device keeps only a few more bits than that.
#include <charconv>

#include "tilewright/simulator/instructions/lanewise.h"
#include "tilewright/simulator/tensor_map.h"

namespace tilewright::simulator {
namespace {

/// A warp's share of a product always has this many rows.
constexpr int kRows = 16;
constexpr int kWarpsInGroup = 4;

struct Matrix {
  Matrix(int rows, int columns) : columns(columns), values(static_cast<size_t>(rows) * columns) {}
  double& at(int row, int column) { return values[row * columns + column]; }

  int columns;
  std::vector<double> values;
};

enum Role { kLeft, kRight, kSum };

/// A matrix that is spread over a run of an instruction's registers.
struct Fragment {
  Role role;
  Type type;
  int columns, depth;
  size_t first = 0;

  int per_register() const { return 32 / type.bits; }
  int height() const { return role == kRight ? depth : kRows; }
  int width() const { return role == kLeft ? depth : columns; }
  int elements() const { return height() * width() / kWarpSize; }
  int registers() const { return elements() / per_register(); }

  /// The row and column of a lane's element.
  std::pair<int, int> position(int lane, int element) const {
    const int group = lane / 4, member = lane % 4;
    if (role == kSum)
      return {group + element / 2 % 2 * 8, element / 4 * 8 + member * 2 + element % 2};
    const int packed = per_register(), reg = element / packed;
    const int within = member * packed + element % packed, steps = depth / (4 * packed);
    if (role == kLeft) return {group + reg % 2 * 8, reg / 2 * 4 * packed + within};
    return {reg % steps * 4 * packed + within, reg / steps * 8 + group};
  }

  V get(Warp& warp, I instruction, int lane, int element) const {
    return warp.reg(instruction, first + element / per_register())[lane] >>
           element % per_register() * type.bits;
  }
  void set(Warp& warp, I instruction, int lane, int element, V bits) const {
    V& reg = warp.reg(instruction, first + element / per_register())[lane];
    const int shift = element % per_register() * type.bits;
    reg = (reg & ~(type.mask() << shift)) | (bits & type.mask()) << shift;
  }

  template <class Visit>
  void for_elements(Visit visit) const {
    for (int element = 0; element < elements(); ++element) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const auto [row, column] = position(lane, element);
        visit(lane, element, row, column);
      }
    }
  }
};

double number(V bits, Type type) {
  return type.is_float() ? value_of(bits, type)
                         : static_cast<double>(static_cast<int64_t>(type.extend(bits)));
}

Matrix gather(Warp& warp, I instruction, const Fragment& fragment) {
  Matrix matrix(fragment.height(), fragment.width());
  fragment.for_elements([&](int lane, int element, int row, int column) {
    matrix.at(row, column) = number(fragment.get(warp, instruction, lane, element), fragment.type);
  });
  return matrix;
}

void scatter(Warp& warp, I instruction, const Fragment& fragment, Matrix& sums) {
  fragment.for_elements([&](int lane, int element, int row, int column) {
    const double sum = sums.at(row, column);
    V bits = 0;
    if (fragment.type == kF32) {
      bits = bits_of(static_cast<float>(sum));
    } else if (fragment.type.is_float()) {
      bits = round_to(fragment.type, Rounding::kNearest, sum);
    } else {
      bits = static_cast<int64_t>(
          instruction.saturate ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum);
    }
    fragment.set(warp, instruction, lane, element, bits);
  });
}

void multiply_add(Matrix& left, Matrix& right, Matrix& sums, double sign) {
  for (int row = 0; row < kRows; ++row) {
    for (int k = 0; k < left.columns; ++k) {
      const double factor = sign * left.at(row, k);
      double* __restrict to = &sums.at(row, 0);
      const double* __restrict from = &right.at(k, 0);
      for (int column = 0; column < sums.columns; ++column) to[column] += factor * from[column];
    }
  }
}

/// The operands of a product, in the order of their registers. `count` is the number of columns,
/// and `offsets[0]` the depth. `source` is the type of the left operand, and `right` that of the
/// other.
struct Product {
  explicit Product(I i)
      : result{kSum, i.type, i.count, static_cast<int>(i.offsets[0])},
        start{kSum, i.type, i.count, result.depth, i.results},
        left{kLeft, i.source, i.count, result.depth, start.first + start.registers()},
        right{kRight, i.right, i.count, result.depth, left.first + left.registers()} {}

  Fragment result, start, left, right;
};

void require_whole_warp(Warp& warp, I instruction, Lanes lanes) {
  if (lanes == kAllLanes) return;
  fault(warp, instruction, std::countr_zero(lanes),
        "a matrix instruction needs all 32 threads of its warp");
}

void run_product(Warp& warp, I instruction, Lanes lanes) {
  require_whole_warp(warp, instruction, lanes);
  const Product product(instruction);
  Matrix left = gather(warp, instruction, product.left),
         right = gather(warp, instruction, product.right);
  Matrix sums = gather(warp, instruction, product.start);
  multiply_add(left, right, sums, 1);
  scatter(warp, instruction, product.result, sums);
}

enum Flag {
  kStores = 1,
  kTransposed = 2,
  kRightTransposed = 4,
  kNegated = 8,
  kLeftInRegisters = 16
};

/// `ldmatrix` and `stmatrix` of `count` matrices. The address is the last operand.
void run_rows(Warp& warp, I instruction, Lanes lanes) {
  require_whole_warp(warp, instruction, lanes);
  const bool stores = (instruction.mode & kStores) != 0,
             transposed = (instruction.mode & kTransposed) != 0;
  const Register addresses = warp.registers[instruction.slots.back()];
  for (int matrix = 0; matrix < instruction.count; ++matrix) {
    Register& reg = warp.reg(instruction, matrix);
    if (!stores) reg.fill(0);
    for (int row = 0; row < 8; ++row) {
      const Access access{warp, instruction, matrix * 8 + row, stores ? Use::kWrite : Use::kRead};
      const V address = addresses[access.lane] + instruction.offsets[0];
      std::array<uint16_t, 8> values{};
      if (!stores)
        std::memcpy(values.data(), warp.machine->read(access, instruction.space, address, 16), 16);
      for (int column = 0; column < 8; ++column) {
        const int element = transposed ? column * 8 + row : row * 8 + column;
        if (stores) {
          values[column] = reg[element / 2] >> element % 2 * 16;
        } else {
          reg[element / 2] |= V{values[column]} << element % 2 * 16;
        }
      }
      if (stores) warp.machine->write(access, instruction.space, address, 16, values.data());
    }
  }
}

/// `wmma.load` and `wmma.store`. `count` is the `Role`, and the address and the stride come last.
void run_tile(Warp& warp, I instruction, Lanes lanes) {
  require_whole_warp(warp, instruction, lanes);
  const Fragment fragment{static_cast<Role>(instruction.count), instruction.type, 16, 16};
  const size_t registers = instruction.slots.size() - 2;
  const bool stores = (instruction.mode & kStores) != 0;
  const V base = warp.address(instruction, registers, 0);
  const V stride = kS32.extend(warp.reg(instruction, registers + 1)[0]);
  const int width = fragment.type.bytes();
  if (base % 16 != 0 || stride * width % 16 != 0) {
    fault(warp, instruction, 0,
          "misaligned wmma tile: its address and its stride must be multiples of 16 bytes");
  }
  fragment.for_elements([&](int lane, int element, int row, int column) {
    if ((instruction.mode & kTransposed) != 0) std::swap(row, column);
    const V address = base + (row * stride + column) * width;
    V bits = fragment.get(warp, instruction, lane, element);
    if (stores) {
      warp.machine->write({warp, instruction, lane, Use::kWrite}, instruction.space, address, width,
                          &bits);
      return;
    }
    std::memcpy(&bits,
                warp.machine->read({warp, instruction, lane, Use::kRead}, instruction.space,
                                   address, width),
                width);
    fragment.set(warp, instruction, lane, element, bits);
  });
  // An operand of float16 is held twice over.
  for (size_t k = fragment.registers(); k < registers; ++k) {
    warp.reg(instruction, k) = warp.reg(instruction, k - fragment.registers());
  }
}

/// An operand of a `wgmma` in shared memory. It is made of 16-byte pieces, eight to a core matrix.
class Descriptor {
 public:
  Descriptor(V bits, Type type, bool transposed)
      : start_((bits & 0x3fff) << 4),
        leading_((bits >> 16 & 0x3fff) << 4),
        stride_((bits >> 32 & 0x3fff) << 4),
        phase_((bits >> 49 & 7) << 7),
        swizzle_(bits >> 62 == 0 ? 0 : 256 >> (bits >> 62)),
        type_(type),
        transposed_(transposed) {}

  /// Checks the reads of `count` rows of M or N from `first`, and gives their elements to `visit`.
  template <class Visit>
  void read(const Access& access, int first, int count, Visit visit) const {
    const int width = type_.bytes(), packed = 16 / width;
    for (int outer = 0; outer < count; outer += transposed_ ? packed : 1) {
      for (int k = 0; k < 2 * packed; k += transposed_ ? 1 : packed) {
        const V linear = start_ + offset(first + outer, k, packed);
        const std::byte* piece = access.warp.machine->read(
            access, Space::kShared, swizzled(linear - phase_, swizzle_) + phase_, 16);
        for (int e = 0; e < packed; ++e) {
          visit(transposed_ ? outer + e : outer, transposed_ ? k : k + e,
                piece + ptrdiff_t{e} * width);
        }
      }
    }
  }

  double value(const std::byte* element) const {
    uint32_t bits = 0;
    type_.bits == 16 ? std::memcpy(&bits, element, 2) : std::memcpy(&bits, element, type_.bytes());
    return number(bits, type_);
  }

 private:
  V offset(V outer, V k, V packed) const {
    const V row = std::max(swizzle_, 16);
    if (!transposed_)
      return outer / 8 * stride_ + outer % 8 * row + k / packed * (swizzle_ == 0 ? leading_ : 16);
    const V piece = outer / packed;
    if (swizzle_ == 0) return piece * stride_ + k / 8 * leading_ + k % 8 * row;
    return piece * 16 / row * leading_ + piece * 16 % row + k / 8 * stride_ + k % 8 * row;
  }

  V start_, leading_, stride_, phase_;
  int swizzle_;
  Type type_;
  bool transposed_;
};

/// After the sums come the left operand, the right descriptor, and whether to add to the sums.
void multiply_in_group(std::span<Warp> warps, I instruction, Agent agent) {
  const Product product(instruction);
  const size_t last = instruction.slots.size() - 1;
  const int mode = instruction.mode, depth = product.result.depth;
  const V right_bits = warps[0].reg(instruction, last - 1)[0];
  const Descriptor right_tile(right_bits, product.right.type, (mode & kRightTransposed) != 0);
  Matrix right(depth, instruction.count);
  for (Warp& warp : warps) {
    const auto uniform = [&](size_t operand) {
      const V bits = warps[0].reg(instruction, operand)[0];
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (warp.reg(instruction, operand)[lane] == bits) continue;
        fault(warp, instruction, lane,
              "the threads of a warpgroup give wgmma different descriptors");
      }
      return bits;
    };
    uniform(last - 1);
    const uint32_t group = warp.products_started = warp.product_groups + 1;
    const Access access{warp, instruction, 0, Use::kAsyncRead, agent, group};
    right_tile.read(access, 0, instruction.count, [&](int column, int k, const std::byte* element) {
      if (&warp == warps.data()) right.at(k, column) = right_tile.value(element);
    });
    Matrix left(kRows, depth);
    if ((mode & kLeftInRegisters) != 0) {
      left = gather(warp, instruction, product.left);
    } else {
      const Descriptor tile(uniform(last - 2), product.left.type, (mode & kTransposed) != 0);
      tile.read(
          access, warp.index % kWarpsInGroup * kRows, kRows,
          [&](int row, int k, const std::byte* element) { left.at(row, k) = tile.value(element); });
    }
    const bool adds = (warp.reg(instruction, last)[0] & 1) != 0;
    Matrix sums =
        adds ? gather(warp, instruction, product.start) : Matrix(kRows, instruction.count);
    multiply_add(left, right, sums, (mode & kNegated) != 0 ? -1 : 1);
    scatter(warp, instruction, product.result, sums);
    warp.awaited.resize(warp.registers.size());
    for (size_t k = 0; k < instruction.results; ++k) warp.awaited[instruction.slots[k]] = group;
    warp.at_product = Warp::kDone;
  }
}

/// The last warp of the four to arrive does the work of all.
void run_group_product(Warp& warp, I instruction, Lanes lanes) {
  require_whole_warp(warp, instruction, lanes);
  const size_t first = static_cast<size_t>(warp.index) / kWarpsInGroup * kWarpsInGroup;
  if (first + kWarpsInGroup > warp.block->warps.size())
    fault(warp, instruction, 0, "wgmma needs four whole warps");
  if (!warp.products_fenced)
    fault(warp, instruction, 0, "missing wgmma.fence before the first wgmma");
  const std::span<Warp> warps = warp.block->warps.subspan(first, kWarpsInGroup);
  if (warp.at_product != Warp::kDone) {
    warp.at_product = Warp::kWaiting;
    warp.product = &instruction;
    if (std::ranges::all_of(warps, [&](const Warp& each) {
          return each.at_product == Warp::kWaiting && each.product == &instruction;
        })) {
      const Agent agent =
          warp.tensor_cores != 0 ? warp.tensor_cores : warp.machine->new_agent("a wgmma");
      for (Warp& each : warps) each.tensor_cores = agent;
      multiply_in_group(warps, instruction, agent);
    }
  }
  warp.stalled = warp.at_product == Warp::kWaiting;
  if (!warp.stalled) warp.at_product = Warp::kElsewhere;
}

void run_group_fence(Warp& warp, I /*unused*/, Lanes /*unused*/) { warp.products_fenced = true; }
void run_group_commit(Warp& warp, I /*unused*/, Lanes /*unused*/) { ++warp.product_groups; }

/// `count` groups may stay in flight.
void run_group_wait(Warp& warp, I instruction, Lanes /*unused*/) {
  warp.products_done =
      std::max<int64_t>(warp.products_done, int64_t{warp.product_groups} - instruction.count);
  if (warp.tensor_cores != 0) warp.known.advance(warp.tensor_cores, warp.products_done);
}

/// Reads "m16n8k16" into the instruction.
void take_shape(Decoder& decoder, std::string_view start) {
  const std::string_view shape = decoder.take_starting(start);
  const char* end =
      std::from_chars(shape.begin() + start.size(), shape.end(), decoder.next.count).ptr;
  decoder.require(end != shape.end() && decoder.next.count > 0 && decoder.next.count % 8 == 0);
  std::from_chars(end + 1, shape.end(), decoder.next.offsets[0]);
}

/// Emits a product whose registers are given. `rest` follows the left operand.
void emit_product(Decoder& decoder, Handler handler, Slots sources, Slots left, Slots rest) {
  const Instruction& next = decoder.next;
  const int64_t depth_bits = next.offsets[0] * next.source.bits;
  decoder.require((depth_bits == 128 || depth_bits == 256) && next.right.bits == next.source.bits &&
                  next.source.bits <= 32 && next.type.bits <= 32);
  const Product product(next);
  const Slots results = decoder.values(0);
  decoder.require(std::ssize(results) == product.result.registers() &&
                  sources.size() == results.size());
  if (handler == run_product || (next.mode & kLeftInRegisters) != 0) {
    decoder.require(std::ssize(left) >= product.left.registers());
    left.resize(product.left.registers());
  }
  decoder.require(handler == run_product ? std::ssize(rest) >= product.right.registers()
                                         : depth_bits == 256);
  sources.insert(sources.end(), left.begin(), left.end());
  sources.insert(sources.end(), rest.begin(), rest.end());
  decoder.emit(handler, results, sources);
}

void decode_warp_product(Decoder& decoder) {
  Instruction& next = decoder.next;
  take_shape(decoder, "m16n");
  decoder.ignore({"row", "col"});
  next.type = decoder.take_type();
  next.source = next.right = kF16;
  Type start = decoder.take_type();
  if (decoder.peek_type()) {
    next.source = start;
    next.right = decoder.take_type();
    start = decoder.take_type();
  }
  decoder.require(start == next.type);
  emit_product(decoder, run_product, decoder.values(3), decoder.values(1), decoder.values(2));
}

void decode_group(Decoder& decoder) {
  Instruction& next = decoder.next;
  if (decoder.take("fence")) return decoder.emit(run_group_fence, {}, {});
  if (decoder.take("commit_group")) return decoder.emit(run_group_commit, {}, {});
  if (decoder.take("wait_group")) {
    next.count = decoder.immediate(0);
    return decoder.emit(run_group_wait, {}, {});
  }
  decoder.require(decoder.take("mma_async"));
  take_shape(decoder, "m64n");
  next.is_product = true;
  next.type = decoder.take_type();
  next.source = decoder.take_type();
  next.right = decoder.take_type();
  const bool in_registers = decoder.operand(1).kind == Operand::kList;
  if (in_registers) next.mode |= kLeftInRegisters;
  if (next.source.is_float() && decoder.immediate(4) != decoder.immediate(5)) next.mode |= kNegated;
  if (next.source.bits == 16) {
    if (!in_registers && decoder.immediate(6) != 0) next.mode |= kTransposed;
    if (decoder.immediate(in_registers ? 6 : 7) != 0) next.mode |= kRightTransposed;
  }
  emit_product(decoder, run_group_product, decoder.values(0), decoder.values(1),
               {decoder.value(2), decoder.value(3)});
}

void decode_transfer(Decoder& decoder, bool stores) {
  Instruction& next = decoder.next;
  next.space = decoder.take_space();
  next.type = decoder.take_type();
  next.mode = (stores ? kStores : 0) | (decoder.take_one({"trans", "col"}) >= 0 ? kTransposed : 0);
  Slots data = decoder.values(stores ? 1 : 0), place{decoder.address(stores ? 0 : 1)};
  const bool is_tile = decoder.name() == "wmma";
  if (is_tile) {
    decoder.take("row");
    next.count = std::min(decoder.take_one({"a", "b", "c", "d"}), 2);
    decoder.require(decoder.take("m16n16k16") && next.count >= 0 && next.type.bits <= 32 &&
                    std::ssize(data) >= Fragment{kSum, next.type, 16, 16}.registers());
    place.push_back(decoder.operands() > 2 ? decoder.value(2) : decoder.constant(16));
  } else {
    next.count = 1 << std::max(decoder.take_one({"x1", "x2", "x4"}), 0);
    decoder.require(decoder.take("m8n8") && std::ssize(data) == next.count);
  }
  if (stores) {
    decoder.stores(next.space, is_tile ? next.type.bytes() : 16);
    place.insert(place.begin(), data.begin(), data.end());
    data.clear();
  }
  decoder.emit(is_tile ? run_tile : run_rows, data, place);
}

}  // namespace

bool decode_matrix(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name != "ldmatrix" && name != "stmatrix" && name != "mma" && name != "wmma" &&
      name != "wgmma") {
    return false;
  }
  decoder.ignore({"sync", "aligned"});
  decoder.next.gather = Gather::kWarp;
  decoder.next.saturate = decoder.take("satfinite");
  if (name == "wgmma") {
    decode_group(decoder);
  } else if (name == "mma" || decoder.take("mma")) {
    decode_warp_product(decoder);
  } else {
    decode_transfer(decoder, name == "stmatrix" || decoder.take_one({"load", "store"}) == 1);
  }
  return true;
}

}  // namespace tilewright::simulator
