// Lets `lookup_vs_torch.py` call the public interface through ctypes, so that both sides run in one
// process on the same arrays. An exception ends the process with its message.
#include "tests/benchmarks/workloads.h"

namespace {

using namespace shardbag;

struct Bridge {
  benchmark::Workload workload = benchmark::make_workload("tbe", 0);
  Embeddings embeddings;
  std::mt19937_64 random{1};

  explicit Bridge(int threads)
      : embeddings(MPI_COMM_SELF, workload.tables, workload.features(), {.threads = threads}) {}
};

}  // namespace

extern "C" {

void start_mpi() {
  MPI_Init(nullptr, nullptr);
}

void end_mpi() {
  MPI_Finalize();
}

/// `shape` gets the tables, their rows, their width, the samples and the ids in a bag.
Bridge* open_bridge(int threads, int64_t* shape) {
  auto* bridge = new Bridge(threads);
  const benchmark::Workload& workload = bridge->workload;
  for (const int64_t value :
       {std::ssize(workload.tables), workload.tables[0].rows, int64_t{workload.tables[0].dim},
        workload.samples, int64_t{workload.longest_bags[0]}}) {
    *shape++ = value;
  }
  return bridge;
}

void close_bridge(Bridge* bridge) {
  delete bridge;
}

void read_tables(Bridge* bridge, float* values) {
  for (const TableSpec& table : bridge->workload.tables) {
    const size_t size = table.rows * table.dim;
    bridge->embeddings.read_rows(table.name, 0, {values, size});
    values += size;
  }
}

void draw_ids(Bridge* bridge, double zipf, int64_t* indices) {
  const benchmark::HostBatch batch = benchmark::draw_batch(bridge->workload, zipf, bridge->random);
  std::copy(batch.indices.begin(), batch.indices.end(), indices);
}

void look_up(Bridge* bridge, const int64_t* indices, const int64_t* offsets, float* out) {
  const int64_t samples = bridge->workload.samples;
  const int64_t bags = samples * std::ssize(bridge->workload.tables);
  bridge->embeddings.lookup(
      {samples, {indices, offsets[bags], DType::int64}, {offsets, bags + 1, DType::int64}},
      {{out, static_cast<size_t>(samples * bridge->embeddings.pooled_width())}});
}
}
