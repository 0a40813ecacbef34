// Times forward and backward through the public interface, and reports each rank's memory.
#include "shardbag/traffic_planner.h"
#include "sharding/specs.h"
#include "tests/benchmarks/harness.h"

namespace shardbag::benchmark {
namespace {

// Enough different batches that the caches hold none of them when it comes round again.
constexpr int kBatches = 8;

struct Flags {
  std::string workload = "tbe";
  std::string dtype = "fp32";
  int dim = 0;
  double zipf = 1.05;
  int steps = 40;
  bool planned = false;
};

PlanRequest request_for(const Workload& workload, double zipf, int ranks, const Options& options) {
  const std::vector<Traffic> traffic = count_traffic(workload, zipf);
  PlanRequest request{.ranks = std::vector<RankResources>(ranks, {int64_t{64} << 30}),
                      .wire_type = options.wire_type};
  for (size_t t = 0; t < traffic.size(); ++t) {
    request.tables.push_back(
        {.spec = workload.tables[t], .traffic = traffic[t], .route = options.route});
  }
  return request;
}

void run(const Flags& flags, Group& group, Options options) {
  require(flags.steps > 0, "--steps must be positive");
  Workload workload = make_workload(flags.workload, flags.dim);
  for (TableSpec& table : workload.tables) table.dtype = parse_name<DType>(flags.dtype, "--dtype");
  const auto backend = make_backend(group, options.device, options.gpu, options.threads);
  const Backend::Scope scope(*backend, {});
  std::mt19937_64 random(group.rank());
  std::vector<DeviceBatch> batches;
  batches.reserve(kBatches);
  for (int i = 0; i < kBatches; ++i)
    batches.emplace_back(*backend, workload.samples, draw_batch(workload, flags.zipf, random));

  const auto vectors = Buffer<float>::holding(
      *backend,
      std::vector<float>(workload.samples * workload.tables[0].dim * workload.tables.size()));
  const PlanRequest request = request_for(workload, flags.zipf, group.size(), options);
  if (flags.planned) options.plan = plan_for_traffic(request);
  const int64_t resident_before = resident_bytes();
  Embeddings embeddings(MPI_COMM_WORLD, workload.tables, workload.features(), options);
  std::vector<double> forward;
  std::vector<double> backward;
  for (int step = -kBatches; step < flags.steps; ++step) {
    if (step == 0) forward = backward = {};
    forward.push_back(milliseconds_of([&] {
      embeddings.forward(batches[(step + kBatches) % kBatches].view(), {vectors.span()});
      embeddings.wait();
    }));
    backward.push_back(milliseconds_of([&] {
      embeddings.backward({vectors.span()});
      embeddings.wait();
    }));
  }

  int64_t owned = 0;
  for (const TableSpec& table : workload.tables) {
    const auto [begin, end] = embeddings.owned_rows(table.name);
    owned += (end - begin) * bytes_per_row(table, options.optimizer.kind);
  }
  const Stats stats = embeddings.stats();
  std::string line = fmt::format(
      "{} on {} rank {}: forward {} ms, backward {} ms, {} of vectors sent a step, peak host "
      "memory {} MB, rows and state {} MB",
      flags.workload, name_of(options.device), group.rank(), summary(forward), summary(backward),
      format_bytes(stats.vector_bytes_sent / stats.updates), peak_resident_bytes() / 1000000,
      owned / 1000000);
  if (flags.planned) {
    const RankCost cost = predict_costs(request, options.plan)[group.rank()];
    line += fmt::format("\n  predicted over measured: vector bytes {:.3f}, host memory {:.3f}",
                        (cost.forward_bytes + cost.backward_bytes) *
                            static_cast<double>(stats.updates) /
                            static_cast<double>(stats.vector_bytes_sent),
                        static_cast<double>(cost.memory_bytes()) /
                            static_cast<double>(resident_bytes() - resident_before));
  }
  for (const std::string& each : group.gather(line, 0)) fmt::print("{}\n", each);
}

}  // namespace
}  // namespace shardbag::benchmark

int main(int argc, char** argv) {
  using namespace shardbag::benchmark;
  Flags flags;
  po::options_description description("Flags");
  auto add = description.add_options();
  add("workload", po::value(&flags.workload), "tbe, narrow, kaggle or mlperf");
  add("dim", po::value(&flags.dim), "the tables' width");
  add("dtype", po::value(&flags.dtype), "the tables' type");
  add("zipf", po::value(&flags.zipf), "the ids' exponent; 0 is uniform");
  add("planned", po::bool_switch(&flags.planned), "plan from the traffic, not an even split");
  add("steps", po::value(&flags.steps), "timed steps");
  return run_benchmark(argc, argv, description,
                       [&](auto& group, const auto& options) { run(flags, group, options); });
}
