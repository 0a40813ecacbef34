#include "runtime/owner.h"

namespace shardbag {

Owner::Owner(const Context& context, TableStore& tables)
    : context_(context),
      tables_(tables),
      ids_(context.backend),
      vectors_(context.backend),
      weight_gradients_(context.backend),
      slots_(context.backend) {
  const size_t jobs = context.model.shares_of(context.group.rank()).size() * context.group.size();
  served_.reserve(jobs);
  gather_jobs_.reserve(jobs);
  gradient_jobs_.reserve(jobs);
}

void Owner::reserve(const Load& capacity) {
  capacity_ = {};  // Until all of it is there.
  ids_.reserve(capacity.id_bytes);
  vectors_.reserve(capacity.floats);
  weight_gradients_.reserve(capacity.weights);
  tables_.cache().reserve(slots_, capacity.ids);
  capacity_ = capacity;
}

void Owner::take_ids(const Messages& own) {
  const int me = context_.group.rank();
  const std::vector<Model::Share>& shares = context_.model.shares_of(me);
  own_ids_.emplace(own);
  served_.clear();
  for (size_t k = 0; k < shares.size(); ++k) {
    for (int peer = 0; peer < context_.group.size(); ++peer) {
      const Messages messages = ids_from(peer);
      const Bags bags = messages.layout.segments_of(peer)[k].bags_in(messages.buffer);
      if (bags.count > 0)
        served_.push_back({context_.model.features()[shares[k].feature].table, peer, k, bags});
    }
  }
  tables_.cache().bind(slots_, served_);
}

void Owner::look_up(std::span<const GatherJob> own) {
  const std::span<const Shard> shards = tables_.shards();
  gather_jobs_.clear();
  for (const ServedShare& share : served_) {
    const Segment& segment = layout_.segments_of(share.peer)[share.index];
    GatherJob job =
        share.peer == context_.group.rank()
            ? own[share.index]
            : GatherJob{.out = vectors_.data() + segment.start.floats, .out_stride = segment.dim};
    job.rows = shards[share.table].rows();
    job.bags = share.bags;
    gather_jobs_.push_back(job);
  }
  context_.backend.gather_reduce(gather_jobs_);
}

std::span<const GradientJob> Owner::take_gradients(std::span<const GradientJob> own,
                                                   const Census& census) {
  gradient_jobs_.clear();
  bool any_weight_gradients = false;
  for (const ServedShare& share : served_) {
    const Segment& segment = layout_.segments_of(share.peer)[share.index];
    const bool wanted =
        share.bags.weights.data != nullptr && census.wants_weight_gradients(share.peer);
    GradientJob job =
        share.peer == context_.group.rank()
            ? own[share.index]
            : GradientJob{.gradients = vectors_.data() + segment.start.floats,
                          .stride = segment.dim,
                          .weight_gradients =
                              wanted ? weight_gradients_.data() + segment.start.weights : nullptr};
    job.shard = share.table;
    job.bags = share.bags;
    gradient_jobs_.push_back(job);
    any_weight_gradients |= wanted;
  }
  if (any_weight_gradients) context_.backend.weight_gradients(tables_.shards(), gradient_jobs_);
  return gradient_jobs_;
}

void Owner::update(const UpdateRule& rule) {
  context_.backend.update_rows(tables_.shards(), gradient_jobs_, rule);
  tables_.cache().write_back(slots_);
}

}  // namespace shardbag
