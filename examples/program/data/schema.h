#pragma once

#include <optional>

#include "comm/group.h"
#include "examples/program/data/record_reader.h"

namespace shardbag::program {

enum class Role { label, number, category, ignored };

struct Column {
  std::string name;
  Role role = Role::ignored;
  /// A number is compressed, and then has `mean` taken off and is multiplied by `scale`.
  double mean = 0;
  double scale = 1;
};

/// How the training data is read. Its columns are in the order of the first file.
struct Schema {
  std::vector<Column> columns;
  std::string positive;  ///< Labels in their canonical spelling.
  std::string negative;  ///< Empty if none was seen, and then any other label is negative.

  [[nodiscard]] std::vector<std::string> names_with(Role role) const;
};

/// What users may say where inference would be wrong. All are optional.
struct SchemaHints {
  std::string label{};
  std::string positive{};
  std::vector<std::string> numbers{};
  std::vector<std::string> categories{};
  std::vector<std::string> ignored{};
};

/// Judges by a file's first records.
Schema infer_schema(const std::string& file, const SchemaHints& hints);

/// Gives every rank rank 0's schema.
void share_schema(Group& group, Schema& schema);

/// A column with an empty header is named by its position.
std::string column_name(std::string_view header, std::size_t position);

/// The names of Criteo's columns, if the reader's current record is one of its samples.
std::optional<std::vector<std::string>> criteo_names(RecordReader& reader);

}  // namespace shardbag::program
