// Times forward and backward through the public interface, and reports each rank's memory.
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
};

void run(const Flags& flags, Group& group, const Options& options) {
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

  Embeddings embeddings(MPI_COMM_WORLD, workload.tables, workload.features(), options);
  const Buffer<float> vectors(*backend, workload.samples * embeddings.pooled_width());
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
  const std::string line = fmt::format(
      "{} on {} rank {}: forward {} ms, backward {} ms, {} of vectors sent a step, peak host "
      "memory {} MB, rows and state {} MB",
      flags.workload, name_of(options.device), group.rank(), summary(forward), summary(backward),
      format_bytes(stats.vector_bytes_sent / stats.updates), peak_resident_bytes() / 1000000,
      owned / 1000000);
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
  add("steps", po::value(&flags.steps), "timed steps");
  return run_benchmark(argc, argv, description,
                       [&](auto& group, const auto& options) { run(flags, group, options); });
}
