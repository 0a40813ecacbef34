#include "runtime/pipeline.h"

#include "kernels/require.h"

namespace shardbag {
namespace {

// Each has buffers of its own, so a program that never uses them must not go on for ever.
constexpr size_t kMostPrefetched = 64;

}  // namespace

Pipeline::Pipeline(const Context& context, TableStore& tables)
    : context_(context), tables_(tables), census_(context.group) {
  idle_.reserve(kMostPrefetched + 2);
  prefetched_.reserve(kMostPrefetched);
  add_step();
}

void Pipeline::add_step() {
  auto step = std::make_unique<Step>(context_, tables_, census_);
  step->reserve(context_.options.capacity);
  steps_.push_back(std::move(step));
  idle_.push_back(steps_.back().get());
}

void Pipeline::come_to_rest(Call call) {
  finish_started();
  census_.begin(call);
  context_.transport.wait();
  census_.take(nullptr);
}

void Pipeline::restart(const std::optional<RouteChoices>& routes) {
  finish_exchanges();
  drop_pending();
  tables_.cache().drop_batches();
  idle_.insert(idle_.end(), prefetched_.begin(), prefetched_.end());
  prefetched_.clear();
  accumulator_.clear();
  training_routes_.restore(routes.value_or(RouteChooser(context_).choices()));
  updated_routes_ = trained_routes_ = training_routes_.choices();
}

/// The step stays among the idle ones, so that a call that fails loses none.
Step& Pipeline::idle_step(Call call) {
  if (idle_.empty()) {
    come_to_rest(call);
    const size_t before = steps_.size();
    try {
      grow_together(context_, tables_, [this] { add_step(); });
    } catch (const Error&) {
      idle_.clear();
      steps_.resize(before);
      throw;
    }
    ++context_.stats.buffer_growths;
  }
  return *idle_.back();
}

void Pipeline::drop_pending() {
  if (pending_ != nullptr) idle_.push_back(std::exchange(pending_, nullptr));
  tables_.cache().release();
}

void Pipeline::prefetch(const Batch& batch, Purpose purpose) {
  finish_started();
  const Call call =
      purpose == Purpose::training ? Call::prefetch_training : Call::prefetch_evaluation;
  if (prefetched_.size() == kMostPrefetched) {
    census_.check_together(call, [] {
      throw InputError(
          fmt::format("{} batches are prefetched already, which is the most", kMostPrefetched));
    });
  }
  Step& step = idle_step(call);
  step.send_ids(call, batch, purpose, routes(purpose), nullptr);
  step.prefetch_rows();
  prefetched_.push_back(&step);
  idle_.pop_back();
}

void Pipeline::look_up(const Batch& batch, Purpose purpose, const Outputs& outputs) {
  finish_started();
  const Call call = purpose == Purpose::training ? Call::forward : Call::lookup;
  if (purpose == Purpose::training) drop_pending();
  Step& step = idle_step(call);
  step.send_ids(call, batch, purpose, routes(purpose), &outputs);
  start(step, outputs);
  idle_.pop_back();
  finish_started();
}

void Pipeline::start_prefetched(const Outputs& outputs) {
  finish_started();
  census_.check_together(Call::forward_prefetched, [&] {
    require(!prefetched_.empty(), "no batch has been prefetched");
    prefetched_.front()->check(outputs);
  });
  Step& step = *prefetched_.front();
  prefetched_.erase(prefetched_.begin());
  if (step.trains()) drop_pending();
  start(step, outputs);
}

void Pipeline::start(Step& step, const Outputs& outputs) {
  step.start_lookup(outputs);
  started_ = &step;
  total_samples_ = step.total_samples();
}

void Pipeline::finish_started() {
  // The back end would otherwise wait by itself, without a deadline.
  if (context_.backend.is_congested()) context_.transport.wait();
  if (started_ == nullptr) return;
  Step* step = std::exchange(started_, nullptr);
  step->finish_lookup();
  if (step->trains()) {
    pending_ = step;
  } else {
    idle_.push_back(step);
  }
}

void Pipeline::finish_exchanges() {
  for (const std::unique_ptr<Step>& step : steps_) step->finish_exchange();
}

void Pipeline::check_backward(Call call, const Gradients& gradients, bool accumulates) {
  finish_started();
  const auto take_census = [&] {
    census_.check_together(call, [&] {
      require(!context_.options.read_only, "a read-only instance has no backward pass");
      require(pending_ != nullptr, "{} needs a forward before it", name_of_call(call));
      pending_->check(gradients);
      census_.add_learning_rate(context_.options.optimizer.learning_rate);
      if (!gradients.sample_weights.empty()) census_.ask_for_weight_gradients();
      if (accumulates && !accumulator_.has_room_for(pending_->owner())) census_.ask_to_grow();
    });
  };
  take_census();
  if (!census_.any_must_grow()) return;
  come_to_rest(call);
  grow_together(context_, tables_, [this] { accumulator_.make_room_for(pending_->owner()); });
  ++context_.stats.buffer_growths;
  take_census();
}

void Pipeline::keep_gradients(const Gradients& gradients) {
  accumulator_.add(pending_->owner(), pending_->send_gradients(gradients));
  trained_routes_ = pending_->routes_after();
  drop_pending();
}

template <class Apply>
void Pipeline::apply_update(Apply apply) {
  context_.stages.run(Stage::update, [&] {
    apply(UpdateRule(context_.options.optimizer, context_.stats.updates + 1));
  });
  ++context_.stats.updates;
  updated_routes_ = trained_routes_;
}

void Pipeline::backward(const Gradients& gradients) {
  check_backward(Call::backward, gradients, !accumulator_.is_empty());
  if (!accumulator_.is_empty()) {
    keep_gradients(gradients);
    return apply_update([this](const UpdateRule& rule) { accumulator_.update(rule); });
  }
  pending_->send_gradients(gradients);
  trained_routes_ = pending_->routes_after();
  apply_update([this](const UpdateRule& rule) { pending_->owner().update(rule); });
  drop_pending();
}

void Pipeline::accumulate(const Gradients& gradients) {
  check_backward(Call::accumulate, gradients, true);
  keep_gradients(gradients);
}

void Pipeline::update() {
  finish_started();
  census_.check_together(Call::update, [this] {
    census_.add_learning_rate(context_.options.optimizer.learning_rate);
  });
  drop_pending();
  if (!accumulator_.is_empty())
    apply_update([this](const UpdateRule& rule) { accumulator_.update(rule); });
}

}  // namespace shardbag
