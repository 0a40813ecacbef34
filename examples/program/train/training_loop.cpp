#include "examples/program/train/training_loop.h"

#include <fmt/format.h>

#include "examples/program/train/progress.h"

namespace shardbag::program {
namespace {

/// Returns false at the end. A bad record on any rank stops all before they use it.
bool read_batch(Group& group, SampleSource& source, const BatchSlice& slice, Samples& samples) {
  const std::exception_ptr failure = attempt([&] { source.read(slice, samples); });
  const int64_t count = samples.global_count;
  std::array<int64_t, 3> sums{failure ? 1 : 0, count, count * count};
  group.sum(sums);
  if (sums[0] > 0) group.share_failure(failure);
  // Unless all counts are equal, this fails on every rank: their variance is not zero.
  if (sums[1] != count * group.size() || sums[2] != count * sums[1]) {
    throw InputError(
        "the ranks read different data: is a file changing, or not the same on every host?",
        Error::Reach::every_rank);
  }
  return count > 0;
}

/// Calls `body` with each global batch, while the model loads the next one's rows.
template <class Body>
void for_each_batch(Group& group, ClickModel& model, SampleSource& source, const BatchSlice& slice,
                    Purpose purpose, Body body) {
  Samples current;
  Samples next;
  const auto look_ahead = [&] {
    const bool has_more = read_batch(group, source, slice, next);
    if (has_more) model.prefetch(next, purpose);
    return has_more;
  };
  source.rewind();
  for (bool has_more = look_ahead(); has_more;) {
    std::swap(current, next);
    has_more = look_ahead();
    body(current);
  }
}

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
  for (int epoch = 0; epoch < epochs; ++epoch) {
    result.train_samples = 0;
    for_each_batch(group, model, training, slice, Purpose::training, [&](const Samples& samples) {
      const std::span<const float> logits = model.train(samples);
      const double loss = batch_loss(group, logits, samples);
      require_finite(loss, result.steps++);
      if (evaluation == nullptr && epoch + 1 == epochs) scores.add(logits, samples.labels);
      result.train_samples += samples.global_count;
      progress.add(samples.global_count, loss, epoch, training.fraction_read());
    });
    progress.end_epoch(epoch);
  }
  result.samples_per_second = progress.samples_per_second();

  if (evaluation != nullptr) {
    for_each_batch(
        group, model, *evaluation, slice, Purpose::evaluation,
        [&](const Samples& samples) { scores.add(model.predict(samples), samples.labels); });
  }
  result.metrics = scores.measure(group);
  require_finite(result.metrics.log_loss, result.steps);
  return result;
}

}  // namespace shardbag::program
