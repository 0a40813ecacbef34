#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace shardbag {

/// The 16-norm of the ranks' times, with quick answers for a few of them raised.
///
/// Work that is not placed yet counts as water that fills the idlest ranks. So a whole table on one
/// rank costs nothing extra while it stays under the level that the others will reach anyway.
class TimeNorm {
 public:
  /// `unit` keeps the powers within range.
  TimeNorm(const std::vector<double>& times, double water, double unit)
      : times_(times), unit_(unit) {
    std::vector<double> sorted = times;
    std::sort(sorted.begin(), sorted.end());
    for (const double time : sorted) {
      if (submerged_ > 0 ? time >= level_ : water <= unit * 1e-9) {
        dry_sum_ += term(time);
      } else {
        water += time;
        level_ = water / ++submerged_;
      }
    }
  }

  template <class Piece>
  [[nodiscard]] double with(const std::vector<Piece>& pieces, double Piece::*added) const {
    double displaced = 0;
    double sum = dry_sum_;
    int submerged = submerged_;
    for (const Piece& piece : pieces) {
      const double before = times_[piece.rank];
      const double after = before + piece.*added;
      if (before >= level_) {
        sum += term(after) - term(before);
      } else if (after <= level_) {
        displaced += piece.*added;
      } else {
        displaced += level_ - before;
        sum += term(after);
        --submerged;
      }
    }
    // If no rank is left under water, it spreads over all.
    const auto ranks = static_cast<double>(times_.size());
    const double spilled = submerged == 0 ? displaced / ranks * std::pow(ranks, 1.0 / 16) : 0;
    if (submerged > 0) sum += submerged * term(level_ + displaced / submerged);
    return spilled + unit_ * std::sqrt(std::sqrt(std::sqrt(std::sqrt(std::max(sum, 0.0)))));
  }

 private:
  [[nodiscard]] double term(double time) const {
    double power = time / unit_;
    for (int i = 0; i < 4; ++i) power *= power;
    return power;
  }

  const std::vector<double>& times_;
  double unit_;
  double level_ = 0;
  int submerged_ = 0;
  double dry_sum_ = 0;
};

}  // namespace shardbag
