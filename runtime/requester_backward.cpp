#include "runtime/requester.h"

namespace shardbag {
namespace {

Bags one_id_each(Ints ids, int64_t count) {
  return {.ids = ids, .offsets = Ints::counting(), .count = count, .id_count = count};
}

}  // namespace

Requester::Matrix<const float> Requester::gradients_of_sums(int feature,
                                                            const Gradients& gradients) const {
  const Model::Feature& spec = context_.model.features()[feature];
  if (spec.pooling != Pooling::mean) return matrix_of(feature, gradients);
  return {vectors_.data() + features_[feature].first_scaled, spec.dim};
}

float* Requester::weight_gradients_for(const Segment& segment, const Gradients& gradients) const {
  const bool wanted = segment.weight_type && !gradients.sample_weights.empty();
  return wanted ? weight_gradients_.data() + kFirstPlace + segment.start.weights : nullptr;
}

/// The replies stand in for a table. Once they are zero, a step of SGD with a learning rate of -1
/// leaves in each exactly the sum of its row's gradients.
void Requester::sum_row_gradients(const Gradients& gradients) {
  if (kept_segments().empty()) return;
  const int64_t floats = layout_.total().floats;
  gradient_jobs_.clear();
  for (const Segment& segment : kept_segments()) {
    const int table = context_.model.features()[segment.share.feature].table;
    const int unit = reply_unit(segment.dim);
    reply_shards_[table] = {
        .data = vectors_.data(), .dim = segment.dim, .row_count = floats / unit, .stride = unit};
    const auto [data, stride] = gradients_of_sums(segment.share.feature, gradients);
    gradient_jobs_.push_back({table, segment.bags_in(ids_.data()), data, stride,
                              weight_gradients_for(segment, gradients)});
  }
  if (!gradients.sample_weights.empty())
    context_.backend.weight_gradients(reply_shards_, gradient_jobs_);
  context_.backend.zero(vectors_.data(), floats * size_of(DType::fp32));
  context_.backend.update_rows(reply_shards_, gradient_jobs_,
                               {{.kind = OptimizerKind::sgd, .learning_rate = -1}, 1});
}

void Requester::pack_gradients(const Gradients& gradients) {
  gather_jobs_.clear();
  for (int f = 0; f < std::ssize(features_); ++f) {
    const Model::Feature& spec = context_.model.features()[f];
    if (spec.pooling != Pooling::mean) continue;
    const auto [data, stride] = matrix_of(f, gradients);
    gather_jobs_.push_back({.rows = {data, DType::fp32, spec.dim, stride},
                            .bags = one_id_each(Ints::counting(), features_[f].bags),
                            .out = vectors_.data() + features_[f].first_scaled,
                            .out_stride = spec.dim,
                            .scales = mean_scales_of(f)});
  }
  context_.backend.gather_reduce(gather_jobs_);
  sum_row_gradients(gradients);

  gather_jobs_.clear();
  for (int owner = 0; owner < context_.group.size(); ++owner) {
    if (owner == context_.group.rank()) continue;
    for (const Segment& segment : layout_.segments_of(owner)) {
      if (segment.is_distinct) continue;
      const auto [data, stride] = gradients_of_sums(segment.share.feature, gradients);
      gather_jobs_.push_back(
          {.rows = {data, DType::fp32, segment.dim, stride},
           .bags = one_id_each(part_bags_.data() + segment.start.bags, segment.bags),
           .out = vectors_.data() + segment.start.floats,
           .out_stride = segment.dim});
    }
  }
  context_.backend.gather_reduce(gather_jobs_);
}

std::span<const GradientJob> Requester::own_gradients(const Gradients& gradients) {
  gradient_jobs_.clear();
  for (const Segment& segment : layout_.segments_of(context_.group.rank())) {
    const auto [data, stride] =
        segment.is_distinct
            ? Matrix<const float>{vectors_.data() + segment.start.floats, segment.dim}
            : gradients_of_sums(segment.share.feature, gradients);
    gradient_jobs_.push_back({.gradients = data,
                              .stride = stride,
                              .weight_gradients = weight_gradients_for(segment, gradients)});
  }
  return gradient_jobs_;
}

void Requester::unpack_weight_gradients(std::span<float> out) {
  if (out.empty()) return;
  context_.backend.zero(weight_gradients_.data(), kFirstPlace * sizeof(float));
  const GatherJob job{.rows = {weight_gradients_.data(), DType::fp32, 1, 1},
                      .bags = one_id_each(places_.data(), std::ssize(out)),
                      .out = out.data(),
                      .out_stride = 1};
  context_.backend.gather_reduce({&job, 1});
}

}  // namespace shardbag
