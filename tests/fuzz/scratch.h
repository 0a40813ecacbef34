#pragma once

#include "tests/support/temp_folder.h"

namespace shardbag::test {

/// For readers that take a path.
inline TempFolder& scratch() {
  static TempFolder folder;
  return folder;
}

}  // namespace shardbag::test
