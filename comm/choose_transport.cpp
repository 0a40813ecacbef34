#include <omp.h>

#include <cstdlib>
#include <set>

#include "comm/transports.h"
#include "kernels/require.h"

namespace shardbag {
namespace {

/// NCCL refuses two ranks on one GPU, and one rank has nothing to send.
bool suits_nccl(Group& group, const Backend& backend) {
  if (group.size() == 1) return false;
  const std::vector<std::string> gpus =
      group.gather(fmt::format("{} {}", group.host(), backend.identity()), 0);
  const bool shared = std::set(gpus.begin(), gpus.end()).size() < gpus.size();
  int64_t objections = shared || attempt(check_nccl_loads) ? 1 : 0;
  group.sum({&objections, 1});
  return objections == 0;
}

}  // namespace

std::unique_ptr<Transport> make_transport(Group& group, Backend& backend, TransportKind kind) {
  if (kind == TransportKind::nccl) {
    group.together([&] {
      require(backend.device() == Device::cuda, "the nccl transport needs the cuda device");
      check_nccl_loads();
    });
    return make_nccl_transport(group, backend);
  }
  if (backend.device() == Device::cpu) return make_host_transport(group, backend);
  if (kind == TransportKind::automatic && suits_nccl(group, backend)) {
    return make_nccl_transport(group, backend);
  }
  return make_staged_transport(group, backend);
}

int threads_for(const Group& group, int threads) {
  if (threads != 0) return threads;
  return std::getenv("OMP_NUM_THREADS") != nullptr ? omp_get_max_threads() : group.cores();
}

std::unique_ptr<Backend> make_backend(Group& group, Device device, int gpu, int threads) {
  std::unique_ptr<Backend> backend;
  group.together([&] {
    backend =
        device == Device::cpu
            ? make_cpu_backend(threads_for(group, threads))
            : make_cuda_backend(gpu >= 0 ? gpu : group.rank_on_host() % greater(1, gpu_count()));
  });
  return backend;
}

}  // namespace shardbag
