#pragma once

#include "kernels/cuda/sorter.h"

namespace shardbag::cuda {

/// Finds distinct ids by sorting all keys at once, and counting where they change.
class Deduplicator {
 public:
  explicit Deduplicator(Queue& queue);

  void reserve(const Workload& workload);
  void count(const IdBatch& batch, std::span<const KeyedFeature> features, const KeyRanges& ranges,
             std::span<int32_t> counts);
  void pack(std::span<const DistinctTarget> targets, int64_t* replies);

  struct Keys {
    KeyRanges ranges;
    Sorter::Sorted sorted;
    int64_t count;
    int32_t* distinct_before;  ///< By sorted position, and one more.
    int32_t* distinct_before_share;
  };

 private:
  Queue& queue_;
  Sorter sorter_;  // Its own, since the router's result is in use at the same time.
  Keys keys_{};
  Buffer<int32_t> distinct_before_;
  Buffer<int32_t> distinct_before_share_;
  Buffer<int32_t> counts_;
};

}  // namespace shardbag::cuda
