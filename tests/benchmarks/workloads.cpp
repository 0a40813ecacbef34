#include "tests/benchmarks/workloads.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/random.h"
#include "kernels/require.h"

namespace shardbag::benchmark {
namespace {

// The table sizes of Criteo's Kaggle data, and the sizes and bag lengths of MLPerf's DLRM-DCNv2.
constexpr std::array<int64_t, 26> kKaggleRows{
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};
constexpr std::array<int64_t, 26> kMlperfRows{
    40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
    40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
    14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
constexpr std::array<int, 26> kMlperfBags{3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                          6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
constexpr int64_t kMlperfRowCap = 1000000;

/// A permutation of `[0, size)`: a mix on the next power of two, repeated until it lands within.
uint64_t permute(uint64_t value, uint64_t size, uint64_t key) {
  const auto bits = static_cast<int>(std::bit_width(size));
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  do {
    for (uint64_t round = 0; round < 3; ++round) {
      value = (value * 0x9E3779B97F4A7C15 + mix(key, round)) & mask;
      value ^= value >> (bits / 2 + 1);
    }
  } while (value >= size);
  return value;
}

}  // namespace

std::vector<FeatureSpec> Workload::features() const {
  std::vector<FeatureSpec> all;
  for (const TableSpec& table : tables) all.push_back({table.name, table.name});
  return all;
}

Workload make_workload(std::string_view name, int dim, bool full_size) {
  Workload workload;
  const auto add = [&](int64_t rows, int usual_dim, int longest_bag) {
    workload.tables.push_back(
        {std::to_string(workload.tables.size()), rows, dim > 0 ? dim : usual_dim});
    workload.longest_bags.push_back(longest_bag);
  };
  if (name == "tbe") {
    workload.samples = 512;
    for (int t = 0; t < 32; ++t) add(100000, 128, 20);
  } else if (name == "narrow") {
    workload.samples = 2048;
    workload.fixed_lengths = false;
    for (int t = 0; t < 8; ++t) add(2000000, 16, 40);
  } else if (name == "kaggle") {
    workload.samples = 4096;
    for (const int64_t rows : kKaggleRows) add(rows, 16, 1);
  } else {
    require(name == "mlperf", "the workloads are tbe, narrow, kaggle and mlperf, not '{}'", name);
    workload.samples = 2048;
    for (size_t t = 0; t < kMlperfRows.size(); ++t)
      add(full_size ? kMlperfRows[t] : std::min(kMlperfRows[t], kMlperfRowCap), 128,
          kMlperfBags[t]);
  }
  return workload;
}

PlanRequest full_size_request(const Workload& workload, int ranks) {
  PlanRequest request{.ranks = std::vector<RankResources>(ranks, {int64_t{64} << 30})};
  for (size_t t = 0; t < workload.tables.size(); ++t) {
    const TableSpec& table = workload.tables[t];
    request.tables.push_back(
        {table, zipf_traffic(table.rows, 8192, workload.longest_bags[t], 1.05, IdOrder::shuffled)});
  }
  return request;
}

ZipfRows::ZipfRows(int64_t rows, double exponent, uint64_t shuffle)
    : rows_(rows), exponent_(exponent), shuffle_(shuffle) {
  require(exponent >= 0 && exponent != 1, "a Zipf exponent must be 0 or more, and not 1");
}

double ZipfRows::area_to(double x) const {
  return std::pow(x, 1 - exponent_) / (1 - exponent_);
}

// Rejection-inversion: draw from the continuous curve, whose area around each rank is at least
// that rank's weight, and keep that much of it.
int64_t ZipfRows::operator()(std::mt19937_64& random) const {
  if (exponent_ == 0) return static_cast<int64_t>(random() % rows_);
  std::uniform_real_distribution areas(area_to(1.5) - 1, area_to(static_cast<double>(rows_) + 0.5));
  while (true) {
    const double area = areas(random);
    const double rank =
        std::clamp(std::round(std::pow(area * (1 - exponent_), 1 / (1 - exponent_))), 1.0,
                   static_cast<double>(rows_));
    if (area >= area_to(rank + 0.5) - std::pow(rank, -exponent_)) {
      return static_cast<int64_t>(permute(static_cast<uint64_t>(rank) - 1, rows_, shuffle_));
    }
  }
}

HostBatch draw_batch(const Workload& workload, double zipf, std::mt19937_64& random,
                     uint64_t shuffle) {
  HostBatch batch{{}, {0}};
  for (size_t t = 0; t < workload.tables.size(); ++t) {
    const ZipfRows rows(workload.tables[t].rows, zipf, mix(shuffle, t));
    const uint64_t longest = workload.longest_bags[t];
    for (int64_t sample = 0; sample < workload.samples; ++sample) {
      for (uint64_t n = workload.fixed_lengths ? longest : 1 + random() % longest; n > 0; --n)
        batch.indices.push_back(rows(random));
      batch.offsets.push_back(std::ssize(batch.indices));
    }
  }
  return batch;
}

std::vector<Traffic> count_traffic(const Workload& workload, double zipf, uint64_t shuffle) {
  constexpr int kBatches = 4;
  std::mt19937_64 random(99);
  std::vector<TrafficCounter> counters;
  for (const TableSpec& table : workload.tables) counters.emplace_back(table.rows);
  for (int i = 0; i < kBatches; ++i) {
    const HostBatch batch = draw_batch(workload, zipf, random, shuffle);
    for (int64_t t = 0; t < std::ssize(counters); ++t)
      counters[t].add_batch(workload.samples, batch.ids_of(t, workload.samples));
  }
  std::vector<Traffic> traffic(counters.size());
  std::transform(counters.begin(), counters.end(), traffic.begin(),
                 [](const TrafficCounter& counter) { return counter.traffic(); });
  return traffic;
}

}  // namespace shardbag::benchmark
