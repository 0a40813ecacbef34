#include "runtime/batch_splitter.h"

#include "kernels/input_checks.h"
#include "kernels/require.h"

namespace shardbag {

BatchSplitter::BatchSplitter(const Context& context)
    : context_(context),
      boundaries_(context.backend),
      key_starts_(context.backend),
      features_(context.model.features().size()),
      keyed_(features_.size()),
      report_(context.backend, 1, Memory::pinned),
      counts_(make_counts()),
      observed_(make_counts()),
      feature_ids_(context.backend, std::ssize(features_), Memory::pinned) {
  // Each table's boundaries follow those of its one bucket when it is kept.
  std::vector<int64_t> boundaries;
  std::vector<size_t> first_boundary;
  for (const Model::Table& table : context.model.tables()) {
    first_boundary.push_back(boundaries.size());
    boundaries.insert(boundaries.end(), {0, table.spec.rows});
    boundaries.insert(boundaries.end(), table.bucket_boundaries.begin(),
                      table.bucket_boundaries.end());
  }
  boundaries_ = Buffer<int64_t>::holding(context.backend, boundaries);

  for (const Model::Feature& feature : context.model.features()) {
    const std::vector<int>& owners = context.model.tables()[feature.table].owners;
    const auto own = std::find(owners.begin(), owners.end(), context.group.rank());
    const int64_t* whole = boundaries_.data() + first_boundary[feature.table];
    const bool unpooled = feature.pooling == Pooling::none;
    kept_features_.push_back({whole, 1, feature.first_share, 0, unpooled});
    split_features_.push_back(
        {whole + 2, static_cast<int32_t>(owners.size()), feature.first_share,
         own == owners.end() ? kNoBucket : static_cast<int32_t>(own - owners.begin()), unpooled});
  }
  index_keys();
}

BatchSplitter::Counts BatchSplitter::make_counts() const {
  const int shares = context_.model.share_count();
  return {Buffer<ShareSize>(context_.backend, shares, Memory::pinned),
          Buffer<int32_t>(context_.backend, shares, Memory::pinned)};
}

void BatchSplitter::index_keys() {
  const bool keeps_repeats = context_.options.reproducible;
  std::vector<int64_t> starts{0};
  for (const Model::Feature& feature : context_.model.features()) {
    const Model::Table& table = context_.model.tables()[feature.table];
    const int64_t first = starts.back();
    require(first < INT64_MAX / 2, "the features' tables have more than 2^62 rows in all");
    const bool shares_keys = !keeps_repeats && table.features[0] < std::ssize(first_keys_);
    first_keys_.push_back(shares_keys ? first_keys_[table.features[0]] : first);
    for (size_t k = 1; k < table.bucket_boundaries.size(); ++k)
      starts.push_back(first + table.bucket_boundaries[k]);
  }
  key_starts_ = Buffer<int64_t>::holding(context_.backend, starts);
  key_ranges_ = {key_starts_.data(), context_.model.share_count(), starts.back(), keeps_repeats};
}

void BatchSplitter::accept(const Batch& batch) {
  require(batch.samples >= 0 && batch.samples <= kMaxIdsPerStep, "a batch cannot have {} samples",
          batch.samples);
  ids_ = make_id_batch(context_.backend, batch.indices, batch.offsets, batch.sample_weights,
                       batch.samples * std::ssize(features_), context_.options.on_bad_id);
  batch_ = batch;
}

template <class IsKept, class IsKeyed>
void BatchSplitter::count(Counts& counts, IsKept is_kept, IsKeyed is_keyed) {
  any_keyed_ = false;
  for (int64_t f = 0; f < std::ssize(features_); ++f) {
    const int table = context_.model.features()[f].table;
    features_[f] = is_kept(table) ? kept_features_[f] : split_features_[f];
    features_[f].first_bag = f * batch_.samples;
    features_[f].bags = batch_.samples;
    keyed_[f] = {is_keyed(table) ? first_keys_[f] : KeyedFeature::kLeftOut,
                 context_.model.tables()[table].spec.rows, f * batch_.samples, batch_.samples};
    any_keyed_ |= is_keyed(table);
  }
  context_.backend.assign_buckets(ids_, features_, report_.data());
  context_.backend.count_shares(ids_, features_, counts.shares.span(), feature_ids_.span());
  if (any_keyed_)
    context_.backend.count_distinct(ids_, keyed_, key_ranges_, counts.distinct_ids.span());
}

void BatchSplitter::start_counting(const RouteChooser& routes) {
  if (routes.wants_to_observe()) {
    count(
        observed_, [](int /*table*/) { return false; },
        [&](int table) { return routes.is_free(table); });
  }
  const auto is_on_rows = [&](int table) { return routes.route_of(table) == Route::rows; };
  count(counts_, is_on_rows, is_on_rows);
}

void BatchSplitter::report_to(RouteChooser& routes) const {
  routes.note_batch(observed_.shares.span(), observed_.distinct_ids.span(),
                    is_weighted() ? size_of(ids_.weights.type) : 0);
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

Segment BatchSplitter::segment_for(const Model::Share& share, bool keeps_empty_bags) const {
  const ShareSize size = counts_.shares.data()[share.number];
  Segment segment{share, context_.model.features()[share.feature].dim, size,
                  keeps_empty_bags ? bags_of(share.feature) : size.parts};
  if (is_weighted()) segment.weight_type = ids_.weights.type;
  return segment;
}

void BatchSplitter::lay_out(MessageLayout& outgoing) {
  check_report();
  const Model& model = context_.model;
  outgoing.clear();
  for (int owner = 0; owner < context_.group.size(); ++owner) {
    const bool travels = owner != context_.group.rank();
    for (const Model::Share& share : model.shares_of(owner)) {
      if (is_kept(share.feature)) {
        const int32_t ids = counts_.distinct_ids.data()[share.number];
        outgoing.add(
            {share, model.features()[share.feature].dim, {ids, ids}, ids, std::nullopt, true},
            travels);
      } else {
        outgoing.add(segment_for(share, !travels && counts_.shares.data()[share.number].ids > 0),
                     travels);
      }
    }
    outgoing.end_peer();
  }
  for (const Model::Table& table : model.tables()) {
    for (const int f : table.features) {
      if (is_kept(f))
        outgoing.add(segment_for({model.features()[f].first_share, f, DType::int64}, true), false);
    }
  }
  outgoing.end_peer();
}

void BatchSplitter::pack(const PackTargets& targets, std::span<const DistinctTarget> distinct,
                         int64_t* replies) {
  if (any_keyed_) context_.backend.pack_distinct(distinct, replies);
  context_.backend.pack_shares(ids_, features_, targets);
}

int64_t BatchSplitter::bags_of(int feature) const {
  return features_[feature].unpooled ? feature_ids_.data()[feature] : batch_.samples;
}

}  // namespace shardbag
