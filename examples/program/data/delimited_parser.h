#pragma once

#include "examples/program/data/field_splitter.h"
#include "examples/program/data/record_parser.h"
#include "examples/program/data/table_layout.h"

namespace shardbag::program {

/// Finds the schema's columns in a delimited file: by name, or else by position.
class DelimitedParser final : public RecordParser {
 public:
  /// The schema must outlive it.
  DelimitedParser(const std::string& path, const Schema& schema, Use use, const Dialect& dialect);

  void parse(std::string_view record, SampleBuilder& samples) override;
  Label label_of(std::string_view record) override;

  [[nodiscard]] const TableLayout& layout() const { return layout_; }
  [[nodiscard]] bool matches_by_name() const { return by_name_; }
  [[nodiscard]] DecimalMark decimal_mark() const { return mark_; }

 private:
  struct Source {
    std::size_t position;  ///< In this file.
    const Column* column;
  };

  template <class Look>
  void look_at_first_records(const std::string& path, Look look);
  [[nodiscard]] DecimalMark find_decimal_mark(const std::string& path, DecimalMark given);
  void check_unread_labels(const std::string& path);
  [[nodiscard]] static std::string place_of(const Source& source);
  void add_bag(std::string_view field, std::size_t table, SampleBuilder& samples) const;

  const Schema& schema_;
  TableLayout layout_;
  FieldSplitter splitter_;
  bool by_name_ = false;
  std::optional<Source> label_;
  std::vector<Source> numbers_;
  std::vector<Source> tables_;
  DecimalMark mark_ = DecimalMark::unknown;
};

}  // namespace shardbag::program
