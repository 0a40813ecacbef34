# Sets SHARDBAG_HAS_CUDA, and SHARDBAG_NCCL_INCLUDE_DIR if NCCL's header is there too.

set(SHARDBAG_HAS_CUDA OFF)
if(SHARDBAG_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    set(SHARDBAG_HAS_CUDA ON)
  elseif(NOT SHARDBAG_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "SHARDBAG_CUDA is on, but there is no CUDA toolkit 12 or newer")
  endif()
endif()

if(NOT SHARDBAG_HAS_CUDA)
  message(STATUS "Shardbag: building for the CPU alone (CUDA 12 or newer is off or not found)")
  return()
endif()

# One architecture keeps the build short: that of the first GPU here, or else the H100's.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capability ERROR_QUIET)
  if(capability MATCHES "^([0-9]+)\\.([0-9])")
    set(architecture ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  else()
    set(architecture 90)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture} CACHE STRING "GPU architectures to build for")
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
message(STATUS "Shardbag: building for the CPU and for CUDA sm_${CMAKE_CUDA_ARCHITECTURES}")

find_path(SHARDBAG_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{NCCL_HOME}/include)
if(NOT SHARDBAG_NCCL_INCLUDE_DIR)
  message(STATUS "Shardbag: nccl.h was not found, so GPUs will exchange through MPI")
endif()
