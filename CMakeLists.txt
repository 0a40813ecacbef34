cmake_minimum_required(VERSION 3.25)
project(shardbag VERSION 0.1.0 LANGUAGES CXX)

set(SHARDBAG_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if nvcc is found")
option(SHARDBAG_PROGRAM "Build the shardbag program" ${PROJECT_IS_TOP_LEVEL})
option(SHARDBAG_TESTS "Build the tests, the benchmarks and the host build of the CUDA code" ${PROJECT_IS_TOP_LEVEL})
option(SHARDBAG_WERROR "Treat warnings as errors" OFF)
option(SHARDBAG_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(kernels)
add_subdirectory(comm)
add_subdirectory(sharding)
add_subdirectory(runtime)

shardbag_add_library(shardbag shardbag_cuda_kernels shardbag_nccl)
add_library(shardbag::shardbag ALIAS shardbag)

if(SHARDBAG_PROGRAM OR SHARDBAG_TESTS)
  add_subdirectory(examples)
endif()
if(SHARDBAG_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
