#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "examples/program/data/dialect.h"

namespace shardbag::program {

/// The first records of a delimited file, cut by the delimiter that suits them best.
struct TableHead {
  struct Row {
    std::int64_t line;
    std::vector<std::string> fields;
  };

  char delimiter = ',';
  Answer quotes = Answer::unknown;
  std::vector<Row> rows;  ///< At least one.
  std::size_t width = 1;  ///< The most common number of fields.
};

/// How the training data was written.
struct UsualTable {
  std::optional<char> delimiter{};
  Answer quotes = Answer::unknown;  ///< For files with that delimiter.
  std::size_t least_width = 0;
};

TableHead read_head(const std::string& path, const Dialect& dialect, const UsualTable& usual);

}  // namespace shardbag::program
