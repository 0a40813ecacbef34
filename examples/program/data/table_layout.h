#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace shardbag::program {

/// Where a delimited file has what.
struct TableLayout {
  enum class Naming { header, criteo, positions };

  char delimiter = ',';
  Naming naming = Naming::positions;
  std::vector<std::string> names;  ///< In UTF-8, one for each field of a record.
  std::int64_t header_line = 0;
  bool has_title = false;  ///< Whether there is text above the header.

  [[nodiscard]] std::int64_t first_sample_line() const { return header_line + 1; }
};

/// What is known of a header before it is found.
struct HeaderClues {
  std::set<std::string> keys;  ///< Of names that it may have.
  std::size_t enough = 1;      ///< So many of them make a record the header.
  /// For a first record that shows nothing either way.
  bool is_expected = true;
};

/// Judges by the file's first records.
TableLayout find_layout(const std::string& path, const HeaderClues& clues);

/// The name of a column that has none.
std::string positional_name(std::size_t position);

}  // namespace shardbag::program
