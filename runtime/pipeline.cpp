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

/// The step stays among the idle ones, so that a call that fails loses none.
Step& Pipeline::idle_step(Call call) {
  if (idle_.empty()) {
    // A quiet point, at which all ranks may allocate.
    context_.transport.wait();
    census_.begin(call);
    census_.take(nullptr);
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
  step.start_lookup(outputs);
  started_ = &step;
  idle_.pop_back();
  finish_started();
}

void Pipeline::start_prefetched(const Outputs& outputs) {
  finish_started();
  census_.check_together(Call::forward_prefetched, [&] {
    require(!prefetched_.empty(), "no batch has been prefetched");
    prefetched_.front()->check(outputs);
  });
  started_ = prefetched_.front();
  prefetched_.erase(prefetched_.begin());
  if (started_->trains()) drop_pending();
  started_->start_lookup(outputs);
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

void Pipeline::backward(const Gradients& gradients, const UpdateRule& rule) {
  finish_started();
  census_.check_together(Call::backward, [&] {
    require(pending_ != nullptr, "backward needs a forward before it");
    pending_->check(gradients);
    if (!gradients.sample_weights.empty()) census_.ask_for_weight_gradients();
  });
  pending_->backward(gradients, rule);
  drop_pending();
}

}  // namespace shardbag
