// Linked in place of `cuda/` when there is no CUDA toolkit.
#include "kernels/backend.h"
#include "shardbag/error.h"

namespace shardbag {

int gpu_count() {
  return 0;
}

std::unique_ptr<Backend> make_cuda_backend(int /*gpu*/) {
  throw InputError("cannot use the cuda device: this build of Shardbag has no CUDA support");
}

}  // namespace shardbag
