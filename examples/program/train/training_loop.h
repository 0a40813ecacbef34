#pragma once

#include "examples/program/train/click_model.h"
#include "examples/program/train/metrics.h"

namespace shardbag::program {

struct TrainingResult {
  int64_t train_samples = 0;  ///< In one epoch.
  int64_t steps = 0;
  double samples_per_second = 0;
  /// Without evaluation data: of the last epoch's samples, each before it was trained on.
  Metrics metrics;
};

/// Collective. `evaluation` may be null.
TrainingResult train_and_evaluate(Group& group, ClickModel& model, const BatchSlice& slice,
                                  int epochs, SampleSource& training, SampleSource* evaluation);

}  // namespace shardbag::program
