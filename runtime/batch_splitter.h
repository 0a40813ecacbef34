#pragma once

#include "kernels/buffer.h"
#include "runtime/message_layout.h"
#include "runtime/route_chooser.h"

namespace shardbag {

/// Checks this rank's batch, and splits it into a share for each feature and owner.
///
/// A feature on the rows route is *kept*: it has one bucket, the own one, and its ids become the
/// numbers of replies. The shares of its table's first feature carry the distinct ids instead. In
/// reproducible mode, each feature's shares carry all its ids.
class BatchSplitter {
 public:
  explicit BatchSplitter(const Context& context);

  /// Checks what the host can see. The batch is not read yet.
  void accept(const Batch& batch);
  /// Enqueues the check and the count.
  void start_counting(const RouteChooser& routes);
  /// Once that has finished: throws what the check found, and else lays the shares out. The kept
  /// features follow the last rank as a peer of their own, sorted by table.
  void lay_out(MessageLayout& outgoing);
  void pack(const PackTargets& targets, std::span<const DistinctTarget> distinct, int64_t* replies);
  void report_to(RouteChooser& routes) const;

  [[nodiscard]] int64_t samples() const { return batch_.samples; }
  [[nodiscard]] int64_t id_count() const { return ids_.id_count; }
  [[nodiscard]] bool is_weighted() const { return ids_.weights.data != nullptr; }
  [[nodiscard]] bool is_kept(int feature) const {
    return keyed_[feature].first_key != KeyedFeature::kLeftOut;
  }
  [[nodiscard]] int64_t bad_ids() const { return report_.data()->bad_ids; }
  /// The samples, or the ids of an unpooled feature.
  [[nodiscard]] int64_t bags_of(int feature) const;

 private:
  struct Counts {
    Buffer<ShareSize> shares;
    Buffer<int32_t> distinct_ids;
  };

  [[nodiscard]] Counts make_counts() const;
  void index_keys();
  /// The predicates take a table.
  template <class IsKept, class IsKeyed>
  void count(Counts& counts, IsKept is_kept, IsKeyed is_keyed);
  void check_report();
  [[nodiscard]] Segment segment_for(const Model::Share& share, bool keeps_empty_bags) const;

  const Context& context_;
  Buffer<int64_t> boundaries_;
  std::vector<FeatureBuckets> split_features_;
  std::vector<FeatureBuckets> kept_features_;
  Buffer<int64_t> key_starts_;
  KeyRanges key_ranges_;
  std::vector<int64_t> first_keys_;

  Batch batch_;
  IdBatch ids_;
  std::vector<FeatureBuckets> features_;
  std::vector<KeyedFeature> keyed_;
  bool any_keyed_ = false;
  Buffer<BatchReport> report_;
  Counts counts_;
  Counts observed_;
  Buffer<int32_t> feature_ids_;
};

}  // namespace shardbag
