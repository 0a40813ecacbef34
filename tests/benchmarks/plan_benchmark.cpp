// What the cost model expects of planned full-size models, and how long planning takes.
#include "examples/program/plan/report.h"
#include "tests/benchmarks/harness.h"

namespace shardbag::benchmark {
namespace {

void report_on(std::string_view name, const Workload& workload, int ranks) {
  const PlanRequest request = full_size_request(workload, ranks);
  Plan plan;
  const double milliseconds = milliseconds_of([&] { plan = plan_for_traffic(request); });
  const program::PlanReport report(request, plan);
  const program::Measure& reads = program::measures()[1];
  const program::Measure& sent = program::measures()[2];
  double all_reads = 0;
  for (const RankCost& cost : report.planned) all_reads += cost.row_reads;
  constexpr double kMebibyte = 1 << 20;
  fmt::print("{:12} {:6} {:10.0f} {:10.0f} {:10.1f} {:10.2f} {:8.1f}\n", name, ranks,
             report.dense_bytes / kMebibyte, sent.most(report.even) / kMebibyte,
             sent.most(report.planned) / kMebibyte, reads.most(report.planned) * ranks / all_reads,
             milliseconds / 1000);
}

Workload thousand_tables() {
  std::mt19937_64 random(1);
  Workload workload;
  for (int t = 0; t < 1000; ++t) {
    const auto rows =
        static_cast<int64_t>(std::pow(10, std::uniform_real_distribution(1.0, 9.0)(random)));
    workload.tables.push_back({std::to_string(t), rows, 16 << random() % 4});
    workload.longest_bags.push_back(random() % 2 == 0 ? 1 : static_cast<int>(1 + random() % 50));
  }
  return workload;
}

}  // namespace
}  // namespace shardbag::benchmark

int main() {
  using namespace shardbag::benchmark;
  fmt::print("{:12} {:>6} {:>10} {:>10} {:>10} {:>10} {:>8}\n", "", "ranks", "dense MiB",
             "even MiB", "plan MiB", "reads/mean", "seconds");
  for (const char* name : {"mlperf", "kaggle"}) {
    for (const int ranks : {8, 64, 256, 1024})
      report_on(name, make_workload(name, 128, true), ranks);
  }
  report_on("1,000 tables", thousand_tables(), 1024);
}
