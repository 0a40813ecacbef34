# find_package(shardbag) reads this. The public headers include mpi.h, and nothing else from outside.
include(CMakeFindDependencyMacro)

if(CMAKE_CXX_COMPILER_LOADED)
  set(_shardbag_language CXX)
else()
  set(_shardbag_language C)
endif()
find_dependency(MPI COMPONENTS ${_shardbag_language})

if(NOT TARGET shardbag::shardbag)
  include(${CMAKE_CURRENT_LIST_DIR}/shardbag-targets.cmake)
  target_link_libraries(shardbag::shardbag INTERFACE MPI::MPI_${_shardbag_language})
endif()
unset(_shardbag_language)
