// Stands in for the part of the CUDA runtime and language that Shardbag uses.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "tests/cuda_host/stand_in.h"

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-sizeof-expression): the names are CUDA's.
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx;
extern dim3 blockIdx;

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNotReady = 600,
};
enum cudaMemcpyKind { cudaMemcpyDefault = 4 };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaHostRegisterPortable = 1;
inline constexpr unsigned cudaHostRegisterMapped = 2;

using cudaStream_t = stand_in::Stream*;
#define cudaStreamPerThread \
  (reinterpret_cast<cudaStream_t>(2))  // NOLINT(performance-no-int-to-ptr)
using cudaEvent_t = stand_in::Event*;

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  void* devicePointer;
};
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* gpu);
cudaError_t cudaSetDevice(int gpu);
cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int gpu);

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMalloc(void** data, std::size_t bytes);
cudaError_t cudaMallocHost(void** data, std::size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaHostRegister(void* data, std::size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* data);
cudaError_t cudaHostGetDevicePointer(void** on_device, void* data, unsigned flags);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

namespace stand_in {
cudaError_t launch(const cudaLaunchConfig_t& config, const Kernel& kernel);
}

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               Args&&... args) {
  static_assert((std::is_trivially_copyable_v<Params> && ...), "parameters are copied as bytes");
  static_assert((sizeof(Params) + ... + 0) <= 4096, "the parameters are too large");
  struct Call {
    void (*kernel)(Params...);
    std::tuple<Params...> arguments;
  };
  const auto run = [](const void* bound) {
    const auto* call = static_cast<const Call*>(bound);
    std::apply(call->kernel, call->arguments);
  };
  return stand_in::launch(
      *config,
      {run, std::make_shared<Call>(Call{kernel, {std::forward<Args>(args)...}}), sizeof(Call)});
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, Kernel* /*kernel*/) {
  return cudaSuccess;
}

template <class T>
T __ldg(const T* from) {
  return *from;
}

inline int __ffs(int value) {
  return __builtin_ffs(value);
}

/// Each of the selector's four low digits picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return picked;
}

// Threads only change places at shuffles, so these are atomic as they are.
template <class T>
T atomicAdd(T* target, T value) {
  static_assert(std::is_integral_v<T>, "floating-point atomics make results vary between runs");
  return std::exchange(*target, *target + value);
}

template <class T>
T atomicMin(T* target, T value) {
  return std::exchange(*target, value < *target ? value : *target);
}

inline float __shfl_sync(unsigned mask, float value, int source, int width) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  return stand_in::shuffle(mask, value, lane / width * width + source % width);
}

inline float __shfl_xor_sync(unsigned mask, float value, int flip, int width) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  return stand_in::shuffle(mask, value, (lane ^ flip) / width > lane / width ? lane : lane ^ flip);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-sizeof-expression)
