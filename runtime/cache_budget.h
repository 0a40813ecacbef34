#pragma once

#include "runtime/model.h"
#include "runtime/slot_pool.h"

namespace shardbag {

struct PoolPlan {
  RowShape shape;
  int64_t row_bytes;
  std::vector<int> members{};  ///< The model's numbers for `tables`.
  std::vector<CachedTable> tables{};
  int64_t keys = 0;
  int64_t slots = 0;
};

/// Groups a rank's cached tables by shape, and shares the budget out so that each table brings
/// its pool the same number of slots. What a small pool cannot use goes to the others.
std::vector<PoolPlan> plan_pools(const Model& model, int rank, const Options& options);

}  // namespace shardbag
