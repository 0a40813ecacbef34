#include "examples/program/train/progress.h"

#include <unistd.h>

#include <fmt/format.h>

namespace shardbag::program {
namespace {

constexpr double kTerminalInterval = 0.25;
constexpr double kLogInterval = 5;

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e9));
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(bool shown, int epochs)
    : shown_(shown), on_terminal_(isatty(STDERR_FILENO) != 0), epochs_(epochs) {}

double Progress::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

double Progress::samples_per_second() const {
  return static_cast<double>(samples_) / seconds();
}

void Progress::add(int64_t samples, double loss_sum, int epoch, double fraction_of_epoch) {
  samples_ += samples;
  epoch_samples_ += samples;
  epoch_loss_ += loss_sum;
  // The first line comes early, so that a long run soon says how long.
  const double interval = on_terminal_ || printed_at_ == 0 ? kTerminalInterval : kLogInterval;
  if (seconds() - printed_at_ >= interval) print(epoch, fraction_of_epoch, !on_terminal_);
}

void Progress::end_epoch(int epoch) {
  print(epoch, 1, true);
  epoch_samples_ = 0;
  epoch_loss_ = 0;
}

void Progress::print(int epoch, double fraction_of_epoch, bool stays) {
  printed_at_ = seconds();
  if (!shown_) return;
  const double done = std::max((epoch + fraction_of_epoch) / epochs_, 1e-9);
  fmt::print(stderr, "{}epoch {}/{} {:3.0f}%  {} samples  loss {:.4f}  {:.0f} samples/s  {} left{}",
             on_terminal_ ? "\r\x1B[K" : "", epoch + 1, epochs_, 100 * fraction_of_epoch,
             epoch_samples_, epoch_loss_ / static_cast<double>(epoch_samples_),
             samples_per_second(), format_duration(printed_at_ * (1 - done) / done),
             stays ? "\n" : "");
}

}  // namespace shardbag::program
