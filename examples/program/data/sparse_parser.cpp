#include "examples/program/data/sparse_parser.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "examples/program/data/field_splitter.h"
#include "examples/program/data/fields.h"
#include "examples/program/data/record_reader.h"
#include "examples/program/data/text.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kFeatures = "features";
constexpr std::string_view kFieldPrefix = "field";
constexpr int kRecordsForFormat = 100;

/// Empty at the end of the record, or at its comment.
std::string_view take_word(std::string_view& rest) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  const char* const begin = std::find_if_not(rest.begin(), rest.end(), is_space);
  const char* const end =
      std::find_if(begin, rest.end(), [&](char c) { return is_space(c) || c == '#'; });
  rest = {end, rest.end()};
  return {begin, end};
}

/// The digits before a word's next colon, or nothing if something else is there.
std::string_view take_index(std::string_view& word) {
  const size_t digits = std::find_if_not(word.begin(), word.end(), is_digit) - word.begin();
  if (!word.substr(digits).starts_with(':')) return {};
  std::string_view index = word.substr(0, digits);
  word.remove_prefix(digits + 1);
  while (index.size() > 1 && index.front() == '0') index.remove_prefix(1);
  return index;
}

std::optional<int64_t> field_number(std::string_view digits) {
  int64_t number = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return is_digits(digits) && result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> field_of(const Column& column, FileFormat format) {
  const std::string_view name = column.name;
  if (format == FileFormat::libsvm) return name == kFeatures ? field_number("0") : std::nullopt;
  return name.starts_with(kFieldPrefix) ? field_number(name.substr(kFieldPrefix.size()))
                                        : std::nullopt;
}

/// The first word, unless that is a feature already.
std::string_view take_label(std::string_view& record) {
  std::string_view rest = record;
  const std::string_view word = take_word(rest);
  if (word.find(':') != kNowhere) return {};
  record = rest;
  return word;
}

/// Nothing for a record that has only a label.
std::optional<FileFormat> format_of(std::string_view record) {
  if (take_label(record).find_first_of(",;|") != kNowhere) return FileFormat::delimited;
  std::optional<FileFormat> format;
  for (std::string_view word; !(word = take_word(record)).empty();) {
    if (word.starts_with("qid:")) continue;
    if (take_index(word).empty()) return FileFormat::delimited;
    format = take_index(word).empty() ? FileFormat::libsvm : FileFormat::libffm;
    if (word.find(',') != kNowhere || !is_number(word)) return FileFormat::delimited;
  }
  return format;
}

}  // namespace

SparseParser::SparseParser(const Schema& schema, Use use) : schema_(schema), use_(use) {
  for (const Column& column : schema.columns) {
    if (const auto field = field_of(column, schema.format)) fields_[*field] = {0, &column};
  }
  size_t table = 0;
  for (const size_t c : schema.table_columns())
    fields_[field_of(schema.columns[c], schema.format).value()].table = table++;
}

void SparseParser::add_feature(std::string_view word, SampleBuilder& samples) const {
  const bool has_fields = schema_.format == FileFormat::libffm;
  std::string_view rest = word;
  const std::optional<int64_t> field = has_fields ? field_number(take_index(rest)) : 0;
  const std::string_view index = take_index(rest);
  const auto weight = static_cast<float>(parse_number(rest, DecimalMark::point).value_or(NAN));
  // Here a comma never groups thousands.
  if (!field || index.empty() || !std::isfinite(weight) || rest.find(',') != kNowhere) {
    throw InputError(fmt::format("{} is not {}index:value, with a finite value", shown(word),
                                 has_fields ? "field:" : ""));
  }
  const auto found = fields_.find(*field);
  if (found == fields_.end()) {
    require(use_ != Use::training, "field {} is not among those of the first records", *field);
  } else if (const auto& [table, column] = found->second; column->has_table()) {
    samples.add_id(table, read_id(index, DecimalMark::point, *column), weight);
  }
}

void SparseParser::parse(std::string_view record, SampleBuilder& samples) {
  std::string_view rest = record;
  const std::string_view label = take_label(rest);
  const char* place = label.empty() ? record.data() : label.data();
  try {
    if (use_ != Use::prediction) {
      samples.add_label(read_label(label, DecimalMark::point, schema_.labels));
    } else if (label.find_first_of(",;") != kNowhere) {
      throw InputError(fmt::format("this is not a {} file", name_of(schema_.format)));
    }
    for (std::string_view word; !(word = take_word(rest)).empty();) {
      place = word.data();
      if (!word.starts_with("qid:")) add_feature(word, samples);
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("column {}: {}", place - record.data() + 1, error.what()));
  }
  samples.end_sample();
}

RecordParser::Label SparseParser::label_of(std::string_view record) {
  const std::string_view label = take_label(record);
  return {canonical_label(label, DecimalMark::point), "column 1"};
}

FileFormat detect_format(const std::string& path) {
  std::array<int, names_of(FileFormat()).size()> votes{};
  RecordReader reader(path, {});
  for (int r = 0; r < kRecordsForFormat && reader.next(); ++r) {
    if (const auto format = format_of(reader.text())) ++votes[static_cast<size_t>(*format)];
  }
  return static_cast<FileFormat>(std::max_element(votes.begin(), votes.end()) - votes.begin());
}

std::vector<Column> sparse_columns(const std::vector<std::string>& paths, FileFormat format,
                                   int64_t records) {
  std::vector<Column> columns{{"label", Role::label}};
  if (format == FileFormat::libsvm)
    return {columns[0], {std::string(kFeatures), Role::multi_valued}};
  std::set<int64_t> fields;
  for (const std::string& path : paths) {
    for (RecordReader reader(path, {}); records > 0 && reader.next(); --records) {
      std::string_view rest = reader.text();
      for (std::string_view word; !(word = take_word(rest)).empty();) {
        if (const auto field = field_number(take_index(word))) fields.insert(*field);
      }
      if (fields.size() > kMaxColumns)
        throw error_at(path, reader.line(), fmt::format("there are over {} fields", kMaxColumns));
    }
  }
  for (const int64_t field : fields)
    columns.push_back({fmt::format("{}{}", kFieldPrefix, field), Role::multi_valued});
  return columns;
}

bool has_sparse_columns(const Schema& schema) {
  std::set<int64_t> fields;
  return std::all_of(schema.columns.begin(), schema.columns.end(), [&](const Column& column) {
    const std::optional<int64_t> field = field_of(column, schema.format);
    if (column.role == Role::label) return !field;
    const bool is_bag = column.role == Role::multi_valued || column.role == Role::ignored;
    return is_bag && field && fields.insert(*field).second;
  });
}

}  // namespace shardbag::program
