shardbag_add_objects(benchmark_workloads SOURCES workloads.cpp LINK MPI::MPI_CXX)

shardbag_add_objects(step_benchmark_main SOURCES step_benchmark.cpp LINK MPI::MPI_CXX Boost::program_options)
add_executable(step_benchmark)
target_link_libraries(step_benchmark PRIVATE step_benchmark_main benchmark_workloads shardbag_commands shardbag_cuda_math shardbag)

add_library(lookup_bridge MODULE lookup_bridge.cpp)
target_link_libraries(lookup_bridge PRIVATE benchmark_workloads shardbag)
