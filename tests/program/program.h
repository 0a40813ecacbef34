#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/temp_folder.h"
#include "tests/support/workbench.h"

namespace shardbag::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string out;
  std::string errors;
};

/// Runs the program under test as a user would.
class Program : public testing::Test {
 protected:
  /// Adds the flags for the device under test. With 0 ranks it runs without mpirun.
  Outcome run(int ranks, Words words);
  Outcome run_as_given(int ranks, const Words& words, const Words& environment = {});

  /// Runs a command that must succeed, and returns the JSON that it writes to `flag`'s file.
  nlohmann::json result_of(int ranks, Words words, const std::string& flag);

  /// Exit status 2, and just one message, which has these words in it.
  static testing::AssertionResult refused(const Outcome& outcome, const Words& words);

  TempFolder folder;
};

}  // namespace shardbag::test
