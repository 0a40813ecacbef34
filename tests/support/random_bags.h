#pragma once

#include "tests/support/workbench.h"

namespace shardbag::test {

// On both sides of each tile, packet and team size, for every instruction set.
inline constexpr std::array kDims{1,  2,  3,  4,  5,  7,   8,   9,   12,  15,  16,  17,  24,  31,
                                  32, 33, 63, 64, 65, 124, 127, 128, 129, 132, 255, 256, 264, 2052};

/// Bags on the host, for the reference, and on the device.
struct TestBags {
  Ids offsets;
  Ids ids;
  Floats weights{};  ///< Empty if there are none.

  /// The weights are exact in fp16.
  static TestBags random(Random& random, int64_t count, int64_t rows, bool weighted) {
    TestBags bags{random.offsets(count), {}};
    bags.ids = random.ids(bags.offsets.back(), rows);
    if (weighted) bags.weights = random.floats(bags.offsets.back());
    for (float& weight : bags.weights) weight = static_cast<float>(stored_as(DType::fp16, weight));
    return bags;
  }

  [[nodiscard]] int64_t count() const { return std::ssize(offsets) - 1; }
  [[nodiscard]] double weight(int64_t i) const { return weights.empty() ? 1 : weights[i]; }

  /// The bits of `variant` choose the types of the ids, the offsets and the weights.
  Bags on(Workbench& bench, int variant = 0) const {
    const MutableArray stored_ids = bench.put(ids, kIntTypes[variant & 1]);
    const MutableArray stored_offsets = bench.put(offsets, kIntTypes[variant >> 1 & 1]);
    const MutableArray stored_weights =
        bench.put(weights, (variant & 4) != 0 ? DType::fp16 : DType::fp32);
    return {Ints(stored_ids.data, stored_ids.type),
            Ints(stored_offsets.data, stored_offsets.type),
            {stored_weights.data, stored_weights.type},
            count(),
            offsets.back() - offsets.front()};
  }
};

}  // namespace shardbag::test
