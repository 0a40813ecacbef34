// The stored element types, and conversion between them and float.
#pragma once

#include <cmath>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "kernels/portable.h"
#include "shardbag/types.h"

namespace shardbag {

struct Fp16 {
  uint16_t bits;
};

struct Bf16 {
  uint16_t bits;
};

SHARDBAG_PORTABLE constexpr bool is_quantized(DType type) {
  return type == DType::int8 || type == DType::int4;
}

/// Quantized rows are measured in bytes.
SHARDBAG_PORTABLE constexpr int64_t size_of(DType type) {
  if (is_quantized(type)) return 1;
  if (type == DType::int64) return 8;
  return type == DType::fp16 || type == DType::bf16 ? 2 : 4;
}

constexpr bool is_integer(DType type) {
  return type == DType::int32 || type == DType::int64;
}

constexpr bool is_float(DType type) {
  return type == DType::fp32 || type == DType::fp16 || type == DType::bf16;
}

/// Calls `body` with a value of the C++ type that stores a float table's elements.
template <class Body>
SHARDBAG_PORTABLE void with_element_type(DType type, Body body) {
  if (type == DType::fp16) {
    body(Fp16{});
  } else if (type == DType::bf16) {
    body(Bf16{});
  } else {
    body(float{});
  }
}

SHARDBAG_PORTABLE float widen(float value) {
  return value;
}

SHARDBAG_PORTABLE float widen(Bf16 value) {
  return bit_cast<float>(uint32_t{value.bits} << 16);
}

SHARDBAG_PORTABLE float widen(Fp16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t magnitude = value.bits & 0x7FFFU;
  const uint32_t rebias = magnitude >= 0x7C00 ? 0x70000000 : 0x38000000;
  const auto subnormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t bits = magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias;
  return bit_cast<float>(bits | (value.bits & 0x8000U) << 16);
#endif
}

/// Rounds to the nearest value, and to the even one from halfway.
struct ToNearest {
  [[nodiscard]] SHARDBAG_PORTABLE static float whole(float value) {
    return (value + 0x1p23F) - 0x1p23F;
  }
  [[nodiscard]] SHARDBAG_PORTABLE static uint32_t high_half(uint32_t bits) {
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

/// Rounds up with a chance equal to the fraction that is lost, so that small updates add up.
struct ByChance {
  uint32_t random;

  // Thirteen bits are all that fp32 has beyond fp16, so the sum is exact.
  [[nodiscard]] SHARDBAG_PORTABLE float whole(float value) const {
    return value + static_cast<float>(static_cast<int32_t>(random >> 19)) * 0x1p-13F;
  }
  [[nodiscard]] SHARDBAG_PORTABLE uint32_t high_half(uint32_t bits) const {
    return (bits + (random >> 16)) >> 16;
  }
};

template <class Element, class Round = ToNearest>
SHARDBAG_PORTABLE Element narrow(float value, Round round = {}) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const bool is_nan = magnitude > 0x7F800000;
  if constexpr (std::is_same_v<Element, Bf16>) {
    return {static_cast<uint16_t>(is_nan ? 0x7FC0 : round.high_half(bits))};
  } else if constexpr (std::is_same_v<Element, Fp16>) {
    // Count steps of the fp16 spacing at this exponent. Subnormals share the smallest spacing,
    // and a count that reaches the next power of two carries into the exponent.
    const uint32_t capped = lesser(magnitude, 0x47800000U);  // 2^16 becomes infinity.
    const uint32_t exponent = greater(capped >> 23, 113U);
    const float steps = bit_cast<float>(capped) * bit_cast<float>((264 - exponent) << 23);
    const uint32_t rounded = ((exponent - 113) << 10) + static_cast<int32_t>(round.whole(steps));
    return {static_cast<uint16_t>((rounded | (is_nan ? 0x200 : 0)) | (bits >> 16 & 0x8000))};
  } else {
    return value;
  }
}

}  // namespace shardbag
