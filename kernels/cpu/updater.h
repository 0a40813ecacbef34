#pragma once

#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/bag_tasks.h"
#include "kernels/cpu/vector_kernels.h"

namespace shardbag::cpu {

/// The backward pass: lists every use of a row, sorts the uses by row, and updates each row once.
class Updater {
 public:
  /// A shard with at least this many uses, and over half a thread's share of them, is sorted by
  /// all threads together. The others are sorted side by side, each in one core's cache.
  static constexpr int64_t kMinUsesToShareSort = 32768;

  Updater(Backend& backend, int threads);

  void reserve(const Workload& workload);
  void update_rows(std::span<const Shard> shards, std::span<const GradientJob> jobs,
                   const UpdateRule& rule);

 private:
  struct JobStart {
    int64_t use;
    int64_t bag;
  };

  struct ShardUses {
    int32_t shard;
    int64_t first;
    int64_t count = 0;
    int64_t first_task = 0;
    const Use* sorted = nullptr;
  };

  Workload lay_out(std::span<const Shard> shards, std::span<const GradientJob> jobs);
  void list_uses(std::span<const GradientJob> jobs);
  void sort(std::span<const Shard> shards, int64_t total_uses);
  void apply(std::span<const Shard> shards, const UpdateRule& rule);

  int threads_;
  BagTasks tasks_;
  std::vector<JobStart> job_starts_;
  std::vector<ShardUses> shard_uses_;
  Buffer<Use> uses_;
  Buffer<Use> spare_uses_;
  Buffer<const float*> bag_gradients_;
  Buffer<uint32_t> digit_counts_;
  Buffer<float> row_scratch_;
};

}  // namespace shardbag::cpu
