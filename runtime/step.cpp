#include "runtime/step.h"

#include "kernels/require.h"

namespace shardbag {

Step::Step(const Context& context, TableStore& tables, Census& census)
    : context_(context),
      census_(census),
      sizes_(context),
      requester_(context),
      owner_(context, tables),
      sends_(context.group.size()),
      receives_(context.group.size()) {}

void Step::reserve(const Capacity& capacity) {
  // Each segment has an end offset, and pads its three arrays and its vectors.
  const Model& model = context_.model;
  const int64_t segments = std::ssize(model.features()) * context_.group.size();
  const Load load{.ids = capacity.ids,
                  .bags = capacity.bags + segments,
                  .id_bytes = capacity.ids * (8 + 4) + capacity.bags * 4 + segments * 32,
                  .floats = capacity.bags * model.max_dim() + segments * kVectorAlignment};
  grow(load, load);
}

void Step::grow(const Load& sent, const Load& served) {
  const Model& model = context_.model;
  const int64_t served_shares =
      std::ssize(model.shares_of(context_.group.rank())) * context_.group.size();
  try {
    requester_.reserve(sent);
    owner_.reserve(served);
    context_.backend.reserve(
        {.routed_ids = lesser(sent.ids, kMaxIdsPerStep),
         .updated_ids = served.ids,
         .updated_bags = served.bags,
         .jobs = greater<int64_t>(served_shares, model.share_count()) + std::ssize(model.tables()),
         .max_dim = model.max_dim()});
    for (const Load& load : {sent, served}) {
      context_.transport.reserve(
          greater(load.id_bytes, greater(load.floats, load.ids) * size_of(DType::fp32)));
    }
  } catch (...) {
    // The next step must come back here, and not find out on its own that memory is missing.
    requester_.reserve({});
    owner_.reserve({});
    throw;
  }
}

bool Step::exchange_sizes(Call call, const Batch& batch, const Outputs* outputs) {
  Group& group = context_.group;
  BatchSplitter& splitter = requester_.splitter();
  Load sent;
  bool counted = false;
  std::exception_ptr failure = census_.check([&] {
    splitter.accept(batch);
    sent.ids = splitter.id_count();
    counted = requester_.capacity().holds(sent);
    if (counted) splitter.start_counting();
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
    if (owner == group.rank()) load.id_bytes = 0;
    census_.add_load(owner, load);
  }
  sizes_.start(has_layout ? &requester_.layout() : nullptr);
  census_.take(failure);
  if (!census_.any_must_grow()) return true;

  Load served = census_.load_of(group.rank());
  served += owner_.capacity();
  group.together([&] {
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

template <class ToPeer, class FromPeer>
void Step::exchange(const Messages& out, const Messages& in, ToPeer to, FromPeer from) {
  bool any = false;
  for (int peer = 0; peer < context_.group.size(); ++peer) {
    const bool is_remote = peer != context_.group.rank();
    sends_[peer] = is_remote && to(peer) ? out.of(peer) : std::span<std::byte>();
    receives_[peer] = is_remote && from(peer) ? in.of(peer) : std::span<std::byte>();
    any |= !sends_[peer].empty() || !receives_[peer].empty();
  }
  if (any) context_.transport.all_to_all(sends_, receives_);
}

void Step::exchange(const Messages& out, const Messages& in) {
  const auto everyone = [](int /*peer*/) { return true; };
  exchange(out, in, everyone, everyone);
}

void Step::send_ids(Call call, const Batch& batch, const Outputs* outputs) {
  while (!exchange_sizes(call, batch, outputs)) {
  }
  sizes_.lay_out(owner_.layout());
  requester_.pack_ids();
  exchange(requester_.ids(), owner_.ids());
  owner_.take_ids(requester_.ids());

  Stats& stats = context_.stats;
  const MessageLayout& sent = requester_.layout();
  stats.ids += requester_.splitter().id_count();
  stats.bad_ids += requester_.splitter().bad_ids();
  stats.id_bytes_sent += sent.total().id_bytes - sent.load_of(context_.group.rank()).id_bytes;
}

void Step::look_up(const Outputs& outputs, bool trains) {
  owner_.look_up(requester_.own_lookups(outputs), trains);
  exchange(owner_.vectors(), requester_.vectors());
  requester_.add_replies(outputs);
  context_.stats.vector_bytes_sent += owner_.layout().vector_bytes();
}

void Step::backward(const Gradients& gradients, const UpdateRule& rule) {
  requester_.pack_gradients(gradients);
  exchange(requester_.vectors(), owner_.vectors());
  owner_.update(requester_.own_gradients(gradients), census_, rule);
  exchange(
      owner_.weight_gradients(), requester_.weight_gradients(),
      [&](int peer) { return census_.wants_weight_gradients(peer); },
      [&](int /*peer*/) { return !gradients.sample_weights.empty(); });
  requester_.unpack_weight_gradients(gradients.sample_weights);

  context_.stats.vector_bytes_sent += requester_.layout().vector_bytes();
  ++context_.stats.updates;
}

}  // namespace shardbag
