#include "kernels/cuda/add_rows.cuh"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/schedule.cuh"

namespace shardbag::cuda {
namespace {

SHARDBAG_PORTABLE bool fills_packets(const Rows& rows) {
  const int64_t element = size_of(rows.type);
  return rows.dim * element % kPacketBytes == 0 &&
         is_packet_aligned(rows.data, rows.stride * element);
}

/// All lanes of a team read the same id. That is one transaction, and unlike a shuffle it lets
/// even a team of one lane keep several rows in flight.
template <class Element, int kWidth>
__device__ void gather_bag(const GatherJob& job, const Team& team) {
  const Rows rows = job.rows;
  const int column = team.lane * kWidth;
  if (column >= rows.dim) return;
  const Ints ids = job.bags.ids;
  const Weights weights = job.bags.weights;
  const auto begin = static_cast<int>(job.bags.offsets[team.item]);
  const auto end = static_cast<int>(job.bags.offsets[team.item + 1]);
  const Element* first = static_cast<const Element*>(rows.data) + column;
  float* out = job.out + team.item * job.out_stride + column;

  Floats<kWidth> sum{};
  if (job.add_to_out) sum = load_floats<kWidth>(out, is_packet_aligned(out, 0));
  add_rows(
      sum, begin, end, [&](int i) { return ids[i]; },
      [&](int64_t id) { return Packet<Element, kWidth>::read(first + id * rows.stride); },
      [&](int i) { return weights[i]; });
  if (job.scales != nullptr) {
    for (float& value : sum.values) value *= job.scales[team.item];
  }
  store_floats(sum, out, is_packet_aligned(out, 0));
}

__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    gather_bags(Schedule<GatherJob> schedule) {
  schedule.run([](const GatherJob& job, const Team& team) {
    with_element_type(job.rows.type, [&](auto element) {
      using Element = decltype(element);
      if (fills_packets(job.rows)) {
        gather_bag<Element, kPacketBytes / sizeof(Element)>(job, team);
      } else {
        gather_bag<Element, 1>(job, team);
      }
    });
  });
}

}  // namespace

void gather_reduce(Queue& queue, std::span<const GatherJob> jobs) {
  queue.make_room(std::ssize(jobs));
  Scheduler<GatherJob> scheduler(queue, jobs.size());
  for (const GatherJob& job : jobs) {
    if (is_quantized(job.rows.type)) continue;
    const int64_t width = fills_packets(job.rows) ? kPacketBytes / size_of(job.rows.type) : 1;
    scheduler.add(job, job.bags.count, lanes_covering(job.rows.dim, static_cast<int>(width)));
  }
  scheduler.launch(gather_bags);
}

void preload_gather_reduce() {
  preload(gather_bags);
}

}  // namespace shardbag::cuda
