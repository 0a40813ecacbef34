#pragma once

#include <chrono>
#include <cstdint>

namespace shardbag::program {

/// Shows on standard error how far training is: one line that changes on a terminal, and a line
/// now and then in a log.
class Progress {
 public:
  Progress(bool shown, int epochs);

  void add(std::int64_t samples, double loss_sum, int epoch, double fraction_of_epoch);
  void end_epoch(int epoch);

  [[nodiscard]] double samples_per_second() const;

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] double seconds() const;
  void print(int epoch, double fraction_of_epoch, bool stays);

  bool shown_;
  bool on_terminal_;
  int epochs_;
  Clock::time_point start_ = Clock::now();
  double printed_at_ = 0;
  std::int64_t samples_ = 0;
  std::int64_t epoch_samples_ = 0;
  double epoch_loss_ = 0;
};

}  // namespace shardbag::program
