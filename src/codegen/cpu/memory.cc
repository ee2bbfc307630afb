// Loads and stores: dense, strided, scattered and masked.
#include <algorithm>
#include <bit>
#include <numeric>

#include <llvm/IR/InlineAsm.h>

#include "tilewright/codegen/cpu/emitter.h"
#include "tilewright/ir/build.h"

namespace tilewright::cpu {
namespace {

std::optional<int64_t> stride_of(const Expr& index) {
  const auto* line = index.as<Ramp>();
  return line ? as_int(line->stride) : std::nullopt;
}

/// The neighbouring elements that hold all the lanes of an access.
struct Window {
  Expr start;
  std::vector<int> places;  // Of each lane.
  int length;
};

std::optional<Window> window_of(const Expr& index) {
  const Binary* sum = as_binary(index, BinaryOp::kAdd);
  const Broadcast* shared = sum ? sum->a.as<Broadcast>() : nullptr;
  const auto* pattern = (shared ? sum->b : index).as<Shuffle>();
  const Expr origin = index.as<Ramp>() ? index.as<Ramp>()->base
                      : shared         ? shared->value
                                       : constant(kInt64, 0);
  const int lanes = index.dtype().lanes;
  const int64_t reach = kMaxShuffledVectors * lanes;
  std::vector<int64_t> offsets;
  if (const std::optional<int64_t> stride = stride_of(index);
      stride && *stride > -reach && *stride < reach) {
    for (int lane = 0; lane < lanes; ++lane) offsets.push_back(lane * *stride);
  } else if (pattern && std::ranges::all_of(pattern->vectors, &Expr::as<IntImm>)) {
    for (const int64_t which : pattern->indices)
      offsets.push_back(*as_int(pattern->vectors[which]));
  } else {
    return std::nullopt;
  }
  const auto [low, high] = std::ranges::minmax(offsets);
  if (static_cast<uint64_t>(high) - low >= static_cast<uint64_t>(reach)) return std::nullopt;
  Window window{origin + low, {}, static_cast<int>(high - low + 1)};
  for (const int64_t offset : offsets) window.places.push_back(static_cast<int>(offset - low));
  return window;
}

/// Moves each lane of `lanes` to its place in a vector that spans the window. Where several have
/// one place, `layer` says which of them goes there. The rest is zero.
llvm::Value* spread_over(llvm::IRBuilder<>& builder, const Window& window, llvm::Value* lanes,
                         int layer = 0) {
  const int count = static_cast<int>(window.places.size());
  std::vector<int> sources(std::bit_ceil(static_cast<unsigned>(window.length)), count);
  std::vector<int> seen(sources.size());
  for (int lane = 0; lane < count; ++lane) {
    if (seen[window.places[lane]]++ == layer) sources[window.places[lane]] = lane;
  }
  return builder.CreateShuffleVector(lanes, llvm::Constant::getNullValue(lanes->getType()),
                                     sources);
}

int most_in_one_place(const Window& window) {
  std::vector<int> counts(window.length);
  for (const int place : window.places) ++counts[place];
  return std::ranges::max(counts);
}

/// The elements of the window that some lane of `mask` wants.
llvm::Value* wanted_in(llvm::IRBuilder<>& builder, const Window& window, llvm::Value* mask) {
  if (!mask) {
    mask = llvm::Constant::getAllOnesValue(
        llvm::FixedVectorType::get(builder.getInt1Ty(), window.places.size()));
  }
  llvm::Value* wanted = spread_over(builder, window, mask);
  for (int layer = 1; layer < most_in_one_place(window); ++layer)
    wanted = builder.CreateOr(wanted, spread_over(builder, window, mask, layer));
  return wanted;
}

/// Whether a gather or scatter under `mask` is more than the target can do in one instruction.
bool needs_branches(const Target& target, DType dtype, const llvm::Value* mask) {
  return mask && !llvm::isa<llvm::Constant>(mask) &&
         (dtype.bits < 32 || !target.has_feature("avx512f"));
}

}  // namespace

Emitter::Value* Emitter::address(const Buffer& buffer, const Expr& index) {
  llvm::Type* element = stored_type_of(buffer->dtype);
  Value* pointer = emit(Expr(buffer->data));
  // With the constant added last, unrolled accesses share one pointer and differ in displacement.
  const auto [varying, offset] = split_offset(index);
  std::vector<std::pair<size_t, Expr>> terms;
  for (Expr rest = varying; rest;) {
    const Binary* sum = as_binary(rest, BinaryOp::kAdd);
    const Expr term = sum ? sum->b : rest;
    size_t depth = frame_.loops.size();
    while (depth > 0 && !term.reads_memory() && !uses(term, frame_.loops[depth - 1].var)) --depth;
    terms.emplace_back(depth, term);
    rest = sum ? Expr(sum->a) : Expr();
  }
  // What an outer loop adds comes first, so that it can be hoisted.
  std::ranges::stable_sort(terms, {}, &std::pair<size_t, Expr>::first);
  for (const auto& [depth, term] : terms)
    pointer = builder_.CreateGEP(element, pointer, emit(term));
  return offset == 0 ? pointer : builder_.CreateConstGEP1_64(element, pointer, offset);
}

/// Null where every lane is on.
Emitter::Value* Emitter::emit_mask(const Expr& predicate) {
  Value* mask = predicate ? emit(predicate) : nullptr;
  const auto* fixed = llvm::dyn_cast_or_null<llvm::Constant>(mask);
  return fixed && fixed->isAllOnesValue() ? nullptr : mask;
}

/// Hides a constant mask from LLVM, which would blend after an instruction rather than mask it.
/// That takes a spare register, which a full tile does not have.
Emitter::Value* Emitter::in_mask_register(Value* mask) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(mask->getType());
  const auto* fixed = llvm::dyn_cast<llvm::Constant>(mask);
  if (!type || type->getNumElements() != 16 || !fixed || fixed->getSplatValue() ||
      !target_.has_feature("avx512f"))
    return mask;
  Value*& hidden = frame_.masks[mask];
  if (hidden) return hidden;
  llvm::BasicBlock& entry = frame_.function->getEntryBlock();
  llvm::IRBuilder<> start(&entry, entry.begin());
  Value* bits = start.CreateZExt(start.CreateBitCast(mask, start.getInt16Ty()), start.getInt32Ty());
  llvm::CallInst* copy = start.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(bits->getType(), {bits->getType()}, false), "",
                           "=r,0", false),
      {bits});
  return hidden = start.CreateBitCast(start.CreateTrunc(copy, start.getInt16Ty()), mask->getType());
}

/// Where the target has no masked instruction, LLVM branches on each lane, which is slow to run and
/// far slower to compile. So the lanes that are off are sent to a spare slot instead.
Emitter::Value* Emitter::divert_lanes(Value* pointers, Value* mask) {
  const auto lanes = llvm::cast<llvm::VectorType>(mask->getType())->getElementCount();
  return builder_.CreateSelect(
      mask, pointers, builder_.CreateVectorSplat(lanes, stack_slot(builder_.getInt64Ty())));
}

Emitter::Value* Emitter::load_plain(const Buffer& buffer, Value* pointer, llvm::Type* type) {
  llvm::LoadInst* value =
      builder_.CreateAlignedLoad(type, pointer, llvm::Align(buffer->dtype.bytes()));
  if (frame_.read_only.contains(buffer->data)) {
    value->setMetadata(llvm::LLVMContext::MD_invariant_load,
                       llvm::MDNode::get(builder_.getContext(), {}));
  }
  return value;
}

Emitter::Value* Emitter::load_lanes(const Buffer& buffer, const Expr& index, Value* mask,
                                    DType dtype) {
  llvm::Type* type = stored_type_of(dtype);
  llvm::Type* element = type->getScalarType();
  const llvm::Align alignment(buffer->dtype.bytes());
  Value* zero = llvm::Constant::getNullValue(type);
  const auto* line = index.as<Ramp>();
  const std::optional<int64_t> stride = stride_of(index);

  if (stride == 1) {
    Value* first = address(buffer, line->base);
    return mask ? builder_.CreateMaskedLoad(type, first, alignment, in_mask_register(mask), zero)
                : load_plain(buffer, first, type);
  }
  if (stride == 0) {
    const auto splat = [&] {
      return builder_.CreateVectorSplat(dtype.lanes,
                                        load_plain(buffer, address(buffer, line->base), element));
    };
    if (!mask) return splat();
    Value* any =
        builder_.CreateIsNotNull(builder_.CreateBitCast(mask, builder_.getIntNTy(dtype.lanes)));
    return choose(
        any, [&] { return builder_.CreateSelect(mask, splat(), zero); }, [&] { return zero; });
  }
  if (const auto window = window_of(index);
      window && (dtype.bits >= 32 || target_.has_feature("avx512bw"))) {
    // With no mask, all that lies between the lanes is in bounds too.
    Window whole = *window;
    whole.places.resize(whole.length);
    std::iota(whole.places.begin(), whole.places.end(), 0);
    Value* wanted = wanted_in(builder_, mask ? *window : whole, mask);
    llvm::Type* wide = wanted->getType()->getWithNewType(element);
    Value* lanes = builder_.CreateShuffleVector(
        builder_.CreateMaskedLoad(wide, address(buffer, window->start), alignment, wanted,
                                  llvm::Constant::getNullValue(wide)),
        window->places);
    return mask && most_in_one_place(*window) > 1 ? builder_.CreateSelect(mask, lanes, zero)
                                                  : lanes;
  }
  // Separate loads beat a gather instruction wherever their addresses need no extracting.
  if (const auto* fixed = llvm::dyn_cast_or_null<llvm::Constant>(mask); line && (!mask || fixed)) {
    Value* first = address(buffer, line->base);
    Value* step = emit(line->stride);
    Value* lanes = zero;
    for (unsigned lane = 0; lane < dtype.lanes; ++lane) {
      if (fixed && fixed->getAggregateElement(lane)->isNullValue()) continue;
      Value* pointer =
          builder_.CreateGEP(element, first, builder_.CreateMul(step, builder_.getInt64(lane)));
      lanes = builder_.CreateInsertElement(lanes, load_plain(buffer, pointer, element), lane);
    }
    return lanes;
  }
  Value* pointers = address(buffer, index);
  if (!needs_branches(target_, dtype, mask))
    return builder_.CreateMaskedGather(type, pointers, alignment, mask, zero);
  return builder_.CreateSelect(
      mask, builder_.CreateMaskedGather(type, divert_lanes(pointers, mask), alignment), zero);
}

Emitter::Value* Emitter::emit_load(const Load& load, DType dtype) {
  if (load.indices.empty())
    return builder_.CreateLoad(type_of(dtype), emit(Expr(load.buffer->data)));
  Value* mask = emit_mask(load.predicate);
  llvm::Type* type = stored_type_of(dtype);
  Value* value = nullptr;
  if (dtype.is_vector()) {
    value = load_lanes(load.buffer, load.indices[0], mask, dtype);
  } else {
    value = choose(
        mask ? mask : builder_.getTrue(),
        [&] { return load_plain(load.buffer, address(load.buffer, load.indices[0]), type); },
        [&] { return llvm::Constant::getNullValue(type); });
  }
  return dtype.is_bool() ? builder_.CreateIsNotNull(value) : value;
}

void Emitter::emit_store(const Store& store) {
  Value* value = emit(store.value);
  if (store.indices.empty()) {
    builder_.CreateStore(value, emit(Expr(store.buffer->data)));
    return;
  }
  const DType dtype = store.value.dtype();
  if (dtype.is_bool()) value = builder_.CreateZExt(value, stored_type_of(dtype));
  const Expr& index = store.indices[0];
  const llvm::Align alignment(store.buffer->dtype.bytes());
  Value* mask = emit_mask(store.predicate);
  if (!dtype.is_vector()) {
    const auto write = [&]() -> Value* {
      builder_.CreateAlignedStore(value, address(store.buffer, index), alignment);
      return nullptr;
    };
    choose(mask ? mask : builder_.getTrue(), write, [] { return nullptr; });
  } else if (const auto window = stride_of(index) != 1 ? window_of(index) : std::nullopt;
             window && most_in_one_place(*window) == 1 && target_.has_feature("avx512bw")) {
    builder_.CreateMaskedStore(spread_over(builder_, *window, value),
                               address(store.buffer, window->start), alignment,
                               wanted_in(builder_, *window, mask));
  } else if (stride_of(index) != 1 && needs_branches(target_, dtype, mask)) {
    builder_.CreateMaskedScatter(value, divert_lanes(address(store.buffer, index), mask),
                                 alignment);
  } else if (stride_of(index) != 1) {
    builder_.CreateMaskedScatter(value, address(store.buffer, index), alignment, mask);
  } else if (mask) {
    builder_.CreateMaskedStore(value, address(store.buffer, index.as<Ramp>()->base), alignment,
                               mask);
  } else {
    builder_.CreateAlignedStore(value, address(store.buffer, index.as<Ramp>()->base), alignment);
  }
}

}  // namespace tilewright::cpu
