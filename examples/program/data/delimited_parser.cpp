#include "examples/program/data/delimited_parser.h"

#include <map>

#include "examples/program/data/fields.h"
#include "examples/program/data/record_reader.h"
#include "examples/program/data/text.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

constexpr int kFirstRecords = 1000;

using Positions = std::multimap<std::string, size_t>;

bool is_read(const Column& column, Use use) {
  return column.role != Role::ignored && (column.role != Role::label || use != Use::prediction);
}

/// For a file whose columns go by position.
bool lacks_label(const Schema& schema, size_t width, Use use) {
  return use == Use::prediction && width + 1 == schema.columns.size();
}

/// Ids may be words in one record and numbers in all others.
bool takes_no_words(const Column& column) {
  return column.role == Role::numeric || column.role == Role::label ||
         column.ids == IdKind::row_numbers;
}

HeaderClues clues_from(const Schema& schema, Use use) {
  HeaderClues clues{.keys = {}, .is_expected = false};
  for (const Column& column : schema.columns) {
    if (is_read(column, use)) clues.keys.insert(name_key(column.name));
  }
  clues.enough = clues.keys.size() / 2 + 1;
  clues.is_telling = [&schema, use](size_t position, size_t width) {
    const bool is_moved = lacks_label(schema, width, use) && position >= schema.label_column();
    const size_t c = position + (is_moved ? 1 : 0);
    return c < schema.columns.size() && takes_no_words(schema.columns[c]);
  };
  return clues;
}

UsualTable usual_table(const Schema& schema, Use use) {
  return {schema.delimiter, schema.quotes,
          schema.columns.size() - (use == Use::prediction ? 1 : 0)};
}

Positions positions_of_names(const TableLayout& layout) {
  Positions positions;
  if (layout.naming == TableLayout::Naming::positions) return positions;
  for (size_t c = 0; c < layout.names.size(); ++c) positions.emplace(name_key(layout.names[c]), c);
  return positions;
}

size_t match_by_name(const Column& column, const Positions& positions) {
  const std::string key = name_key(column.name);
  require(positions.contains(key), "there is no column {}, which the training data has",
          shown(column.name));
  require(positions.count(key) == 1, "two columns are named {}", shown(column.name));
  return positions.find(key)->second;
}

size_t match_by_position(const Schema& schema, size_t column, const TableLayout& layout,
                         const Positions& positions, Use use) {
  const size_t width = layout.names.size();
  const bool is_unlabelled = lacks_label(schema, width, use);
  require(is_unlabelled || width >= schema.columns.size(),
          "there are neither the training data's column names, nor as many as its {} columns",
          schema.columns.size());
  const size_t position = is_unlabelled && column > schema.label_column() ? column - 1 : column;
  const std::string& name = schema.columns[column].name;
  const auto named = positions.find(name_key(name));
  require(named == positions.end() || named->second == position,
          "most names differ from the training data's, and {} is not in its place", shown(name));
  return position;
}

}  // namespace

DelimitedParser::DelimitedParser(const std::string& path, const Schema& schema, Use use,
                                 const Dialect& dialect)
    : schema_(schema),
      layout_(find_layout(path, dialect, clues_from(schema, use), usual_table(schema, use))),
      splitter_(layout_.framing.delimiter, layout_.framing.quotes) {
  // Without labels it may be a sample, and passing over one moves all later lines of output.
  layout_.framing.keeps_empty_fields = use == Use::prediction;
  const HeaderClues clues = clues_from(schema, use);
  const Positions positions = positions_of_names(layout_);
  size_t named = 0;
  for (const std::string& key : clues.keys) named += positions.contains(key) ? 1 : 0;
  by_name_ = named >= clues.enough;

  const auto find = [&](size_t c) {
    const Column& column = schema.columns[c];
    return Source{by_name_ ? match_by_name(column, positions)
                           : match_by_position(schema, c, layout_, positions, use),
                  &column};
  };
  at_line(path, std::max<int64_t>(layout_.framing.header_line, 1), [&] {
    if (use != Use::prediction) label_ = find(schema.label_column());
    for (const size_t c : schema.number_columns()) numbers_.push_back(find(c));
    for (const size_t c : schema.table_columns()) tables_.push_back(find(c));
  });
  mark_ = find_decimal_mark(path, dialect.decimal);
  if (!label_ && !by_name_ && !lacks_label(schema, layout_.names.size(), use))
    check_unread_labels(path);
}

template <class Look>
void DelimitedParser::look_at_first_records(const std::string& path, Look look) {
  RecordReader reader(path, layout_.framing);
  for (int r = 0; r < kFirstRecords && reader.next(); ++r)
    at_line(path, reader.line(),
            [&] { look(splitter_.split(reader.text(), layout_.names.size())); });
}

DecimalMark DelimitedParser::find_decimal_mark(const std::string& path, DecimalMark given) {
  DecimalEvidence evidence;
  bool has_points = false;
  const auto add = [&](std::string_view field) {
    evidence.add(field);
    has_points = has_points || (field.find('.') != std::string_view::npos && is_number(field));
  };
  look_at_first_records(path, [&](std::span<const std::string_view> fields) {
    if (label_) add(fields[label_->position]);
    for (const Source& source : numbers_) add(fields[source.position]);
  });
  if (given != DecimalMark::unknown) return evidence.mark(given);
  if (layout_.framing.delimiter != ',') return evidence.mark(schema_.decimal);
  // A table that is saved anew with commas between its fields mostly gets points in its numbers.
  const bool is_converted = has_points && schema_.delimiter != ',';
  return evidence.mark(schema_.decimal == DecimalMark::comma && !is_converted ? DecimalMark::comma
                                                                              : DecimalMark::point);
}

// Only the labels show that a file with enough columns has them in their places.
void DelimitedParser::check_unread_labels(const std::string& path) {
  const size_t position = schema_.label_column();
  look_at_first_records(path, [&](std::span<const std::string_view> fields) {
    const std::string_view field = fields[position];
    require(is_missing(field) || is_label(field, mark_, schema_.labels),
            "{}: {} is not a label, so the columns may be out of place; give the file a header "
            "with their names",
            place_of({position, &schema_.columns[position]}), shown(field));
  });
}

std::string DelimitedParser::place_of(const Source& source) {
  return fmt::format("column {} ({})", source.position + 1, shown(source.column->name));
}

void DelimitedParser::add_bag(std::string_view field, size_t table, SampleBuilder& samples) const {
  const Column& column = *tables_[table].column;
  if (column.role == Role::categorical) {
    // "Missing" is hashed like any other value, but it is no row number.
    if (column.ids == IdKind::hashed || !is_missing(field))
      samples.add_id(table, read_id(field, mark_, column));
    return;
  }
  for (size_t begin = 0; begin < field.size();) {
    const size_t end = std::min(field.find('|', begin), field.size());
    const std::string_view value = trimmed(field.substr(begin, end - begin));
    if (!is_missing(value)) samples.add_id(table, read_id(value, mark_, column));
    begin = end + 1;
  }
}

void DelimitedParser::parse(std::string_view record, SampleBuilder& samples) {
  const auto fields = splitter_.split(record, layout_.names.size());
  const Source* current = nullptr;
  const auto field_of = [&](const Source& source) {
    current = &source;
    return fields[source.position];
  };
  try {
    if (label_) samples.add_label(read_label(field_of(*label_), mark_, schema_.labels));
    for (const Source& source : numbers_)
      samples.add_number(read_number(field_of(source), mark_, *source.column));
    for (size_t t = 0; t < tables_.size(); ++t) add_bag(field_of(tables_[t]), t, samples);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", place_of(*current), error.what()));
  }
  samples.end_sample();
}

RecordParser::Label DelimitedParser::label_of(std::string_view record) {
  const Source& source = label_.value();
  const std::string_view field = splitter_.split(record, layout_.names.size())[source.position];
  return {canonical_label(field, mark_), place_of(source)};
}

}  // namespace shardbag::program
