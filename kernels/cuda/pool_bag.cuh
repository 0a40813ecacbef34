// What the float and the quantized lookup share.
#pragma once

#include "kernels/cuda/add_rows.cuh"
#include "kernels/cuda/schedule.cuh"

namespace shardbag::cuda {

/// Pools the team's bag. `read(id)` gives this lane's `kWidth` columns of a row, from `column` on.
///
/// All lanes of a team read the same id. That is one transaction, and unlike a shuffle it lets
/// even a team of one lane keep several rows in flight.
template <int kWidth, class Read>
__device__ void pool_bag(const GatherJob& job, const Team& team, int column, Read read) {
  if (column >= job.rows.dim) return;
  const Ints ids = job.bags.ids;
  const Weights weights = job.bags.weights;
  const auto begin = static_cast<int>(job.bags.offsets[team.item]);
  const auto end = static_cast<int>(job.bags.offsets[team.item + 1]);
  float* out = job.out + team.item * job.out_stride + column;

  Floats<kWidth> sum{};
  if (job.add_to_out) sum = load_floats<kWidth>(out, is_packet_aligned(out, 0));
  add_rows(
      sum, begin, end, [&](int i) { return ids[i]; }, read, [&](int i) { return weights[i]; });
  if (job.scales != nullptr) {
    for (float& value : sum.values) value *= job.scales[team.item];
  }
  store_floats(sum, out, is_packet_aligned(out, 0));
}

}  // namespace shardbag::cuda
