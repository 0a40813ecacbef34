#include "examples/program/data/delimited_files.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "examples/program/data/fields.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

size_t find_name(const std::vector<std::string>& names, const std::string& wanted) {
  const std::string lower = lower_case(wanted);
  return std::find_if(names.begin(), names.end(),
                      [&](const std::string& name) { return lower_case(name) == lower; }) -
         names.begin();
}

}  // namespace

SampleShape DelimitedFiles::shape(const Schema& schema, int64_t rows) {
  return {static_cast<int>(schema.names_with(Role::number).size()),
          schema.names_with(Role::category), rows};
}

DelimitedFiles::DelimitedFiles(std::vector<std::string> files, Schema schema, int64_t rows)
    : files_(std::move(files)),
      bytes_before_{0},
      schema_(std::move(schema)),
      rows_(rows),
      categories_(schema_.names_with(Role::category).size()) {
  for (size_t file = 0; file < files_.size(); ++file) {
    open(file);
    Samples first;
    first.clear(categories_);
    convert(*reader_, first);
    bytes_before_.push_back(bytes_before_.back() +
                            static_cast<int64_t>(std::filesystem::file_size(files_[file])));
  }
  reader_.reset();
}

void DelimitedFiles::rewind() {
  reader_.reset();
  next_file_ = 0;
}

void DelimitedFiles::match_by_name(RecordReader& reader, const std::vector<std::string>& names) {
  for (size_t c = 0; c < schema_.columns.size(); ++c) {
    const Column& column = schema_.columns[c];
    positions_[c] = find_name(names, column.name);
    require(positions_[c] < names.size() || column.role == Role::ignored,
            "{}: there is no column '{}', which the training data has", reader.path(), column.name);
  }
}

void DelimitedFiles::match_by_position(RecordReader& reader) {
  require(field_count_ >= schema_.columns.size(),
          "{}: the first line has neither the training data's column names, nor as many as its {} "
          "columns",
          reader.where(), schema_.columns.size());
  std::iota(positions_.begin(), positions_.end(), 0);
}

void DelimitedFiles::open(size_t file) {
  reader_ = std::make_unique<RecordReader>(files_[file]);
  RecordReader& reader = *reader_;
  require(reader.next(), "{}: the file is empty", reader.path());
  const std::optional<std::vector<std::string>> implied = criteo_names(reader);
  const std::vector<std::string_view>& fields = reader.fields();
  std::vector<std::string> names =
      implied.value_or(std::vector<std::string>(fields.begin(), fields.end()));
  for (size_t c = 0; c < names.size(); ++c) names[c] = column_name(names[c], c);
  field_count_ = fields.size();
  positions_.resize(schema_.columns.size());

  const auto is_named = [&](const Column& column) {
    return find_name(names, column.name) < names.size();
  };
  const bool by_name = std::count_if(schema_.columns.begin(), schema_.columns.end(), is_named) * 2 >
                       std::ssize(schema_.columns);
  bool has_header = !implied;
  if (by_name) {
    match_by_name(reader, names);
  } else {
    match_by_position(reader);
    // A header with other names has no label and no number.
    for (size_t c = 0; c < schema_.columns.size(); ++c) {
      const bool is_label =
          schema_.columns[c].role == Role::label && label_of(fields[c], reader.delimiter());
      if (is_label || parse_number(fields[c], reader.delimiter())) has_header = false;
    }
  }
  require(!has_header || reader.next(), "{}: there are no samples below the header", reader.path());
}

bool DelimitedFiles::advance() {
  if (reader_ && reader_->next()) return true;
  if (next_file_ == files_.size()) return false;
  open(next_file_++);
  return true;
}

std::optional<float> DelimitedFiles::label_of(std::string_view field, char delimiter) const {
  const std::string label = canonical_label(field, delimiter);
  if (label == schema_.positive) return 1.0F;
  if (schema_.negative.empty() ? !is_missing(label) : label == schema_.negative) return 0.0F;
  return std::nullopt;
}

void DelimitedFiles::convert(RecordReader& reader, Samples& samples) const {
  const std::vector<std::string_view>& fields = reader.fields();
  // Not `require`, which would spell out the place for every record.
  const auto refuse = [&](const std::string& problem) {
    return InputError(fmt::format("{}: {}", reader.where(), problem));
  };
  if (fields.size() != field_count_) {
    throw refuse(fmt::format("there are {} fields, but the file has {} columns", fields.size(),
                             field_count_));
  }
  auto ids = samples.ids.begin();
  for (size_t c = 0; c < schema_.columns.size(); ++c) {
    const Column& column = schema_.columns[c];
    if (column.role == Role::ignored) continue;
    const std::string_view field = fields[positions_[c]];
    if (column.role == Role::category) {
      (ids++)->push_back(category_row(field, rows_));
    } else if (column.role == Role::number) {
      const std::optional<double> number =
          is_missing(field) ? 0 : parse_number(field, reader.delimiter());
      if (!number)
        throw refuse(
            fmt::format("column '{}' has '{:.60}', which is not a plain number; correct it, or use "
                        "--categorical",
                        column.name, field));
      samples.numbers.push_back(
          static_cast<float>((compress(*number) - column.mean) * column.scale));
    } else {
      const std::optional<float> label = label_of(field, reader.delimiter());
      if (!label)
        throw refuse(fmt::format("the label is '{:.60}', not '{}' or '{}'", field, schema_.positive,
                                 schema_.negative));
      samples.labels.push_back(*label);
    }
  }
}

void DelimitedFiles::read(const BatchSlice& slice, Samples& samples) {
  samples.clear(categories_);
  for (int64_t& place = samples.global_count; place < slice.global_size && advance(); ++place) {
    if (place >= slice.begin && place < slice.end) convert(*reader_, samples);
  }
}

double DelimitedFiles::fraction_read() const {
  if (!reader_) return 0;
  return static_cast<double>(bytes_before_[next_file_ - 1] + reader_->bytes_read()) /
         static_cast<double>(bytes_before_.back());
}

}  // namespace shardbag::program
