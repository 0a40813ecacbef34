#include "runtime/owner.h"

namespace shardbag {

Owner::Owner(const Context& context, TableStore& tables)
    : context_(context),
      tables_(tables),
      ids_(context.backend),
      vectors_(context.backend),
      weight_gradients_(context.backend) {
  const size_t jobs = context.model.shares_of(context.group.rank()).size() * context.group.size();
  gather_jobs_.reserve(jobs);
  gradient_jobs_.reserve(jobs);
}

void Owner::reserve(const Load& capacity) {
  capacity_ = {};  // Until all of it is there.
  ids_.reserve(capacity.id_bytes);
  vectors_.reserve(capacity.floats);
  weight_gradients_.reserve(capacity.ids);
  capacity_ = capacity;
}

template <class Body>
void Owner::for_each_share(Body body) const {
  const std::vector<Model::Share>& shares = context_.model.shares_of(context_.group.rank());
  const auto table_of = [&](size_t k) {
    return context_.model.features()[shares[k].feature].table;
  };
  for (size_t first = 0, end = 0; first < shares.size(); first = end) {
    while (end < shares.size() && table_of(end) == table_of(first)) ++end;
    for (int peer = 0; peer < context_.group.size(); ++peer) {
      for (size_t k = first; k < end; ++k) body(table_of(first), peer, k);
    }
  }
}

void Owner::look_up(std::span<const GatherJob> own) {
  gather_jobs_.clear();
  for_each_share([&](int table, int peer, size_t k) {
    const Segment& segment = layout_.segments_of(peer)[k];
    GatherJob job = peer == context_.group.rank()
                        ? own[k]
                        : GatherJob{.bags = segment.bags_in(ids_.data()),
                                    .out = vectors_.data() + segment.start.floats,
                                    .out_stride = segment.dim};
    job.rows = tables_.shards()[table].rows();
    if (job.bags.count > 0) gather_jobs_.push_back(job);
  });
  context_.backend.gather_reduce(gather_jobs_);
}

void Owner::update(std::span<const GradientJob> own, const Census& census, const UpdateRule& rule) {
  gradient_jobs_.clear();
  bool any_weight_gradients = false;
  for_each_share([&](int table, int peer, size_t k) {
    const Segment& segment = layout_.segments_of(peer)[k];
    const bool wanted = census.wants_weight_gradients(peer);
    GradientJob job =
        peer == context_.group.rank()
            ? own[k]
            : GradientJob{.bags = segment.bags_in(ids_.data()),
                          .gradients = vectors_.data() + segment.start.floats,
                          .stride = segment.dim,
                          .weight_gradients =
                              wanted ? weight_gradients_.data() + segment.start.ids : nullptr};
    job.shard = table;
    if (job.bags.count > 0) gradient_jobs_.push_back(job);
    any_weight_gradients |= wanted;
  });
  if (any_weight_gradients) context_.backend.weight_gradients(tables_.shards(), gradient_jobs_);
  context_.backend.update_rows(tables_.shards(), gradient_jobs_, rule);
}

}  // namespace shardbag
