#pragma once

#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/radix_sort.h"

namespace shardbag::cpu {

/// Finds distinct ids by sorting. Each thread takes the features of one first key at a time.
class Deduplicator {
 public:
  Deduplicator(Backend& backend, int threads)
      : threads_(threads), uses_(backend), spare_uses_(backend), digit_counts_(backend) {}

  void reserve(const Workload& workload);
  /// The batch's offsets must be good.
  void count(const IdBatch& batch, std::span<const KeyedFeature> features, const KeyRanges& ranges,
             std::span<int32_t> counts);
  void pack(std::span<const DistinctTarget> targets, int64_t* replies) const;

 private:
  struct Group {
    size_t first_feature;
    size_t end_feature;
    int64_t first_use;
    std::span<const Occurrence> sorted{};
  };

  /// Calls `body(use, share, its id there, how many distinct ids the share has up to it)`.
  template <class Body>
  void walk(const Group& group, Body body) const;

  int threads_;
  KeyRanges ranges_;
  std::vector<KeyedFeature> features_;
  std::vector<Group> groups_;
  Buffer<Occurrence> uses_;
  Buffer<Occurrence> spare_uses_;
  Buffer<uint32_t> digit_counts_;
};

}  // namespace shardbag::cpu
