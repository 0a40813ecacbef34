#pragma once

#include "kernels/buffer.h"
#include "runtime/context.h"
#include "runtime/message_layout.h"

namespace shardbag {

/// Checks this rank's batch, and splits it into a share for each feature and owner.
class BatchSplitter {
 public:
  explicit BatchSplitter(const Context& context);

  /// Checks what the host can see. The batch is not read yet.
  void accept(const Batch& batch);
  /// Enqueues the check and the count.
  void start_counting();
  /// Once that has finished: throws what the check found, and else lays the shares out.
  void lay_out(MessageLayout& outgoing);
  void pack(const PackTargets& targets);

  [[nodiscard]] int64_t samples() const { return batch_.samples; }
  [[nodiscard]] int64_t id_count() const { return ids_.id_count; }
  [[nodiscard]] bool is_weighted() const { return ids_.weights.data != nullptr; }
  [[nodiscard]] int64_t bad_ids() const { return report_.data()->bad_ids; }
  /// The samples, or the ids of an unpooled feature.
  [[nodiscard]] int64_t bags_of(int feature) const;

 private:
  void check_report();

  const Context& context_;
  Buffer<int64_t> boundaries_;
  std::vector<FeatureBuckets> features_;
  Batch batch_;
  IdBatch ids_;
  Buffer<BatchReport> report_;
  Buffer<ShareSize> share_sizes_;
  Buffer<int32_t> feature_ids_;
};

}  // namespace shardbag
