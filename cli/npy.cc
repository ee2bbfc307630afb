#include "npy.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <string_view>

#include "tilewright/support/error.h"
#include "tilewright/support/files.h"
#include "tilewright/support/integer.h"

namespace tilewright::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeaderBytes = 1 << 16;
constexpr std::array kTypes{kBool,   kInt8,   kInt16,   kInt32,    kInt64,   kUInt8,  kUInt16,
                            kUInt32, kUInt64, kFloat16, kBFloat16, kFloat32, kFloat64};

/// Without the mark of byte order.
std::string type_code(DType dtype) {
  const char kind = dtype == kBFloat16  ? 'V'
                    : dtype.is_float()  ? 'f'
                    : dtype.is_bool()   ? 'b'
                    : dtype.is_signed() ? 'i'
                                        : 'u';
  return kind + std::to_string(dtype.bytes());
}

/// In the header, which is a Python dictionary, the text of a value from `open` up to `close`.
std::string_view value_of(std::string_view header, std::string_view key, char open,
                          std::string_view close) {
  const size_t at = header.find(key);
  const size_t start = at == std::string_view::npos ? at : header.find(open, at + key.size());
  if (start == std::string_view::npos) fail(ErrorKind::kArgument, "its header has no {}", key);
  const std::string_view rest = header.substr(start + 1);
  return rest.substr(0, rest.find_first_of(close));
}

runtime::Layout parse_header(std::string_view header) {
  const std::string_view code = value_of(header, "'descr'", '\'', "'");
  const auto* dtype = std::ranges::find_if(kTypes, [&](DType known) {
    return code == "<" + type_code(known) || code == "|" + type_code(known);
  });
  if (dtype == kTypes.end())
    fail(ErrorKind::kArgument, "kernels do not support its type, {}", code);

  runtime::Layout layout{*dtype};
  std::string_view shape = value_of(header, "'shape'", '(', ")");
  int64_t bytes = dtype->bytes();
  for (size_t at = 0; (at = shape.find_first_not_of(", ")) != std::string_view::npos;) {
    int64_t& extent = layout.shape.emplace_back();
    const auto [end, error] = std::from_chars(shape.begin() + at, shape.end(), extent);
    if (error != std::errc{} || extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      fail(ErrorKind::kArgument, "its shape is damaged");
    }
    shape.remove_prefix(end - shape.begin());
  }
  if (value_of(header, "'fortran_order'", ':', ",}").ends_with("True")) {
    for (int64_t stride = 1; const int64_t extent : layout.shape) {
      layout.strides.push_back(stride);
      stride *= extent;
    }
  }
  return layout;
}

runtime::Array read_array(std::ifstream& file) {
  if (!file) fail(ErrorKind::kArgument, "{}", std::strerror(errno));
  std::string start(kMagic.size() + 2, '\0');
  uint32_t length = 0;
  file.read(start.data(), std::ssize(start));
  file.read(reinterpret_cast<char*>(&length), start[kMagic.size()] == 1 ? 2 : 4);
  if (!file || !start.starts_with(kMagic) || length > kMaxHeaderBytes) {
    fail(ErrorKind::kArgument, "it is not a .npy file");
  }
  std::string header(length, '\0');
  if (!file.read(header.data(), length)) fail(ErrorKind::kArgument, "it is cut short");
  const runtime::Layout layout = parse_header(header);
  const runtime::Array array(layout.dtype, layout.shape);
  if (!file.read(reinterpret_cast<char*>(array.data()), array.bytes())) {
    fail(ErrorKind::kArgument, "it is cut short");
  }
  return layout.strides.empty() ? array : runtime::Array::copy_of(layout.tensor_at(array.data()));
}

}  // namespace

runtime::Array read_npy(const std::string& path) {
  try {
    std::ifstream file(path, std::ios::binary);
    return read_array(file);
  } catch (const Error& error) {
    fail(error.kind(), "cannot read {}: {}", path, error.message());
  }
}

void write_npy(const std::string& path, const runtime::Array& array) {
  std::vector<int64_t> shape = array.shape();
  if (array.dtype().is_vector()) shape.push_back(array.dtype().lanes);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': {}}}",
                                   type_code(array.dtype().element()), runtime::shape_text(shape));
  // After the magic, the version and the length, the header brings the data to a multiple of 64.
  constexpr int64_t kBefore = kMagic.size() + 4;
  header.resize(round_up(kBefore + std::ssize(header) + 1, 64) - kBefore, ' ');
  header.back() = '\n';

  std::string bytes = fmt::format("{}\1{}{}{}{}", kMagic, '\0', static_cast<char>(header.size()),
                                  static_cast<char>(header.size() >> 8), header);
  write_file(path, bytes.append(reinterpret_cast<const char*>(array.data()), array.bytes()));
}

}  // namespace tilewright::cli
