#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "shardbag/error.h"
#include "shardbag/types.h"

namespace shardbag {

/// Bucket j holds the ids in `[boundaries[j], boundaries[j + 1])`. The first boundary is 0.
using Boundaries = std::vector<std::int64_t>;

/// The boundaries 0, block_size, 2 * block_size and so on.
Boundaries uniform_boundaries(std::int64_t block_size, int buckets);

struct BucketizeOptions {
  Device device = Device::cpu;
  int gpu = 0;
  int threads = 0;  ///< 0 uses every core that the process may run on.
  OnBadId on_bad_id = OnBadId::error;
  bool keep_ids = false;  ///< Write ids as they are, not relative to their bucket.
};

struct BucketizeInput {
  std::vector<std::int64_t> batch_sizes{};  ///< One for each feature.
  Array indices{};                          ///< int32 or int64, feature by feature.
  Array offsets{};                          ///< int32 or int64; one for each bag, and the end.
  Array sample_weights{};                   ///< Optional; fp32 or fp16, one for each id.
};

/// `lengths` has buckets x bags entries, and the others one for each input id.
struct BucketizeOutput {
  MutableArray lengths{};         ///< Laid out `[bucket][feature][sample]`.
  MutableArray indices{};         ///< In that order, stable within a bag; of the input's type.
  MutableArray sample_weights{};  ///< Optional; of the input's type.
  MutableArray positions{};       ///< Optional; where each output id stood in its bag.
  MutableArray permutation{};     ///< Optional; where each input id went, or -1 if skipped.
};

struct BucketizeResult {
  std::int64_t ids = 0;      ///< How many were written.
  std::int64_t bad_ids = 0;  ///< How many were skipped or replaced by 0.
};

/// Block bucketize: splits every bag by ranges of ids.
class Bucketizer {
 public:
  /// Takes each feature's boundaries. All features have the same number of buckets.
  explicit Bucketizer(const std::vector<Boundaries>& features,
                      const BucketizeOptions& options = {});
  Bucketizer(Bucketizer&& other) noexcept;
  Bucketizer& operator=(Bucketizer&& other) noexcept;
  ~Bucketizer();

  /// Waits for the input to be checked, and then enqueues the writing of the output.
  BucketizeResult run(const BucketizeInput& input, const BucketizeOutput& output,
                      Stream stream = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardbag
