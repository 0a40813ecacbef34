#pragma once

#include <cuda_runtime.h>

#include <string>

#include "shardbag/error.h"
#include "shardbag/types.h"

namespace shardbag::cuda {

// Files that nvcc compiles do without fmt, whose compile-time checks it cannot evaluate.
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the host program's next check would find it.
  throw Error(std::string("CUDA failed to ") + action + ": " + cudaGetErrorString(status));
}

inline cudaStream_t native(Stream stream) {
  return static_cast<cudaStream_t>(stream.handle);
}

/// Makes a GPU the calling thread's current one for a while.
class GpuScope {
 public:
  explicit GpuScope(int gpu) noexcept : gpu_(gpu), before_(gpu) {
    // A failure here shows again in the calls that follow.
    cudaGetDevice(&before_);
    cudaSetDevice(gpu);
  }
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope() {
    if (before_ != gpu_) cudaSetDevice(before_);
  }

 private:
  int gpu_;
  int before_;
};

}  // namespace shardbag::cuda
