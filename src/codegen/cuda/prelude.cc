#include "tilewright/codegen/cuda/prelude.h"

#include <algorithm>
#include <cctype>

#include "tilewright/support/error.h"

namespace tilewright::cuda {
namespace {

struct Definition {
  std::string_view name;
  std::string_view text;
};

/// Each comes after those that it mentions.
constexpr Definition kDefinitions[] = {
    {"tw_bits", R"(template <class To, class From> __device__ __forceinline__ To tw_bits(From x) {
  To y;
  memcpy(&y, &x, sizeof(To));
  return y;
})"},
    {"tw_to_odd",
     R"(// Rounds to a float that keeps the fact of being inexact, so that rounding again is right.
__device__ __forceinline__ float tw_to_odd(double x) {
  const float y = __double2float_rz(x);
  return __int_as_float(__float_as_int(y) | (y != x));
}
__device__ __forceinline__ float tw_to_odd(long long x) {
  const float y = __ll2float_rz(x);
  return __int_as_float(__float_as_int(y) | ((long long)y != x));
}
__device__ __forceinline__ float tw_to_odd(unsigned long long x) {
  const float y = __ull2float_rz(x);
  return __int_as_float(__float_as_int(y) | ((unsigned long long)y != x));
})"},
    {"tw_half", R"(struct tw_half {
  unsigned short bits;
  tw_half() = default;
  __device__ __forceinline__ explicit tw_half(float x) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  }
  __device__ __forceinline__ operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};)"},
    {"tw_bfloat", R"(struct tw_bfloat {
  unsigned short bits;
  tw_bfloat() = default;
  __device__ __forceinline__ explicit tw_bfloat(float x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const unsigned u = __float_as_uint(x);
    bits = x != x ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16;
#endif
  }
  __device__ __forceinline__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};)"},
    {"tw_vec", R"(template <class T, int N> struct tw_vec {
  T lanes[N];
  __device__ __forceinline__ T& operator[](int i) { return lanes[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return lanes[i]; }
};)"},
    {"tw_load", R"(// These move N elements as whole Words, to which the address must be aligned.
template <int N, class Word, class T> __device__ __forceinline__ tw_vec<T, N> tw_load(const T* from) {
  tw_vec<Word, N * sizeof(T) / sizeof(Word)> words;
#pragma unroll
  for (int i = 0; i < N * sizeof(T) / sizeof(Word); ++i) words[i] = ((const Word*)from)[i];
  return tw_bits<tw_vec<T, N>>(words);
})"},
    {"tw_load_if",
     R"cuda(// N elements as whole Words, from memory that does not change, or zeros where `is_there` is false.
#define TW_IF(flag, load) "{.reg .pred p; setp.ne.b32 p, %" #flag ", 0; @p ld.global.nc." load ";}"
template <int N, class Word, class T> __device__ __forceinline__ tw_vec<T, N> tw_load_if(const T* from, int is_there) {
  tw_vec<Word, N * sizeof(T) / sizeof(Word)> words{};
#pragma unroll
  for (int i = 0; i < N * sizeof(T) / sizeof(Word); ++i) {
    Word& w = words[i];
    const Word* at = (const Word*)from + i;
    if constexpr (sizeof(Word) == 2) asm(TW_IF(2, "b16 %0, [%1]") : "+h"(w) : "l"(at), "r"(is_there));
    if constexpr (sizeof(Word) == 4) asm(TW_IF(2, "b32 %0, [%1]") : "+r"(w) : "l"(at), "r"(is_there));
    if constexpr (sizeof(Word) == 8) asm(TW_IF(3, "v2.b32 {%0, %1}, [%2]") : "+r"(w.x), "+r"(w.y) : "l"(at), "r"(is_there));
    if constexpr (sizeof(Word) == 16)
      asm(TW_IF(5, "v4.b32 {%0, %1, %2, %3}, [%4]") : "+r"(w.x), "+r"(w.y), "+r"(w.z), "+r"(w.w) : "l"(at), "r"(is_there));
  }
  return tw_bits<tw_vec<T, N>>(words);
})cuda"},
    {"tw_store",
     R"(template <class Word, class T, int N> __device__ __forceinline__ void tw_store(T* to, tw_vec<T, N> value) {
  const auto words = tw_bits<tw_vec<Word, N * sizeof(T) / sizeof(Word)>>(value);
#pragma unroll
  for (int i = 0; i < N * sizeof(T) / sizeof(Word); ++i) ((Word*)to)[i] = words[i];
})"},
    {"tw_tensor_map", "struct alignas(64) tw_tensor_map {\n  unsigned long long opaque[16];\n};"},
    {"tw_add",
     R"(template <class T> __device__ __forceinline__ T tw_add(T a, T b) { return T((unsigned long long)a + b); })"},
    {"tw_sub",
     R"(template <class T> __device__ __forceinline__ T tw_sub(T a, T b) { return T((unsigned long long)a - b); })"},
    {"tw_mul",
     R"(template <class T> __device__ __forceinline__ T tw_mul(T a, T b) { return T((unsigned long long)a * b); })"},
    {"tw_div", R"(template <class T> __device__ __forceinline__ T tw_div(T a, T b) {
  return b == 0 ? T(0) : b < 0 && b == T(-1) ? tw_sub(T(0), a) : T(a / b);
})"},
    {"tw_mod", R"(template <class T> __device__ __forceinline__ T tw_mod(T a, T b) {
  return b == 0 || (b < 0 && b == T(-1)) ? T(0) : T(a % b);
})"},
    {"tw_floordiv", R"(template <class T> __device__ __forceinline__ T tw_floordiv(T a, T b) {
  const T rest = tw_mod(a, b);
  return T(tw_div(a, b) - (rest != 0 && (rest < 0) != (b < 0)));
})"},
    {"tw_floormod", R"(template <class T> __device__ __forceinline__ T tw_floormod(T a, T b) {
  const T rest = tw_mod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
})"},
    {"tw_remainder", R"(template <int B> __device__ __forceinline__ int tw_remainder(int a) {
  int quotient = (unsigned)a / B;
  asm("" : "+r"(quotient));  // Keeps the compiler from narrowing the remainder, which it gets wrong.
  return a - quotient * B;
})"},
    {"tw_shift_left", R"(template <class T> __device__ __forceinline__ T tw_shift_left(T a, T b) {
  return (unsigned long long)b < 8 * sizeof(T) ? T((unsigned long long)a << b) : T(0);
})"},
    {"tw_shift_right", R"(template <class T> __device__ __forceinline__ T tw_shift_right(T a, T b) {
  return (unsigned long long)b < 8 * sizeof(T) ? T(a >> b) : T(a < 0 ? -1 : 0);
})"},
    {"tw_floor_fmod", R"(template <class T> __device__ __forceinline__ T tw_floor_fmod(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
})"},
    {"tw_sigmoid", R"(template <class T> __device__ __forceinline__ T tw_sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
})"},
    {"tw_short_exp",
     R"(// The square of exp(x / 2), which is a normal number wherever exp(x) is not 0.
__device__ __forceinline__ float tw_short_exp(float x) {
  float root;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x * 0.72134752f));
  return root * root;
})"},
    {"tw_next_half", R"(template <class T> __device__ __forceinline__ T tw_next_half(T from, T to) {
  if (from != from) return from;
  if (to != to || from == to) return to;
  from.bits = from == 0 ? (to.bits & 0x8000) | 1 : from.bits + ((to > from) == (from > 0) ? 1 : -1);
  return from;
})"},
    {"tw_saturate", R"(template <class T, class F> __device__ __forceinline__ T tw_saturate(F x) {
  constexpr bool is_signed = T(-1) < 0;
  constexpr T most = T(~0ull >> (64 - 8 * sizeof(T) + is_signed));
  constexpr T least = is_signed ? T(-most - 1) : T(0);
  return x != x ? T(0) : x >= F(most) ? most : x <= F(least) ? least : T(x);
})"},
};

constexpr std::string_view kReserved =
    " alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class "
    "compl "
    "concept const consteval constexpr constinit continue decltype default delete do double else "
    "enum errno explicit export extern false float for friend goto if inline int linux long "
    "mutable "
    "namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "requires restrict return short signed sizeof static std stderr stdin stdout struct switch "
    "template this throw true try typedef typeid typename typeof union unix unsigned using virtual "
    "void volatile while xor xor_eq main threadIdx blockIdx blockDim gridDim warpSize min max "
    "memcpy uint2 uint4 dim3 math_errhandling ";

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 && c > 0; }

/// Whether nvcc's own headers might define it, as a macro or in the global namespace.
bool may_be_taken(const std::string& name) {
  const bool looks_like_macro =
      name.size() > 2 && std::ranges::none_of(name, [](char c) { return std::islower(c) != 0; }) &&
      !std::isdigit(name.back());
  return looks_like_macro || name.starts_with("M_") || name.ends_with("_t") ||
         name.ends_with("_cast") || name.starts_with("co_") || name == "static_assert" ||
         name == "thread_local" || kReserved.find(" " + name + " ") != std::string_view::npos;
}

}  // namespace

std::string Prelude::use(std::string_view name) {
  if (names_.contains(name)) return std::string(name);
  const auto* const found = std::ranges::find(kDefinitions, name, &Definition::name);
  TW_ASSERT(found != std::end(kDefinitions));
  for (const Definition* earlier = kDefinitions; earlier != found; ++earlier) {
    if (found->text.find(earlier->name) != std::string_view::npos) use(earlier->name);
  }
  text_.append(found->text).append("\n\n");
  return *names_.emplace(name).first;
}

std::string Prelude::define(const std::string& wanted, const std::string& definition) {
  std::string& name = defined_[definition];
  if (!name.empty()) return name;
  const auto is_free = [&] {
    return !names_.contains(name) && std::ranges::count(kDefinitions, name, &Definition::name) == 0;
  };
  name = "tw_" + wanted;
  for (int number = 2; !is_free(); ++number) name = fmt::format("tw_{}_{}", wanted, number);
  names_.insert(name);
  std::string text = definition;
  for (size_t at = 0; (at = text.find(" @(", at)) != std::string::npos;)
    text.replace(++at, 1, name);
  text_ += text + "\n\n";
  return name;
}

std::string Names::fresh(std::string_view wanted) {
  constexpr size_t kMaxLength = 48;
  std::string stem;
  for (const char c : wanted.substr(0, kMaxLength)) {
    if (is_word(c) || (!stem.empty() && stem.back() != '_')) stem += is_word(c) ? c : '_';
  }
  if (stem.empty() || std::isdigit(stem[0]) != 0 || stem.starts_with("tw_") ||
      stem.starts_with("cuda"))
    stem.insert(0, "v_");
  if (may_be_taken(stem) && stem.back() != '_') stem += '_';
  std::string name = stem;
  for (int number = 1; !taken_.insert(name).second; ++number)
    name = fmt::format("{}{}{}", stem, stem.back() == '_' ? "" : "_", number);
  return name;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) == 0 &&
         std::ranges::all_of(text, [](char c) { return is_word(c) || c == '_'; });
}

std::string quoted(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    literal += is_plain    ? std::string(1, c)
               : c == '\n' ? "\\n"
                           : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

}  // namespace tilewright::cuda
