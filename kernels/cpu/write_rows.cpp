// The kernels that change rows. Their arithmetic is shared with the GPU, so the loops over
// columns are plain ones, which the compiler vectorizes for each instruction set.
#include "kernels/cpu/memory.h"
#include "kernels/cpu/vector_kernels.h"
#include "kernels/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/write_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardbag::cpu::HWY_NAMESPACE {

// Each use may start a row, with its state and a gradient, so this is nearer than the lookup's.
constexpr int64_t kPrefetchBytes = 2048;
constexpr int64_t kMinPrefetchUses = 2;
constexpr int64_t kMaxPrefetchUses = 16;

/// Walks sorted uses, and fetches what later ones will need.
class Prefetcher {
 public:
  Prefetcher(const Shard& shard, const SortedUses& uses, OptimizerKind kind)
      : shard_(shard),
        uses_(uses),
        row_bytes_(shard.dim * size_of(shard.type)),
        stride_bytes_(shard.stride * size_of(shard.type)),
        vector_bytes_(shard.dim * size_of(DType::fp32)),
        squares_(squares_per_row(kind, shard.dim)),
        ahead_(lesser(kMaxPrefetchUses, kMinPrefetchUses + kPrefetchBytes / vector_bytes_)) {}

  HWY_INLINE void look_past(const Use* use) const {
    if (uses_.end - use <= ahead_) return;
    const Use& later = use[ahead_];
    prefetch(uses_.bag_gradients[later.bag], vector_bytes_);
    if (later.row == use[ahead_ - 1].row) return;
    prefetch(static_cast<const char*>(shard_.data) + later.row * stride_bytes_, row_bytes_);
    if (shard_.dirty != nullptr) __builtin_prefetch(shard_.dirty + later.row);
    if (squares_ > 0) prefetch(shard_.squares + later.row * squares_, squares_ * sizeof(float));
    if (shard_.momentum != nullptr)
      prefetch(shard_.momentum + later.row * shard_.dim, vector_bytes_);
  }

 private:
  Shard shard_;
  SortedUses uses_;
  int64_t row_bytes_;
  int64_t stride_bytes_;
  int64_t vector_bytes_;
  int64_t squares_;
  int64_t ahead_;
};

/// Sums the gradients of the uses in [first, end) into `sum`, or on top of it.
HWY_INLINE void sum_chunk(const Use* first, const Use* end, const float* const* gradients,
                          const Prefetcher& prefetcher, int64_t dim, bool on_top, float* sum) {
  for_each_tile(dim, [&](auto shape, int64_t column) HWY_ATTR {
    TileSums<decltype(shape)> sums;
    for (const Use* use = first; use < end; ++use) {
      if (column == 0) prefetcher.look_past(use);
      sums.add(gradients[use->bag] + column, use->weight);
    }
    if (on_top) sums.add(sum + column, 1);
    sums.store(sum + column);
  });
}

template <OptimizerKind kKind>
HWY_INLINE void descend_row(const Shard& shard, int64_t row, const UpdateRule& rule,
                            const float* HWY_RESTRICT gradient, float* HWY_RESTRICT weights) {
  const int dim = shard.dim;
  float row_scale = 1;
  if constexpr (has_row_squares(kKind)) {
    const float mean_square = dot(gradient, gradient, dim) / static_cast<float>(dim);
    row_scale = 1 / rule.advance_squares(shard.squares[row], mean_square);
  }
#pragma omp simd
  for (int column = 0; column < dim; ++column) {
    const float g = gradient[column];
    float direction = g;
    if constexpr (has_momentum(kKind)) {
      direction = rule.advance_momentum(shard.momentum[row * dim + column], g);
    }
    if constexpr (has_element_squares(kKind)) {
      direction /= rule.advance_squares(shard.squares[row * dim + column], g * g);
    }
    weights[column] = rule.descend(weights[column], direction * row_scale);
  }
}

template <class Element>
HWY_NOINLINE void widen_row(const Element* stored, int64_t dim, float* weights) {
  for_each_tile(dim, [&](auto shape, int64_t column) HWY_ATTR {
    TileSums<decltype(shape)> values;
    values.add(stored + column, 1);
    values.store(weights + column);
  });
}

template <class Element>
HWY_NOINLINE void narrow_row(const Shard& shard, int64_t row, const UpdateRule& rule,
                             const float* HWY_RESTRICT weights) {
  auto* HWY_RESTRICT stored = shard.row<Element>(row);
  const int dim = shard.dim;
  if (rule.stochastic) {
    const RowRandom random(shard.random_key, shard.global_row(row), rule.step);
    for (int c = 0; c < dim; ++c) {
      stored[c].bits = narrow<Element>(weights[c], ByChance{random.bits(c)}).bits;
    }
  } else {
    for (int c = 0; c < dim; ++c) stored[c].bits = narrow<Element>(weights[c]).bits;
  }
}

/// Takes its arguments by value, so that stores to rows cannot alias them.
template <OptimizerKind kKind>
void update_runs(const Shard shard, const SortedUses uses, const UpdateRule rule, float* scratch) {
  const Prefetcher prefetcher(shard, uses, kKind);
  float* gradient = scratch;
  float* widened = scratch + shard.dim;
  for (const Use* use = uses.begin; use < uses.end;) {
    const auto row = static_cast<int64_t>(use->row);
    const auto in_run = [&](const Use* at) {
      return at < uses.end && static_cast<int64_t>(at->row) == row;
    };
    for (const Use* run = use; in_run(use);) {
      const Use* chunk = use++;
      while (in_run(use) && use - chunk < kUsesPerChunk) ++use;
      sum_chunk(chunk, use, uses.bag_gradients, prefetcher, shard.dim, chunk != run, gradient);
    }

    if (shard.type == DType::fp16) widen_row(shard.row<Fp16>(row), shard.dim, widened);
    if (shard.type == DType::bf16) widen_row(shard.row<Bf16>(row), shard.dim, widened);
    float* weights = shard.type == DType::fp32 ? shard.row<float>(row) : widened;
    descend_row<kKind>(shard, row, rule, gradient, weights);
    shard.note_changed(row);
    if (shard.type == DType::fp16) narrow_row<Fp16>(shard, row, rule, widened);
    if (shard.type == DType::bf16) narrow_row<Bf16>(shard, row, rule, widened);
  }
}

void update_used_rows(const Shard& shard, const SortedUses& uses, const UpdateRule& rule,
                      float* scratch) {
  using enum OptimizerKind;
  switch (rule.kind) {
    case sgd:
      return update_runs<sgd>(shard, uses, rule, scratch);
    case adagrad:
      return update_runs<adagrad>(shard, uses, rule, scratch);
    case rowwise_adagrad:
      return update_runs<rowwise_adagrad>(shard, uses, rule, scratch);
    case adam:
      return update_runs<adam>(shard, uses, rule, scratch);
    case rowwise_adam:
      return update_runs<rowwise_adam>(shard, uses, rule, scratch);
  }
}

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

HWY_EXPORT(update_used_rows);
HWY_EXPORT(randomize_rows);
HWY_EXPORT(convert_range);

void convert_range(const Conversion& conversion, int64_t first, int64_t end) {
  HWY_DYNAMIC_DISPATCH(convert_range)(conversion, first, end);
}

void update_used_rows(const Shard& shard, const SortedUses& uses, const UpdateRule& rule,
                      float* scratch) {
  HWY_DYNAMIC_DISPATCH(update_used_rows)(shard, uses, rule, scratch);
}

void randomize_rows(const Shard& shard, float range, int64_t first_row, int64_t end_row) {
  HWY_DYNAMIC_DISPATCH(randomize_rows)(shard, range, first_row, end_row);
}

}  // namespace shardbag::cpu
#endif
