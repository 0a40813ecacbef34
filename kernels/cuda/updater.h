#pragma once

#include <vector>

#include "kernels/cuda/sorter.h"

namespace shardbag::cuda {

/// One occurrence of a row in a step.
struct alignas(16) Use {
  const float* gradient;
  float weight;
};

/// One shard's stretch of the sorted uses.
struct ShardUses {
  Shard shard;
  int64_t first_key;  ///< A use's sort key is this plus its row.
  int64_t first;
  int64_t count = 0;
  bool aligned = true;  ///< All its gradients start on packet boundaries.
  float* chunk_sums = nullptr;
};

/// The backward pass: lists every use of a row, sorts the uses by row, sums the chunks of long
/// runs side by side, and then updates each row once.
class Updater {
 public:
  Updater(Queue& queue, Sorter& sorter);

  void reserve(const Workload& workload);
  void update_rows(std::span<const Shard> shards, std::span<const GradientJob> jobs,
                   const UpdateRule& rule);

 private:
  static void preload_sort_uses();
  Sorter::Sorted sort_uses(std::span<const Shard> shards, std::span<const GradientJob> jobs);

  Queue& queue_;
  Sorter& sorter_;
  std::vector<ShardUses> shard_uses_;
  Buffer<Use> uses_;
  Buffer<float> chunk_sums_;
};

}  // namespace shardbag::cuda
