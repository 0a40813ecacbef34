#pragma once

#include "kernels/cpu/vector_kernels.h"

namespace shardbag::cpu {

/// Digits of this many bits keep a pass's write positions within the L1 cache.
inline constexpr int kMaxDigitBits = 11;
inline constexpr int64_t kCountsPerThread = int64_t{1} << kMaxDigitBits;

/// A stable radix sort by row, over only the bits that rows below `row_count` can have. Returns
/// whichever of `uses` and `spare` holds the result. `counts` has `kCountsPerThread` a thread.
Use* sort_uses(Use* uses, Use* spare, int64_t size, int64_t row_count, int threads,
               uint32_t* counts);

}  // namespace shardbag::cpu
