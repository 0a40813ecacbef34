#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/router.h"

namespace shardbag::cuda {
namespace {

// The type that CUDA's 64-bit atomics take. The report's values are never negative.
using Counter = unsigned long long;

__device__ Counter* counter(int64_t& value) {
  return reinterpret_cast<Counter*>(&value);
}

__global__ void check_offsets(IdBatch batch, BatchReport* report) {
  const int64_t i = thread_number();
  if (i <= batch.bag_count && is_bad_offset(batch, i)) {
    atomicMin(counter(report->first_bad_offset), static_cast<Counter>(i));
  }
}

/// Offsets are only compared here, so bad ones cannot lead outside an array.
__global__ void find_buckets(Routing routing, Sorter::Input keys, BatchReport* report) {
  const IdBatch& batch = routing.batch;
  const int64_t i = thread_number();
  if (i >= batch.id_count) return;
  const int64_t bag = find_range(batch.bag_count, i, [&](int64_t b) { return batch.offsets[b]; });
  const FeatureBuckets& feature = routing.features[routing.feature_of(bag)];
  const int64_t id = batch.indices[i];
  int32_t bucket = feature.bucket_of(feature.or_row0(id));
  if (!feature.holds(id)) {
    atomicMin(counter(report->first_bad_id), static_cast<Counter>(i));
    atomicAdd(counter(report->bad_ids), Counter{1});
    if (batch.on_bad_id == OnBadId::skip) bucket = routing.skip_bucket;
  }
  routing.bag_of[i] = static_cast<int32_t>(bag);
  keys.set(i, bucket);
}

}  // namespace

Router::Router(Queue& queue, Sorter& sorter)
    : queue_(queue),
      sorter_(sorter),
      report_(queue.backend()),
      bag_of_(queue.backend()),
      parts_before_(queue.backend()),
      replies_before_(queue.backend()),
      share_starts_(queue.backend()),
      share_sizes_(queue.backend()),
      feature_ids_(queue.backend()) {
  preload(check_offsets, find_buckets);
  preload_write_buckets();
  preload_pack_shares();
}

void Router::reserve(const Workload& workload) {
  report_.reserve(1);
  sorter_.reserve(workload.routed_ids);
  bag_of_.reserve(workload.routed_ids);
  parts_before_.reserve(workload.routed_ids + 1);
  replies_before_.reserve(workload.routed_ids + 1);
  share_starts_.reserve(workload.jobs);
  share_sizes_.reserve(workload.jobs);
  feature_ids_.reserve(workload.jobs);
}

void Router::assign_buckets(const IdBatch& batch, std::span<const FeatureBuckets> features,
                            BatchReport* report) {
  reserve({.routed_ids = batch.id_count});
  queue_.make_room(std::ssize(features) + 1);
  routing_ = {batch, queue_.upload(features), static_cast<int32_t>(features.size()),
              0,     bag_of_.data(),          {}};
  for (const FeatureBuckets& feature : features) {
    routing_.skip_bucket = greater(routing_.skip_bucket, feature.buckets);
  }
  const int64_t key_limit = routing_.skip_bucket + (batch.on_bad_id == OnBadId::skip ? 1 : 0);

  Backend& backend = queue_.backend();
  const std::span<BatchReport> clean = queue_.stage<BatchReport>(1);
  clean[0] = {};
  backend.copy(report_.data(), clean.data(), sizeof(BatchReport));
  launch(check_offsets, batch.bag_count + 1, queue_.stream(), batch, report_.data());
  launch(find_buckets, batch.id_count, queue_.stream(), routing_,
         sorter_.input(batch.id_count, key_limit), report_.data());
  routing_.sorted = sorter_.sort(batch.id_count, key_limit);
  backend.copy(report, report_.data(), sizeof(BatchReport));
}

}  // namespace shardbag::cuda
