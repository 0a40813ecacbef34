#include "examples/program/data/schema.h"

#include <nlohmann/json.hpp>

#include "examples/program/data/fields.h"

namespace shardbag::program {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Column, name, role, mean, scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Schema, columns, positive, negative)

std::vector<std::string> Schema::names_with(Role role) const {
  std::vector<std::string> names;
  for (const Column& column : columns) {
    if (column.role == role) names.push_back(column.name);
  }
  return names;
}

// CBOR, because a header need not be UTF-8.
void share_schema(Group& group, Schema& schema) {
  std::string bytes;
  nlohmann::json::to_cbor(schema, bytes);
  group.broadcast(bytes, 0);
  schema = nlohmann::json::from_cbor(bytes).get<Schema>();
}

std::string column_name(std::string_view header, size_t position) {
  return header.empty() ? "column " + std::to_string(position + 1) : std::string(header);
}

std::optional<std::vector<std::string>> criteo_names(RecordReader& reader) {
  constexpr int kCounts = 13;
  constexpr int kCategories = 26;
  const std::vector<std::string_view>& fields = reader.fields();
  const bool ends_in_tab = fields.size() == 2 + kCounts + kCategories && fields.back().empty();
  const int64_t labels = std::ssize(fields) - kCounts - kCategories - (ends_in_tab ? 1 : 0);
  if (reader.delimiter() != '\t' || (labels != 0 && labels != 1)) return std::nullopt;
  const auto is_count = [](std::string_view field) {
    return field.empty() || parse_number(field, '\t');
  };
  // A header has names all through, where a sample has at worst one bad value.
  if (std::count_if(fields.begin(), fields.begin() + kCounts, is_count) < kCounts - 1)
    return std::nullopt;

  std::vector<std::string> names(labels, "Label");
  for (int i = 1; i <= kCounts; ++i) names.push_back("I" + std::to_string(i));
  for (int i = 1; i <= kCategories; ++i) names.push_back("C" + std::to_string(i));
  if (ends_in_tab) names.push_back(column_name("", names.size()));
  return names;
}

}  // namespace shardbag::program
