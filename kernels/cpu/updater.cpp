#include "kernels/cpu/updater.h"

#include "kernels/cpu/memory.h"
#include "kernels/cpu/sort_uses.h"

namespace shardbag::cpu {
namespace {

constexpr int64_t kUsesPerTask = 2048;

/// The first place at or after `at` where a row's uses begin.
const Use* run_start(const Use* uses, int64_t count, int64_t at) {
  if (at == 0 || at >= count) return uses + lesser(at, count);
  const uint64_t row = uses[at - 1].row;
  return uses + partition_point(at, count, [&](int64_t i) { return uses[i].row == row; });
}

}  // namespace

Updater::Updater(Backend& backend, int threads)
    : threads_(threads),
      tasks_(threads),
      uses_(backend),
      spare_uses_(backend),
      bag_gradients_(backend),
      digit_counts_(backend),
      row_scratch_(backend) {}

void Updater::reserve(const Workload& workload) {
  tasks_.reserve(workload.jobs);
  job_starts_.reserve(workload.jobs);
  shard_uses_.reserve(workload.jobs);
  uses_.reserve(workload.updated_ids);
  spare_uses_.reserve(workload.updated_ids);
  bag_gradients_.reserve(workload.updated_bags);
  digit_counts_.reserve(threads_ * kCountsPerThread);
  row_scratch_.reserve(threads_ * round_up(int64_t{2} * workload.max_dim, kCacheLine));
}

Workload Updater::lay_out(std::span<const Shard> shards, std::span<const GradientJob> jobs) {
  Workload total;
  job_starts_.clear();
  shard_uses_.clear();
  for (const GradientJob& job : jobs) {
    if (shard_uses_.empty() || shard_uses_.back().shard != job.shard) {
      shard_uses_.push_back({job.shard, total.updated_ids});
    }
    shard_uses_.back().count += job.bags.id_count;
    job_starts_.push_back({total.updated_ids, total.updated_bags});
    total.updated_ids += job.bags.id_count;
    total.updated_bags += job.bags.count;
    total.max_dim = greater(total.max_dim, shards[job.shard].dim);
  }
  return total;
}

void Updater::list_uses(std::span<const GradientJob> jobs) {
  tasks_.run(jobs, [&](int64_t j, int64_t first_bag, int64_t end_bag) {
    const GradientJob job = jobs[j];
    const Bags& bags = job.bags;
    int64_t i = bags.offsets[first_bag];
    Use* use = uses_.data() + job_starts_[j].use + (i - bags.offsets[0]);
    for (int64_t bag = first_bag; bag < end_bag; ++bag) {
      const auto number = static_cast<uint32_t>(job_starts_[j].bag + bag);
      bag_gradients_.data()[number] = job.gradients + bag * job.stride;
      for (const int64_t end = bags.offsets[bag + 1]; i < end; ++i) {
        *use++ = {static_cast<uint64_t>(bags.ids[i]), number, bags.weights[i]};
      }
    }
  });
}

void Updater::sort(std::span<const Shard> shards, int64_t total_uses) {
  const auto is_large = [&](const ShardUses& uses) {
    return uses.count >= kMinUsesToShareSort && uses.count * 2 * threads_ > total_uses;
  };
  const auto sort_shard = [&](ShardUses& uses, int threads, int first_thread) {
    uses.sorted = sort_uses(uses_.data() + uses.first, spare_uses_.data() + uses.first, uses.count,
                            shards[uses.shard].row_count, threads,
                            digit_counts_.data() + first_thread * kCountsPerThread);
  };
  for (ShardUses& uses : shard_uses_) {
    if (is_large(uses)) sort_shard(uses, threads_, 0);
  }
  parallel_for(threads_, std::ssize(shard_uses_), [&](int64_t s, int thread) {
    if (!is_large(shard_uses_[s])) sort_shard(shard_uses_[s], 1, thread);
  });
}

void Updater::apply(std::span<const Shard> shards, const UpdateRule& rule) {
  int64_t tasks = 0;
  for (ShardUses& uses : shard_uses_) {
    uses.first_task = tasks;
    tasks += ceil_div(uses.count, kUsesPerTask);
  }
  const int64_t scratch_per_thread = row_scratch_.size() / threads_;
  parallel_for(threads_, tasks, [&](int64_t task, int thread) {
    const ShardUses& uses = shard_uses_[find_range(
        std::ssize(shard_uses_), task, [&](int64_t s) { return shard_uses_[s].first_task; })];
    const int64_t first = (task - uses.first_task) * kUsesPerTask;
    update_used_rows(
        shards[uses.shard],
        {run_start(uses.sorted, uses.count, first),
         run_start(uses.sorted, uses.count, first + kUsesPerTask), bag_gradients_.data()},
        rule, row_scratch_.data() + thread * scratch_per_thread);
  });
}

void Updater::update_rows(std::span<const Shard> shards, std::span<const GradientJob> jobs,
                          const UpdateRule& rule) {
  const Workload total = lay_out(shards, jobs);
  reserve(total);
  list_uses(jobs);
  sort(shards, total.updated_ids);
  apply(shards, rule);
}

}  // namespace shardbag::cpu
