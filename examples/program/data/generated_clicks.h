#pragma once

#include "examples/program/data/samples.h"

namespace shardbag::program {

/// A made-up click log. Each id has a hidden effect on clicks, a few ids are far more common
/// than the rest, and the numbers matter too. A sample depends only on its number.
class GeneratedClicks final : public SampleSource {
 public:
  static SampleShape shape(std::int64_t rows);

  GeneratedClicks(std::int64_t rows, std::int64_t first, std::int64_t count)
      : rows_(rows), first_(first), count_(count) {}

  void rewind() override { read_ = 0; }
  void read(const BatchSlice& slice, Samples& samples) override;
  [[nodiscard]] double fraction_read() const override {
    return static_cast<double>(read_) / static_cast<double>(count_);
  }

 private:
  void add_sample(std::int64_t number, Samples& samples) const;

  std::int64_t rows_;
  std::int64_t first_;
  std::int64_t count_;
  std::int64_t read_ = 0;
};

}  // namespace shardbag::program
