// One thread's share of each row kernel, compiled for several instruction sets and chosen at run
// time.
#pragma once

#include "kernels/jobs.h"
#include "kernels/update_rule.h"

namespace shardbag::cpu {

/// One occurrence of a row in a step.
struct Use {
  uint64_t row;
  uint32_t bag;  ///< Indexes the gradients of all jobs.
  float weight;
};

/// Uses of one shard, sorted by row, with all the uses of each row among them.
struct SortedUses {
  const Use* begin;
  const Use* end;
  const float* const* bag_gradients;
};

void gather_bags(const GatherJob& job, int64_t first_bag, int64_t end_bag);
void gather_quantized_bags(const GatherJob& job, int64_t first_bag, int64_t end_bag);

void weight_gradients_of_bags(const Shard& shard, const GradientJob& job, int64_t first_bag,
                              int64_t end_bag);

/// `scratch` holds two rows of floats.
void update_used_rows(const Shard& shard, const SortedUses& uses, const UpdateRule& rule,
                      float* scratch);

void convert_range(const Conversion& conversion, int64_t first, int64_t end);

void randomize_rows(const Shard& shard, float range, int64_t first_row, int64_t end_row);

}  // namespace shardbag::cpu
