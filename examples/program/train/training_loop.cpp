#include "examples/program/train/training_loop.h"

#include <fmt/format.h>

#include "examples/program/train/batches.h"
#include "examples/program/train/progress.h"

namespace shardbag::program {
namespace {

/// The loss summed over the global batch.
double batch_loss(Group& group, std::span<const float> logits, const Samples& samples) {
  double loss = 0;
  for (size_t i = 0; i < logits.size(); ++i) loss += log_loss(logits[i], samples.labels[i]);
  group.sum({&loss, 1});
  return loss;
}

void require_finite(double loss, int64_t steps) {
  if (std::isfinite(loss)) return;
  throw Error(fmt::format("the loss is not finite after {} steps; try lower learning rates", steps),
              Error::Reach::every_rank);
}

}  // namespace

TrainingResult train_and_evaluate(Group& group, ClickModel& model, const BatchSlice& slice,
                                  int epochs, SampleSource& training, SampleSource* evaluation) {
  TrainingResult result;
  Scores scores;
  Progress progress(group.rank() == 0, epochs);
  for (Position at; at.epoch < epochs; at = {at.epoch + 1, 0}) {
    result.train_samples = 0;
    for_each_batch(group, model, training, slice, at, Purpose::training,
                   [&](const Samples& samples) {
                     const std::span<const float> logits = model.train(samples);
                     const double loss = batch_loss(group, logits, samples);
                     require_finite(loss, result.steps++);
                     if (evaluation == nullptr && at.epoch + 1 == epochs)
                       scores.add(logits, samples.labels);
                     result.train_samples += samples.global_count;
                     progress.add(samples.global_count, loss, at.epoch, samples.fraction_of_epoch);
                     ++at.batches;
                   });
    progress.end_epoch(at.epoch);
  }
  result.samples_per_second = progress.samples_per_second();

  if (evaluation != nullptr) {
    for_each_batch(
        group, model, *evaluation, slice, {}, Purpose::evaluation,
        [&](const Samples& samples) { scores.add(model.predict(samples), samples.labels); });
  }
  result.metrics = scores.measure(group);
  require_finite(result.metrics.log_loss, result.steps);
  return result;
}

}  // namespace shardbag::program
