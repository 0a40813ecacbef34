// What the benchmarks that run under mpirun share.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <iostream>

#include <boost/program_options.hpp>

#include "comm/transport.h"
#include "examples/program/device_flags.h"
#include "kernels/buffer.h"
#include "kernels/require.h"
#include "tests/benchmarks/workloads.h"

namespace shardbag::benchmark {

namespace po = boost::program_options;

class DeviceBatch {
 public:
  DeviceBatch(Backend& backend, int64_t samples, const HostBatch& host)
      : samples_(samples),
        indices_(Buffer<int64_t>::holding(backend, host.indices)),
        offsets_(Buffer<int64_t>::holding(backend, host.offsets)) {}

  [[nodiscard]] Batch view() const { return {samples_, indices_, offsets_}; }

 private:
  int64_t samples_;
  Buffer<int64_t> indices_;
  Buffer<int64_t> offsets_;
};

template <class Body>
double milliseconds_of(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

inline double quantile(std::vector<double> values, double fraction) {
  std::sort(values.begin(), values.end());
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size() - 1))];
}

/// The median, and the quartiles around it.
inline std::string summary(const std::vector<double>& values) {
  return fmt::format("{:.3f} ({:.3f} to {:.3f})", quantile(values, 0.5), quantile(values, 0.25),
                     quantile(values, 0.75));
}

inline int64_t resident_bytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

inline int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

/// Reads the flags, with the device's added, and runs `body` on every rank.
inline int run_benchmark(int argc, char** argv, po::options_description& flags,
                         const std::function<void(Group&, Options)>& body) {
  MPI_Init(&argc, &argv);
  try {
    program::DeviceFlags device;
    device.declare(flags);
    po::variables_map values;
    po::store(po::parse_command_line(argc, argv, flags), values);
    po::notify(values);
    Group group(MPI_COMM_WORLD, Seconds(Options().timeout_seconds));
    body(group, device.resolve(group));
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n\n" << flags;
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return 0;
}

}  // namespace shardbag::benchmark
