#include <gtest/gtest.h>
#include <mpi.h>

#include "tests/support/settings.h"

int main(int argc, char** argv) {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  GTEST_FLAG_SET(brief, rank != 0);
  testing::InitGoogleTest(&argc, argv);
  const int status =
      shardbag::test::read_settings(argc, argv) ? RUN_ALL_TESTS() : shardbag::test::kSkipped;
  MPI_Finalize();
  return status;
}
