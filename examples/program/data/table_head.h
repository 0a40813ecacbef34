#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardbag::program {

/// The first records of a delimited file, cut by the delimiter that suits them best.
struct TableHead {
  struct Row {
    std::int64_t line;
    std::vector<std::string> fields;
  };

  char delimiter = ',';
  std::vector<Row> rows;  ///< At least one.
  std::size_t width = 1;  ///< The most common number of fields.
};

TableHead read_head(const std::string& path);

}  // namespace shardbag::program
