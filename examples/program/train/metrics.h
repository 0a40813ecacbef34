#pragma once

#include <optional>

#include "comm/group.h"

namespace shardbag::program {

double log_loss(float logit, float label);

struct Metrics {
  std::int64_t samples = 0;
  double log_loss = 0;
  std::optional<double> auc;  ///< Absent unless there are both labels.
};

/// One rank's predictions. It keeps four bytes for each.
class Scores {
 public:
  void add(std::span<const float> logits, std::span<const float> labels);

  /// Collective. Exact over all ranks' samples, with a tie counting as half.
  Metrics measure(Group& group);

 private:
  std::vector<float> positives_;
  std::vector<float> negatives_;
  double loss_ = 0;
};

}  // namespace shardbag::program
