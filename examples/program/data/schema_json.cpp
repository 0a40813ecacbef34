#include <set>

#include <nlohmann/json.hpp>

#include "examples/program/data/schema.h"
#include "examples/program/data/sparse_parser.h"
#include "examples/program/data/text.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

using nlohmann::ordered_json;

// It also stands for how fields are hashed and transformed.
constexpr int kVersion = 1;

ordered_json column_to_json(const Column& column) {
  ordered_json json{{"name", column.name}, {"role", name_of(column.role)}};
  if (column.role == Role::numeric) json.update({{"mean", column.mean}, {"scale", column.scale}});
  if (column.has_table()) json.update({{"rows", column.rows}, {"ids", name_of(column.ids)}});
  return json;
}

Column column_from_json(const JsonInput& json) {
  Column column{json.at("name").text(), json.at("role").choice<Role>()};
  if (column.role == Role::numeric) {
    json.allow_only({"name", "role", "mean", "scale"});
    column.mean = json.at("mean").number();
    column.scale = json.at("scale").number();
    require(column.scale > 0, "{} must be above 0", json.at("scale").where());
  } else if (column.has_table()) {
    json.allow_only({"name", "role", "rows", "ids"});
    column.rows = json.at("rows").integer(1);
    column.ids = json.at("ids").choice<IdKind>();
  } else {
    json.allow_only({"name", "role"});
  }
  return column;
}

Labels labels_from_json(const JsonInput& json) {
  if (const std::optional<JsonInput> threshold = json.find("threshold")) {
    json.allow_only({"threshold"});
    return {.threshold = threshold->number()};
  }
  json.allow_only({"positive", "negative"});
  Labels labels{json.at("positive").text(), json.at("negative").text()};
  require(labels.positive != labels.negative, "{} must differ", json.where());
  return labels;
}

void check_columns(const Schema& schema, const std::string& where) {
  std::set<std::string> keys;
  int labels = 0;
  for (const Column& column : schema.columns) {
    const std::string key = name_key(column.name);
    require(!key.empty(), "{} has a column without a name", where);
    require(keys.insert(key).second, "{} has {} twice", where, shown(column.name));
    if (column.role == Role::label) ++labels;
  }
  require(labels == 1, "{} must have one label, not {}", where, labels);
  require(!schema.table_columns().empty(), "{} has no column with a table", where);
  require(schema.format == FileFormat::delimited || has_sparse_columns(schema),
          "{} are not those of a {} file", where, name_of(schema.format));
}

}  // namespace

std::string schema_to_json(const Schema& schema) {
  ordered_json json{{"version", kVersion},
                    {"format", name_of(schema.format)},
                    {"decimal", name_of(schema.decimal)}};
  if (schema.delimiter) json["delimiter"] = std::string(1, *schema.delimiter);
  if (schema.quotes != Answer::unknown) json["quotes"] = name_of(schema.quotes);
  const Labels& labels = schema.labels;
  json["labels"] = labels.threshold
                       ? ordered_json{{"threshold", *labels.threshold}}
                       : ordered_json{{"positive", labels.positive}, {"negative", labels.negative}};
  for (const Column& column : schema.columns) json["columns"].push_back(column_to_json(column));
  return json.dump();
}

Schema schema_from_json(const JsonInput& json) {
  const JsonInput version = json.at("version");
  require(version.integer(1) <= kVersion, "{} is {}, but this release reads up to {}",
          version.where(), version.integer(), kVersion);
  json.allow_only({"version", "format", "decimal", "delimiter", "quotes", "labels", "columns"});
  Schema schema;
  schema.format = json.at("format").choice<FileFormat>();
  schema.decimal = json.at("decimal").choice<DecimalMark>();
  if (const std::optional<JsonInput> delimiter = json.find("delimiter")) {
    require(is_delimiter(delimiter->text()), "{} cannot separate fields", delimiter->where());
    schema.delimiter = delimiter->text()[0];
  }
  schema.quotes = json.choice_or("quotes", Answer::unknown);
  schema.labels = labels_from_json(json.at("labels"));
  const JsonInput columns = json.at("columns");
  for (const JsonInput& column : columns.items())
    schema.columns.push_back(column_from_json(column));
  check_columns(schema, columns.where());
  return schema;
}

}  // namespace shardbag::program
