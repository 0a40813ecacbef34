#include "runtime/step.h"

#include "kernels/require.h"

namespace shardbag {

void grow_together(const Context& context, TableStore& tables, const std::function<void()>& grow) {
  const std::exception_ptr failure = attempt([&] { context.group.together(grow); });
  if (!failure) return;
  if (!context.group.usable()) std::rethrow_exception(failure);
  try {
    context.group.together([&] {
      context.backend.reserve(context.scratch);
      tables.cache().restore();
    });
  } catch (const Error& error) {
    context.group.fail(error.what(), error.on_every_rank());
  }
  std::rethrow_exception(failure);
}

Step::Step(const Context& context, TableStore& tables, Census& census)
    : context_(context),
      tables_(tables),
      census_(census),
      sizes_(context),
      requester_(context),
      owner_(context, tables),
      exchange_(context) {}

void Step::reserve(const Capacity& capacity) {
  // Each segment has an end offset, and pads its three arrays and its vectors.
  const Model& model = context_.model;
  const int64_t segments = std::ssize(model.features()) * (context_.group.size() + 1);
  const Load load{.ids = capacity.ids,
                  .bags = capacity.bags + segments,
                  .id_bytes = capacity.ids * (8 + 8 + 4) + capacity.bags * 4 + segments * 32,
                  .floats = capacity.bags * model.max_dim() + segments * kVectorAlignment,
                  .weights = capacity.ids};
  grow(load, load);
}

void Step::grow(const Load& sent, const Load& served) {
  const Model& model = context_.model;
  const int64_t served_shares =
      std::ssize(model.shares_of(context_.group.rank())) * context_.group.size();
  try {
    requester_.reserve(sent);
    owner_.reserve(served);
    const Workload& before = context_.scratch;
    const Workload scratch{
        .routed_ids = greater(before.routed_ids, lesser(sent.ids, kMaxIdsPerStep)),
        .updated_ids = std::max({before.updated_ids, served.ids, lesser(sent.ids, kMaxIdsPerStep)}),
        .updated_bags = std::max({before.updated_bags, served.bags, sent.bags}),
        .jobs = greater<int64_t>(served_shares, model.share_count()) + std::ssize(model.tables()),
        .max_dim = model.max_dim()};
    context_.backend.reserve(scratch);
    context_.scratch = scratch;
    exchange_.reserve(sent, served);
  } catch (...) {
    // The next step must come back here, and not find out on its own that memory is missing.
    requester_.reserve({});
    owner_.reserve({});
    throw;
  }
}

bool Step::exchange_sizes(Call call, const Batch& batch, const RouteChooser& routes,
                          const Outputs* outputs) {
  Group& group = context_.group;
  BatchSplitter& splitter = requester_.splitter();
  Load sent;
  bool counted = false;
  std::exception_ptr failure = census_.check([&] {
    splitter.accept(batch);
    sent.ids = splitter.id_count();
    counted = requester_.capacity().holds(sent);
    if (counted) splitter.start_counting(routes);
  });
  // The step's one wait for the device. It also makes the census a quiet point: when that ends,
  // no rank has a transfer under way, and all may allocate.
  context_.transport.wait();
  if (counted && !failure) {
    failure = census_.check([&] {
      sent = requester_.lay_out();
      if (outputs != nullptr) requester_.check(*outputs);
    });
  }

  const bool has_layout = counted && !failure;
  census_.begin(call);
  if (!requester_.capacity().holds(sent)) census_.ask_to_grow();
  census_.add_load(group.rank(), Load() - owner_.capacity());
  for (int owner = 0; has_layout && owner < group.size(); ++owner) {
    Load load = requester_.layout().load_of(owner);
    if (owner == group.rank()) load = {.ids = load.ids, .bags = load.bags};
    census_.add_load(owner, load);
  }
  sizes_.start(has_layout ? &requester_.layout() : nullptr);
  census_.take(failure);
  if (!census_.any_must_grow()) return true;

  Load served = census_.load_of(group.rank());
  served += owner_.capacity();
  grow_together(context_, tables_, [&] {
    require(greater(served.ids, served.bags) <= kMaxIdsPerStep,
            "rank {} would serve {} ids in {} bags, but the limit for a step is {}", group.rank(),
            served.ids, served.bags, kMaxIdsPerStep);
    served = owner_.capacity().grown_for(served);
    served.ids = lesser(served.ids, kMaxIdsPerStep);
    served.bags = lesser(served.bags, kMaxIdsPerStep);
    grow(requester_.capacity().grown_for(sent), served);
  });
  ++context_.stats.buffer_growths;
  return false;
}

void Step::send_ids(Call call, const Batch& batch, Purpose purpose, RouteChooser& routes,
                    const Outputs* outputs) {
  while (!exchange_sizes(call, batch, routes, outputs)) {
  }
  purpose_ = purpose;
  sizes_.lay_out(owner_.layout());
  requester_.pack_ids();
  requester_.splitter().report_to(routes);
  exchange_.start(requester_.ids(), owner_.ids());
  owner_.take_ids(requester_.ids());

  Stats& stats = context_.stats;
  const MessageLayout& sent = requester_.layout();
  stats.ids += requester_.splitter().id_count();
  stats.bad_ids += requester_.splitter().bad_ids();
  stats.id_bytes_sent +=
      sent.start_of(context_.group.size()).id_bytes - sent.load_of(context_.group.rank()).id_bytes;
}

void Step::prefetch_rows() {
  // The cache needs the ids now, and gains more from an early start than they would. Ranks
  // without cached rows finish too, or the owners would wait for their next MPI call.
  if (owner_.uses_cache()) exchange_.finish();
  owner_.prefetch_rows();
}

void Step::start_lookup(const Outputs& outputs) {
  outputs_ = outputs;
  exchange_.finish();
  owner_.look_up(requester_.own_lookups(outputs), trains());
  exchange_.start_vectors(owner_.vectors(), requester_.vectors());
  context_.stats.vector_bytes_sent +=
      owner_.layout().vector_floats() * size_of(context_.options.wire_type);
}

void Step::finish_lookup() {
  exchange_.finish();
  requester_.add_replies(outputs_);
}

void Step::backward(const Gradients& gradients, const UpdateRule& rule) {
  requester_.pack_gradients(gradients);
  exchange_.start_vectors(requester_.vectors(), owner_.vectors());
  exchange_.finish();
  owner_.update(requester_.own_gradients(gradients), census_, rule);
  if (census_.any_wants_weight_gradients()) {
    exchange_.start(
        owner_.weight_gradients(), requester_.weight_gradients(),
        [&](int peer) { return census_.wants_weight_gradients(peer); },
        [&](int /*peer*/) { return !gradients.sample_weights.empty(); });
    exchange_.finish();
    requester_.unpack_weight_gradients(gradients.sample_weights);
  }
  context_.stats.vector_bytes_sent +=
      requester_.layout().vector_floats() * size_of(context_.options.wire_type);
  ++context_.stats.updates;
}

}  // namespace shardbag
