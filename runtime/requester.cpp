#include "runtime/requester.h"

#include "kernels/input_checks.h"
#include "kernels/require.h"

namespace shardbag {

Requester::Requester(const Context& context)
    : context_(context),
      splitter_(context),
      features_(context.model.features().size()),
      ids_(context.backend),
      vectors_(context.backend),
      part_bags_(context.backend),
      replies_(context.backend),
      reply_of_id_(context.backend),
      reply_offsets_(context.backend),
      mean_scales_(context.backend),
      places_(context.backend),
      weight_gradients_(context.backend),
      share_targets_(context.model.share_count()),
      distinct_targets_(share_targets_.size()),
      reply_shards_(context.model.tables().size()),
      feature_targets_(features_.size()) {
  gather_jobs_.reserve(share_targets_.size());
  gradient_jobs_.reserve(features_.size());
}

void Requester::reserve(const Load& capacity) {
  capacity_ = {};  // Until all of it is there.
  ids_.reserve(capacity.id_bytes);
  vectors_.reserve(capacity.floats);
  part_bags_.reserve(capacity.bags);
  replies_.reserve(capacity.bags);
  reply_offsets_.reserve(capacity.bags);
  mean_scales_.reserve(capacity.bags);
  reply_of_id_.reserve(capacity.ids);
  places_.reserve(capacity.ids);
  weight_gradients_.reserve(kFirstPlace + capacity.weights);
  capacity_ = capacity;
}

Load Requester::lay_out() {
  splitter_.lay_out(layout_);
  std::fill(features_.begin(), features_.end(), FeatureState{});
  for (int owner = 0; owner < context_.group.size(); ++owner) {
    for (const Segment& segment : layout_.segments_of(owner)) {
      FeatureState& feature = features_[segment.share.feature];
      if (segment.is_distinct) {
        feature.is_kept = true;
      } else if (owner == context_.group.rank()) {
        feature.own_ids = segment.size.ids;
      } else {
        feature.replies += segment.size.parts;
      }
    }
  }

  Load need = layout_.total();
  int64_t bags = 0;
  int64_t replies = 0;
  unpooled_floats_ = 0;
  for (int f = 0; f < std::ssize(features_); ++f) {
    const Model::Feature& spec = context_.model.features()[f];
    FeatureState& feature = features_[f];
    feature.bags = splitter_.bags_of(f);
    feature.first_bag = std::exchange(bags, bags + feature.bags + 1);
    feature.first_reply = std::exchange(replies, replies + feature.replies);
    feature.first_unpooled = unpooled_floats_;
    feature.first_scaled = need.floats;
    if (spec.pooling == Pooling::none) unpooled_floats_ += feature.bags * spec.dim;
    if (spec.pooling == Pooling::mean)
      need.floats += round_up(feature.bags * spec.dim, kVectorAlignment);
  }
  need.ids = splitter_.id_count();
  need.bags = greater(need.bags, bags);
  return need;
}

template <class Vectors>
void Requester::check_vectors(const Vectors& vectors, std::string_view name) const {
  const int64_t width = context_.model.pooled_width();
  const int64_t stride = vectors.pooled_stride == 0 ? width : vectors.pooled_stride;
  const int64_t samples = splitter_.samples();
  require(stride >= width && stride <= INT32_MAX, "the {} have a stride of {}, but are {} wide",
          name, stride, width);
  const int64_t pooled = samples == 0 || width == 0 ? 0 : (samples - 1) * stride + width;
  require(std::ssize(vectors.pooled) >= pooled,
          "the pooled {} have {} floats, but {} samples need {}", name, vectors.pooled.size(),
          samples, pooled);
  require(std::ssize(vectors.unpooled) >= unpooled_floats_,
          "the unpooled {} have {} floats, but the batch needs {}", name, vectors.unpooled.size(),
          unpooled_floats_);
  check_pointer(context_.backend, vectors.pooled.data(), pooled, DType::fp32, name);
  check_pointer(context_.backend, vectors.unpooled.data(), unpooled_floats_, DType::fp32, name);
}

void Requester::check(const Outputs& outputs) const {
  check_vectors(outputs, "outputs");
}

void Requester::check(const Gradients& gradients) const {
  check_vectors(gradients, "gradients");
  const int64_t wanted = std::ssize(gradients.sample_weights);
  const int64_t weights = splitter_.is_weighted() ? splitter_.id_count() : 0;
  require(wanted == 0 || wanted == weights,
          "there is room for {} sample weight gradients, but the batch had {} sample weights",
          wanted, weights);
  check_pointer(context_.backend, gradients.sample_weights.data(), wanted, DType::fp32,
                "the sample weight gradients");
}

float* Requester::mean_scales_of(int feature) const {
  const bool is_mean = context_.model.features()[feature].pooling == Pooling::mean;
  return is_mean ? mean_scales_.data() + features_[feature].first_bag : nullptr;
}

void Requester::pack_ids() {
  for (int owner = 0; owner <= context_.group.size(); ++owner) {
    for (const Segment& segment : layout_.segments_of(owner)) {
      const int64_t unit = reply_unit(segment.dim);
      if (segment.is_distinct) {
        distinct_targets_[segment.share.number] = {
            {ids_.data() + segment.ids_at(), segment.share.id_type},
            segment.start.floats / unit,
            segment.dim / unit};
        continue;
      }
      share_targets_[segment.share.number] = {
          .size = segment.size,
          .ids = {ids_.data() + segment.ids_at(), segment.share.id_type},
          .weights = segment.weight_type ? ids_.data() + segment.weights_at() : nullptr,
          .offsets = {segment.has_offsets() ? ids_.data() + segment.start.id_bytes : nullptr},
          .part_bags = part_bags_.data() + segment.start.bags,
          .first_reply = segment.start.floats / unit,
          .reply_step = segment.dim / unit,
          .first_place = kFirstPlace + static_cast<int32_t>(segment.start.weights)};
    }
  }
  for (int f = 0; f < std::ssize(features_); ++f) {
    const FeatureState& feature = features_[f];
    feature_targets_[f] = {
        .bags = feature.bags,
        .reply_offsets = {feature.needs_replies() ? reply_offsets_.data() + feature.first_bag
                                                  : nullptr},
        .replies = replies_.data() + feature.first_reply,
        .mean_scales = mean_scales_of(f),
        .new_ids = feature.is_kept ? reply_of_id_.data() : nullptr};
  }
  splitter_.pack(
      {share_targets_, feature_targets_, {splitter_.is_weighted() ? places_.data() : nullptr}},
      distinct_targets_, reply_of_id_.data());
}

std::span<const GatherJob> Requester::own_lookups(const Outputs& outputs) {
  gather_jobs_.clear();
  for (const Segment& segment : layout_.segments_of(context_.group.rank())) {
    if (segment.is_distinct) {
      gather_jobs_.push_back(
          {.out = vectors_.data() + segment.start.floats, .out_stride = segment.dim});
      continue;
    }
    const int f = segment.share.feature;
    const auto [out, stride] = matrix_of(f, outputs);
    gather_jobs_.push_back({.out = out,
                            .out_stride = stride,
                            .scales = features_[f].needs_replies() ? nullptr : mean_scales_of(f)});
  }
  return gather_jobs_;
}

void Requester::add_replies(const Outputs& outputs) {
  gather_jobs_.clear();
  for (int f = 0; f < std::ssize(features_); ++f) {
    const FeatureState& feature = features_[f];
    if (!feature.needs_replies()) continue;
    const int dim = context_.model.features()[f].dim;
    const auto [out, stride] = matrix_of(f, outputs);
    gather_jobs_.push_back({.rows = {vectors_.data(), DType::fp32, dim, reply_unit(dim)},
                            .bags = {.ids = replies_.data() + feature.first_reply,
                                     .offsets = reply_offsets_.data() + feature.first_bag,
                                     .count = feature.bags,
                                     .id_count = feature.replies},
                            .out = out,
                            .out_stride = stride,
                            .scales = mean_scales_of(f),
                            .add_to_out = feature.own_ids > 0});
  }
  for (const Segment& segment : kept_segments()) {
    const auto [out, stride] = matrix_of(segment.share.feature, outputs);
    gather_jobs_.push_back(
        {.rows = {vectors_.data(), DType::fp32, segment.dim, reply_unit(segment.dim)},
         .bags = segment.bags_in(ids_.data()),
         .out = out,
         .out_stride = stride,
         .scales = mean_scales_of(segment.share.feature)});
  }
  context_.backend.gather_reduce(gather_jobs_);
}

}  // namespace shardbag
