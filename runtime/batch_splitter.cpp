#include "runtime/batch_splitter.h"

#include "kernels/input_checks.h"
#include "kernels/require.h"

namespace shardbag {

BatchSplitter::BatchSplitter(const Context& context)
    : context_(context),
      boundaries_(context.backend),
      report_(context.backend, 1, Memory::pinned),
      share_sizes_(context.backend, context.model.share_count(), Memory::pinned),
      feature_ids_(context.backend, std::ssize(context.model.features()), Memory::pinned) {
  std::vector<int64_t> boundaries;
  std::vector<size_t> first_boundary;
  for (const Model::Table& table : context.model.tables()) {
    first_boundary.push_back(boundaries.size());
    boundaries.insert(boundaries.end(), table.bucket_boundaries.begin(),
                      table.bucket_boundaries.end());
  }
  boundaries_ = Buffer<int64_t>::holding(context.backend, boundaries);

  for (const Model::Feature& feature : context.model.features()) {
    const std::vector<int>& owners = context.model.tables()[feature.table].owners;
    const auto own = std::find(owners.begin(), owners.end(), context.group.rank());
    features_.push_back(
        {.boundaries = boundaries_.data() + first_boundary[feature.table],
         .buckets = static_cast<int32_t>(owners.size()),
         .first_share = feature.first_share,
         .own_bucket = own == owners.end() ? kNoBucket : static_cast<int32_t>(own - owners.begin()),
         .unpooled = feature.pooling == Pooling::none});
  }
}

void BatchSplitter::accept(const Batch& batch) {
  require(batch.samples >= 0 && batch.samples <= kMaxIdsPerStep, "a batch cannot have {} samples",
          batch.samples);
  ids_ = make_id_batch(context_.backend, batch.indices, batch.offsets, batch.sample_weights,
                       batch.samples * std::ssize(features_), context_.options.on_bad_id);
  batch_ = batch;
  for (int64_t f = 0; f < std::ssize(features_); ++f) {
    features_[f].first_bag = f * batch.samples;
    features_[f].bags = batch.samples;
  }
}

void BatchSplitter::start_counting() {
  context_.backend.assign_buckets(ids_, features_, report_.data());
  context_.backend.count_shares(ids_, features_, share_sizes_.span(), feature_ids_.span());
}

void BatchSplitter::check_report() {
  const BatchReport report = *report_.data();
  check_offsets(context_.backend, batch_.offsets, ids_, report);
  if (ids_.on_bad_id != OnBadId::error || report.bad_ids == 0) return;
  const BadId bad =
      locate_id(context_.backend, batch_.indices, batch_.offsets, features_, report.first_bad_id);
  const Model::Feature& feature = context_.model.features()[bad.feature];
  const TableSpec& table = context_.model.tables()[feature.table].spec;
  throw InputError(
      fmt::format("feature '{}', sample {}: id {} is not one of the {} rows of table '{}'",
                  feature.name, bad.sample, bad.id, table.rows, table.name));
}

void BatchSplitter::lay_out(MessageLayout& outgoing) {
  check_report();
  outgoing.clear();
  for (int owner = 0; owner < context_.group.size(); ++owner) {
    const bool travels = owner != context_.group.rank();
    for (const Model::Share& share : context_.model.shares_of(owner)) {
      const ShareSize size = share_sizes_.data()[share.number];
      Segment segment{share, context_.model.features()[share.feature].dim, size,
                      travels || size.ids == 0 ? size.parts : bags_of(share.feature)};
      if (is_weighted()) segment.weight_type = ids_.weights.type;
      outgoing.add(segment, travels);
    }
    outgoing.end_peer();
  }
}

void BatchSplitter::pack(const PackTargets& targets) {
  context_.backend.pack_shares(ids_, features_, targets);
}

int64_t BatchSplitter::bags_of(int feature) const {
  return features_[feature].unpooled ? feature_ids_.data()[feature] : batch_.samples;
}

}  // namespace shardbag
