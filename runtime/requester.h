#pragma once

#include "runtime/batch_splitter.h"

namespace shardbag {

/// This rank's side of a step for its own batch: it sends ids out, puts the replies together,
/// and sends gradients back the same way. Its own share never enters a message: the owner's
/// kernels write it straight to the outputs, and read it straight from the gradients.
class Requester {
 public:
  explicit Requester(const Context& context);

  [[nodiscard]] const Load& capacity() const { return capacity_; }
  void reserve(const Load& capacity);

  [[nodiscard]] BatchSplitter& splitter() { return splitter_; }
  /// Once the splitter has counted: lays the step out, and returns what that needs.
  Load lay_out();
  [[nodiscard]] const MessageLayout& layout() const { return layout_; }
  void check(const Outputs& outputs) const;
  void check(const Gradients& gradients) const;

  void pack_ids();
  /// One job for each share that this rank owns, without its rows and bags.
  std::span<const GatherJob> own_lookups(const Outputs& outputs);
  void add_replies(const Outputs& outputs);

  void pack_gradients(const Gradients& gradients);
  /// Likewise, without their shards and bags.
  std::span<const GradientJob> own_gradients(const Gradients& gradients);
  void unpack_weight_gradients(std::span<float> out);

  [[nodiscard]] Messages ids() const { return messages_in(ids_.data(), layout_, &Load::id_bytes); }
  /// The replies, and later the gradients.
  [[nodiscard]] Messages vectors() const {
    return messages_in(vectors_.data(), layout_, &Load::floats);
  }
  [[nodiscard]] Messages weight_gradients() const {
    return messages_in(weight_gradients_.data() + kFirstPlace, layout_, &Load::weights);
  }

 private:
  /// Place 0 stays zero, for ids that were skipped.
  static constexpr int32_t kFirstPlace = 1;

  struct FeatureState {
    int64_t bags = 0;
    int64_t first_bag = 0;  ///< In the buffers that have an entry for each bag and the end.
    int64_t own_ids = 0;
    int64_t replies = 0;
    int64_t first_reply = 0;
    int64_t first_unpooled = 0;  ///< In the unpooled outputs.
    int64_t first_scaled = 0;    ///< In `vectors_`: a mean's gradients over their bags' sizes.

    bool is_kept = false;

    /// Whether its output adds up partial sums.
    [[nodiscard]] bool needs_replies() const { return !is_kept && (replies > 0 || own_ids == 0); }
  };

  template <class Float>
  struct Matrix {
    Float* data;
    int64_t stride;
  };

  template <class Vectors>
  void check_vectors(const Vectors& vectors, std::string_view name) const;
  template <class Vectors>
  auto matrix_of(int feature, const Vectors& vectors) const;
  [[nodiscard]] Matrix<const float> gradients_of_sums(int feature,
                                                      const Gradients& gradients) const;
  [[nodiscard]] float* mean_scales_of(int feature) const;
  [[nodiscard]] std::span<const Segment> kept_segments() const {
    return layout_.segments_of(context_.group.size());
  }
  [[nodiscard]] float* weight_gradients_for(const Segment& segment,
                                            const Gradients& gradients) const;
  void sum_row_gradients(const Gradients& gradients);

  const Context& context_;
  BatchSplitter splitter_;
  MessageLayout layout_;
  std::vector<FeatureState> features_;
  int64_t unpooled_floats_ = 0;
  Load capacity_;

  Buffer<std::byte> ids_;
  Buffer<float> vectors_;
  Buffer<int32_t> part_bags_;
  Buffer<int64_t> replies_;
  Buffer<int64_t> reply_of_id_;
  Buffer<int32_t> reply_offsets_;
  Buffer<float> mean_scales_;
  Buffer<int32_t> places_;
  Buffer<float> weight_gradients_;

  std::vector<ShareTarget> share_targets_;
  std::vector<DistinctTarget> distinct_targets_;
  std::vector<Shard> reply_shards_;
  std::vector<FeatureTarget> feature_targets_;
  std::vector<GatherJob> gather_jobs_;
  std::vector<GradientJob> gradient_jobs_;
};

template <class Vectors>
auto Requester::matrix_of(int feature, const Vectors& vectors) const {
  using Result = Matrix<typename decltype(vectors.pooled)::element_type>;
  const Model::Feature& spec = context_.model.features()[feature];
  if (features_[feature].bags == 0) return Result{nullptr, 0};
  if (spec.pooling == Pooling::none) {
    return Result{vectors.unpooled.data() + features_[feature].first_unpooled, spec.dim};
  }
  return Result{vectors.pooled.data() + spec.column,
                vectors.pooled_stride == 0 ? context_.model.pooled_width() : vectors.pooled_stride};
}

}  // namespace shardbag
