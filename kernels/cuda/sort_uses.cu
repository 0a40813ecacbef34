#include "kernels/cuda/shard_access.cuh"
#include "kernels/cuda/updater.h"

namespace shardbag::cuda {
namespace {

struct ListJob {
  GradientJob source;
  int64_t first_use;
  int64_t first_key;
};

__global__ void list_uses(Schedule<ListJob> schedule, Sorter::Input keys, Use* uses) {
  schedule.run([&](const ListJob& job, const Team& team) {
    const Bags& bags = job.source.bags;
    const int64_t i = bags.offsets[0] + team.item;
    keys.set(job.first_use + team.item, job.first_key + bags.ids[i]);
    uses[job.first_use + team.item] = {
        job.source.gradients + bag_holding(bags, i) * job.source.stride, bags.weights[i]};
  });
}

}  // namespace

Sorter::Sorted Updater::sort_uses(std::span<const Shard> shards,
                                  std::span<const GradientJob> jobs) {
  Scheduler<ListJob> scheduler(queue_, jobs.size());
  Workload total;
  int64_t key_limit = 0;
  int32_t last_shard = -1;
  shard_uses_.clear();
  for (const GradientJob& job : jobs) {
    if (job.bags.id_count == 0) continue;
    if (std::exchange(last_shard, job.shard) != job.shard) {
      shard_uses_.push_back({shards[job.shard], key_limit, total.updated_ids});
      key_limit += shards[job.shard].row_count;
      total.max_dim = greater(total.max_dim, shards[job.shard].dim);
    }
    ShardUses& uses = shard_uses_.back();
    scheduler.add({job, total.updated_ids, uses.first_key}, job.bags.id_count);
    uses.count += job.bags.id_count;
    uses.aligned &= is_packet_aligned(job.gradients, job.stride * size_of(DType::fp32));
    total.updated_ids += job.bags.id_count;
  }
  total.jobs = std::ssize(shard_uses_);
  reserve(total);
  scheduler.launch(list_uses, sorter_.input(total.updated_ids, key_limit), uses_.data());
  return sorter_.sort(total.updated_ids, key_limit);
}

void Updater::preload_sort_uses() {
  preload(list_uses);
}

}  // namespace shardbag::cuda
