#include <gtest/gtest.h>

#include "tests/support/settings.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (!shardbag::test::read_settings(argc, argv)) return shardbag::test::kSkipped;
  return RUN_ALL_TESTS();
}
