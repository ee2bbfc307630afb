#include "tilewright/simulator/tensor_map.h"

#include <cstring>

#include "tilewright/simulator/simulator.h"
#include "tilewright/support/error.h"
#include "tilewright/support/gpu.h"
#include "tilewright/support/integer.h"

namespace tilewright::simulator {

void encode_tensor_map(void* map, const TensorMapFields& fields) {
  const auto require = [](bool holds, std::string_view rule) {
    if (!holds) fail(ErrorKind::kRuntime, "cannot make a tensor map: {}", rule);
  };
  // In the order of CUtensorMapDataType.
  constexpr std::string_view kTypes[] = {"u8",  "u16", "u32",  "s32", "u64",  "s64", "f16",
                                         "f32", "f64", "bf16", "f32", "tf32", "tf32"};
  const size_t rank = fields.extents.size();
  require(fields.data_type >= 0 && fields.data_type < std::ssize(kTypes), "the type is unknown");
  require(rank >= 1 && rank <= TensorMap::kMostAxes, "it has 1 to 5 axes");
  require(fields.strides.size() + 1 >= rank && fields.box.size() == rank &&
              fields.element_strides.size() == rank,
          "every axis needs a stride, a box extent and an element stride");
  require(fields.interleave == 0, "the simulator lacks interleaved layouts");
  require(fields.swizzle >= 0 && fields.swizzle <= 3, "the swizzle is unknown");
  require(fields.l2_promotion >= 0 && fields.l2_promotion <= 3, "the L2 promotion is unknown");

  TensorMap encoded{
      .rank = static_cast<uint8_t>(rank),
      .swizzle_bytes = static_cast<uint8_t>(fields.swizzle == 0 ? 0 : 16 << fields.swizzle),
      .fills_with_nan = fields.fill == 1,
      .type = *Type::parse(kTypes[fields.data_type]),
      .base = reinterpret_cast<uint64_t>(fields.base)};
  const int width = encoded.type.bytes();
  require(fields.fill == 0 || (fields.fill == 1 && encoded.type.is_float()),
          "only floats can be filled with NaN");
  require(encoded.base % 16 == 0, "its base must be a multiple of 16 bytes");
  int64_t box_bytes = width;
  for (size_t axis = 0; axis < rank; ++axis) {
    const uint64_t extent = fields.extents[axis],
                   stride = axis == 0 ? width : fields.strides[axis - 1];
    const uint32_t box = fields.box[axis], step = fields.element_strides[axis];
    require(extent >= 1 && extent <= uint64_t{1} << 32, "its extents must be from 1 to 2^32");
    require(axis == 0 || (stride % 16 == 0 && stride < uint64_t{1} << 40),
            "its strides must be multiples of 16 bytes, and under 2^40");
    require(box >= 1 && box <= 256, "the extents of its box must be from 1 to 256");
    require(step >= 1 && step <= 8, "its element strides must be from 1 to 8");
    encoded.extents[axis] = extent;
    encoded.strides[axis] = stride;
    encoded.box[axis] = box;
    encoded.steps[axis] = step;
    box_bytes *= ceil_div(box, step);
  }
  const int row_bytes = encoded.box[0] * width;
  require(row_bytes % 16 == 0, "a row of its box must be a multiple of 16 bytes");
  require(encoded.swizzle_bytes == 0 || row_bytes <= encoded.swizzle_bytes,
          "a row of its box must fit the width of the swizzle");
  require(box_bytes <= Gpu().shared_per_multiprocessor, "its box must fit in shared memory");
  std::memset(map, 0, 128);
  std::memcpy(map, &encoded, sizeof encoded);
}

}  // namespace tilewright::simulator
