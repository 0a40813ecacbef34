#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

namespace stand_in {
namespace {

int gpus() {
  return static_cast<int>(setting("SHARDBAG_HOST_GPUS", 8));
}

}  // namespace

void fail(const std::string& reason) {
  end_checking_accesses();
  std::fprintf(stderr, "CUDA stand-in: %s\n", reason.c_str());
  std::abort();
}

std::int64_t setting(const char* name, std::int64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoll(text);
}

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

int& current_gpu() {
  thread_local int gpu = 0;
  return gpu;
}

}  // namespace stand_in

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorInvalidConfiguration) return "invalid launch configuration";
  return status == cudaErrorNoDevice ? "no device" : "invalid argument";
}

cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = stand_in::gpus();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = stand_in::current_gpu();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= stand_in::gpus()) return cudaErrorInvalidDevice;
  stand_in::current_gpu() = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  *properties = {{{static_cast<char>(gpu)}}};
  return cudaSuccess;
}
