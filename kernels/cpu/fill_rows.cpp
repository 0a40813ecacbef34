// Start values, and conversion for the wire. The compiler vectorizes these plain loops.
#include "kernels/cpu/vector_kernels.h"
#include "kernels/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fill_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardbag::cpu::HWY_NAMESPACE {

template <class Element>
void draw_rows(const Shard shard, float range, int64_t first_row, int64_t end_row) {
  for (int64_t row = first_row; row < end_row; ++row) {
    const RowRandom random(shard.random_key, shard.first_row + row, 0);
    auto* stored = shard.row<Element>(row);
    for (int c = 0; c < shard.dim; ++c) stored[c] = narrow<Element>(random.uniform(c, range));
  }
}

void randomize_rows(const Shard& shard, float range, int64_t first_row, int64_t end_row) {
  with_element_type(shard.type, [&](auto element) {
    draw_rows<decltype(element)>(shard, range, first_row, end_row);
  });
}

template <class Element>
void narrow_floats(const float* HWY_RESTRICT floats, int64_t count, Element* HWY_RESTRICT stored) {
  for (int64_t i = 0; i < count; ++i) stored[i].bits = narrow<Element>(floats[i]).bits;
}

void convert_range(const Conversion& conversion, int64_t first, int64_t end) {
  const auto convert = [&](auto* stored) {
    if (conversion.narrows)
      return narrow_floats(conversion.floats + first, end - first, stored + first);
    widen_row(stored + first, end - first, conversion.floats + first);
  };
  if (conversion.type == DType::fp16) return convert(static_cast<Fp16*>(conversion.stored));
  convert(static_cast<Bf16*>(conversion.stored));
}

}  // namespace shardbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardbag::cpu {

HWY_EXPORT(randomize_rows);
HWY_EXPORT(convert_range);

void convert_range(const Conversion& conversion, int64_t first, int64_t end) {
  HWY_DYNAMIC_DISPATCH(convert_range)(conversion, first, end);
}

void randomize_rows(const Shard& shard, float range, int64_t first_row, int64_t end_row) {
  HWY_DYNAMIC_DISPATCH(randomize_rows)(shard, range, first_row, end_row);
}

}  // namespace shardbag::cpu
#endif
