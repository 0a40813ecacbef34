#include "examples/program/data/distinct_counter.h"
#include "examples/program/data/file_samples.h"
#include "examples/program/data/survey.h"
#include "kernels/random.h"

namespace shardbag::program {
namespace {

constexpr int64_t kBatch = 256;
// Brings every compressed double within the limit on standardized numbers, and changes no digit.
constexpr double kSurveyScale = 0x1p-7;

/// Welford's way, which is exact enough for timestamps too.
class Moments {
 public:
  void add(double value) {
    const double step = value - mean_;
    mean_ += step / ++count_;
    squares_ += step * (value - mean_);
  }

  void standardize(Column& column) const {
    const double variance = squares_ / count_;
    column.mean = mean_;
    column.scale = variance > 1e-12 ? 1 / std::sqrt(variance) : 1;
  }

 private:
  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

class IdCensus {
 public:
  void add(std::span<const int64_t> ids) {
    for (const int64_t id : ids) {
      distinct_.add(mix(0, id));
      highest_ = std::max(highest_, id);
    }
  }

  void mark_half() { distinct_at_half_ = distinct_.estimate(); }

  /// For data `multiple` times as long. Each doubling is taken to add as the last one did.
  [[nodiscard]] int64_t rows(IdKind ids, double multiple) const {
    if (ids == IdKind::row_numbers) return highest_ + 1;
    const double seen = distinct_.estimate();
    const double growth = std::clamp(seen / std::max(distinct_at_half_, 1.0), 1.0, 2.0);
    return hashed_rows(seen * std::pow(growth, std::log2(multiple)));
  }

 private:
  /// Few values can have so many rows that they seldom meet. Many get four rows each or more.
  static int64_t hashed_rows(double distinct) {
    const double wanted = std::max(std::min(4 * distinct * distinct, 0x1p14), 4 * distinct);
    return static_cast<int64_t>(
        std::bit_ceil(static_cast<uint64_t>(std::clamp(wanted, 0x1p8, 0x1p24))));
  }

  DistinctCounter distinct_;
  double distinct_at_half_ = 0;
  int64_t highest_ = 0;
};

}  // namespace

void measure_columns(const std::vector<std::string>& paths, Schema& schema, const Dialect& dialect,
                     const InferenceLimits& limits) {
  const std::vector<size_t> numbers = schema.number_columns();
  const std::vector<size_t> tables = schema.table_columns();
  Schema unbounded = schema;
  bool needs_sizes = false;
  int64_t to_parse = limits.surveyed;
  for (Column& column : unbounded.columns) {
    column.scale = kSurveyScale;
    if (!column.has_table() || column.rows > 0) continue;
    column.rows = INT64_MAX;
    needs_sizes = true;
    if (column.ids == IdKind::row_numbers) to_parse = limits.counted;
  }

  FileSamples source(paths, unbounded, {.dialect = dialect});
  source.start({kBatch, 0, kBatch}, {});
  std::vector<Moments> moments(numbers.size());
  std::vector<IdCensus> censuses(tables.size());
  int64_t parsed = 0;
  for (Samples samples; parsed < to_parse; parsed += samples.count) {
    source.read(samples);
    if (samples.count == 0) break;
    for (size_t i = 0; i < samples.numbers.size(); ++i)
      moments[i % moments.size()].add(samples.numbers[i] / kSurveyScale);
    const bool passes_half = parsed < to_parse / 2 && parsed + samples.count >= to_parse / 2;
    for (size_t t = 0; t < tables.size(); ++t) {
      censuses[t].add(samples.ids_of(t));
      if (passes_half) censuses[t].mark_half();
    }
  }

  const int64_t more = needs_sizes ? source.skip(limits.counted - parsed) : 0;
  const double multiple = static_cast<double>(parsed + more) / static_cast<double>(parsed);
  for (size_t n = 0; n < numbers.size(); ++n) moments[n].standardize(schema.columns[numbers[n]]);
  for (size_t t = 0; t < tables.size(); ++t) {
    Column& column = schema.columns[tables[t]];
    if (column.rows == 0) column.rows = censuses[t].rows(column.ids, multiple);
  }
}

}  // namespace shardbag::program
