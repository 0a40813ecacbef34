#include "kernels/cpu/memory.h"
#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gather_reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardbag::cpu::HWY_NAMESPACE {

// Far enough ahead to hide a trip to memory, near enough to stay in the L1 cache.
constexpr int64_t kPrefetchBytes = 4096;
constexpr int64_t kMaxPrefetchRows = 32;
// Output rows are too far apart for the hardware to see them coming.
constexpr int64_t kBagsAhead = 4;

/// Takes the job by value, so that stores to the output cannot alias it.
template <class Element, class Shape, class Ids>
HWY_NOINLINE void gather_tile(const GatherJob job, const Ids ids, int64_t column, int64_t first_bag,
                              int64_t end_bag) {
  constexpr int64_t kBytes = Shape::kColumns * sizeof(Element);
  constexpr int64_t kAhead = lesser(kMaxPrefetchRows, kPrefetchBytes / kBytes);
  const Bags& bags = job.bags;
  const Element* rows = static_cast<const Element*>(job.rows.data) + column;
  const int64_t last_id = bags.offsets[end_bag] - 1;

  int64_t i = bags.offsets[first_bag];
  for (int64_t bag = first_bag; bag < end_bag; ++bag) {
    float* out = job.out + bag * job.out_stride + column;
    prefetch(out + lesser(kBagsAhead, end_bag - 1 - bag) * job.out_stride,
             Shape::kColumns * sizeof(float));
    TileSums<Shape> sums;
    if (job.add_to_out) sums.add(out, 1);
    for (const int64_t end = bags.offsets[bag + 1]; i < end; ++i) {
      // Prefetching runs across bag ends, since most bags are shorter than its distance.
      prefetch(rows + ids[lesser(i + kAhead, last_id)] * job.rows.stride, kBytes);
      sums.add(rows + ids[i] * job.rows.stride, bags.weights[i]);
    }
    if (job.scales != nullptr) sums.scale(job.scales[bag]);
    sums.store(out);
  }
}

void gather_bags(const GatherJob& job, int64_t first_bag, int64_t end_bag) {
  with_element_type(job.rows.type, [&](auto element) {
    for_each_tile(job.rows.dim, [&](auto shape, int64_t column) {
      const auto gather = [&](auto ids) {
        gather_tile<decltype(element), decltype(shape)>(job, ids, column, first_bag, end_bag);
      };
      // Only gradients are read by counting, and rarely enough to do without a typed loop.
      if (job.bags.ids.is_counting()) {
        gather(job.bags.ids);
      } else {
        job.bags.ids.with_pointer(gather);
      }
    });
  });
}

template <class Element>
void dot_with_rows(const Shard& shard, const GradientJob& job, int64_t first_bag, int64_t end_bag) {
  constexpr int64_t kAhead = 8;
  const Bags& bags = job.bags;
  const int64_t last_id = bags.offsets[end_bag] - 1;
  for (int64_t bag = first_bag; bag < end_bag; ++bag) {
    const float* gradient = job.gradients + bag * job.stride;
    for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
      prefetch(shard.row<Element>(bags.ids[lesser(i + kAhead, last_id)]),
               shard.dim * sizeof(Element));
      job.weight_gradients[i] = dot(gradient, shard.row<Element>(bags.ids[i]), shard.dim);
    }
  }
}

void weight_gradients_of_bags(const Shard& shard, const GradientJob& job, int64_t first_bag,
                              int64_t end_bag) {
  with_element_type(shard.type, [&](auto element) {
    dot_with_rows<decltype(element)>(shard, job, first_bag, end_bag);
  });
}

}  // namespace shardbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardbag::cpu {

HWY_EXPORT(gather_bags);
HWY_EXPORT(weight_gradients_of_bags);

void gather_bags(const GatherJob& job, int64_t first_bag, int64_t end_bag) {
  HWY_DYNAMIC_DISPATCH(gather_bags)(job, first_bag, end_bag);
}

void weight_gradients_of_bags(const Shard& shard, const GradientJob& job, int64_t first_bag,
                              int64_t end_bag) {
  HWY_DYNAMIC_DISPATCH(weight_gradients_of_bags)(shard, job, first_bag, end_bag);
}

}  // namespace shardbag::cpu
#endif
