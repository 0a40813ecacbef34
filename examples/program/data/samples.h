#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardbag::program {

/// What a model gets for each sample.
struct SampleShape {
  int numbers = 0;
  std::vector<std::string> categories;
  std::int64_t rows = 0;  ///< Every category's ids are below this.
};

/// The places in each global batch that one rank takes. Batches are cut from the samples in
/// order, so they are the same for every rank count; a short last one leaves later ranks less.
struct BatchSlice {
  std::int64_t global_size;
  std::int64_t begin;
  std::int64_t end;

  static BatchSlice of_rank(std::int64_t global_size, int rank, int ranks) {
    return {global_size, global_size * rank / ranks, global_size * (rank + 1) / ranks};
  }
};

/// One rank's part of a global batch.
struct Samples {
  std::int64_t global_count = 0;
  std::vector<float> labels;
  std::vector<float> numbers;                  ///< Sample by sample.
  std::vector<std::vector<std::int64_t>> ids;  ///< For each category, one id a sample.

  [[nodiscard]] std::int64_t count() const { return std::ssize(labels); }

  void clear(std::size_t categories) {
    global_count = 0;
    labels.clear();
    numbers.clear();
    ids.resize(categories);
    for (std::vector<std::int64_t>& column : ids) column.clear();
  }
};

class SampleSource {
 public:
  virtual ~SampleSource() = default;

  virtual void rewind() = 0;
  /// Reads the next global batch, whose `global_count` is 0 at the end.
  virtual void read(const BatchSlice& slice, Samples& samples) = 0;
  [[nodiscard]] virtual double fraction_read() const = 0;
};

}  // namespace shardbag::program
