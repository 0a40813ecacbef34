#pragma once

#include <random>
#include <string_view>

#include "shardbag/embeddings.h"
#include "shardbag/traffic_planner.h"

namespace shardbag::benchmark {

struct Workload {
  std::vector<TableSpec> tables;
  std::vector<int> longest_bags;  ///< For each table.
  bool fixed_lengths = true;      ///< Otherwise bags have from one id up to the longest.
  std::int64_t samples = 0;       ///< For each rank.

  /// One for each table, with sum pooling.
  [[nodiscard]] std::vector<FeatureSpec> features() const;
};

/// For ranks of 64 GiB, 8,192 samples each, and shuffled Zipf ids.
PlanRequest full_size_request(const Workload& workload, int ranks);

/// tbe, narrow, kaggle or mlperf. A `dim` of 0 is the workload's own.
Workload make_workload(std::string_view name, int dim, bool full_size = false);

struct HostBatch {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;

  [[nodiscard]] std::span<const std::int64_t> ids_of(std::int64_t feature,
                                                     std::int64_t samples) const {
    return {indices.data() + offsets[feature * samples],
            indices.data() + offsets[(feature + 1) * samples]};
  }
};

/// Draws the i-th most frequent row with weight `i^-exponent`, in constant memory. Rows are
/// shuffled, and differently for each `shuffle`. An exponent of 0 is uniform.
class ZipfRows {
 public:
  ZipfRows(std::int64_t rows, double exponent, std::uint64_t shuffle = 0);
  std::int64_t operator()(std::mt19937_64& random) const;

 private:
  [[nodiscard]] double area_to(double x) const;

  std::int64_t rows_;
  double exponent_;
  std::uint64_t shuffle_;
};

HostBatch draw_batch(const Workload& workload, double zipf, std::mt19937_64& random,
                     std::uint64_t shuffle = 0);

/// Each table's traffic in a few batches that `draw_batch` gives.
std::vector<Traffic> count_traffic(const Workload& workload, double zipf,
                                   std::uint64_t shuffle = 0);

}  // namespace shardbag::benchmark
