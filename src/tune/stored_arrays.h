// Named arrays in a form that `runtime/wire.h` can carry.
#pragma once

#include "tilewright/runtime/array.h"
#include "tilewright/runtime/wire.h"

namespace tilewright {

struct StoredArray {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  std::string elements;
};
using StoredArrays = std::vector<StoredArray>;

template <class Wire>
void transfer(Wire& wire, StoredArray& array) {
  auto& [name, dtype, shape, elements] = array;
  wire(name, dtype, shape, elements);
}

inline StoredArrays stored(const runtime::NamedArrays& arrays) {
  StoredArrays all;
  for (const auto& [name, anywhere] : arrays) {
    const runtime::Array array = anywhere.on(runtime::kHost);
    const auto* first = reinterpret_cast<const char*>(array.data());
    all.push_back({name, array.dtype(), array.shape(), {first, first + array.bytes()}});
  }
  return all;
}

inline runtime::NamedArrays restored(StoredArrays all) {
  runtime::NamedArrays arrays;
  for (StoredArray& array : all) {
    const auto owner = std::make_shared<std::string>(std::move(array.elements));
    arrays[array.name] = {
        array.dtype, array.shape, {owner, reinterpret_cast<std::byte*>(owner->data())}};
  }
  return arrays;
}

}  // namespace tilewright
