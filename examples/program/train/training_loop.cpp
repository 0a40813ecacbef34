#include "examples/program/train/training_loop.h"

#include <fmt/format.h>

#include "examples/program/train/batches.h"
#include "examples/program/train/progress.h"

namespace shardbag::program {
namespace {

double sum_of_losses(std::span<const float> logits, const Samples& samples) {
  double loss = 0;
  for (size_t i = 0; i < logits.size(); ++i) loss += log_loss(logits[i], samples.labels[i]);
  return loss;
}

}  // namespace

void TrainingLoop::require_finite(double loss) const {
  if (std::isfinite(loss)) return;
  throw Error(fmt::format("the loss is not finite after {} steps; try lower learning rates",
                          model.embeddings().stats().updates),
              Error::Reach::every_rank);
}

// A step's loss is from before its update, which may be the one that ruins the model.
void TrainingLoop::save(const Samples& last) {
  if (!checkpointer.is_on()) return;
  double loss = sum_of_losses(model.predict_again(last), last);
  group.sum({&loss, 1});
  require_finite(loss);
  checkpointer.save(group, model, state);
}

bool TrainingLoop::step(const Samples& samples) {
  const auto begin = std::chrono::steady_clock::now();
  const std::span<const float> logits = model.train(samples);
  std::array sums{sum_of_losses(logits, samples), take_save_signal() ? 1.0 : 0.0};
  group.sum(sums);
  const auto [loss, signals] = sums;
  require_finite(loss);

  if (state.position.batches++ == 0) state.last_epoch = {};
  state.last_epoch.samples += samples.global_count;
  state.last_epoch.loss += loss;
  state.last_epoch.count(logits, samples.labels);
  if (trace != nullptr) trace->add({"step", begin, std::chrono::steady_clock::now()});

  if (signals > 0 && !checkpointer.is_on() && group.rank() == 0)
    print_line("SIGUSR1 saves nothing without --checkpoint");
  return signals > 0 || checkpointer.is_due(model.embeddings().stats().updates);
}

double TrainingLoop::train(SampleSource& source, int epochs) {
  group.set_activity("training");
  Progress progress(group.rank() == 0, epochs);
  while (state.position.epoch < epochs) {
    const int epoch = state.position.epoch;
    for_each_batch(group, model, source, slice, state.position, Purpose::training,
                   [&](const Samples& samples) {
                     const bool is_due = step(samples);
                     progress.add(samples, epoch, state.last_epoch);
                     if (samples.ends_epoch) state.position = {epoch + 1, 0};
                     if (is_due || state.position.epoch == epochs) save(samples);
                   });
    if (state.position.epoch == epoch)
      throw InputError("the training data has ended before its next batch",
                       Error::Reach::every_rank);
  }
  return progress.samples_per_second();
}

Metrics TrainingLoop::evaluate(SampleSource& source) {
  group.set_activity("evaluation");
  Scores scores;
  for_each_batch(group, model, source, slice, {}, Purpose::evaluation, [&](const Samples& samples) {
    scores.add(model.predict(samples), samples.labels);
  });
  const Metrics metrics = scores.measure(group);
  require_finite(metrics.log_loss);
  return metrics;
}

}  // namespace shardbag::program
