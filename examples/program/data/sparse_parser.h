// libsvm's `label index:value ...`, and libffm's `label field:index:value ...`.
#pragma once

#include <map>

#include "examples/program/data/record_parser.h"

namespace shardbag::program {

class SparseParser final : public RecordParser {
 public:
  /// The schema must outlive it.
  SparseParser(const Schema& schema, Use use);

  void parse(std::string_view record, SampleBuilder& samples) override;
  Label label_of(std::string_view record) override;

 private:
  struct Target {
    std::size_t table;
    const Column* column;
  };

  void add_feature(std::string_view word, SampleBuilder& samples) const;

  const Schema& schema_;
  Use use_;
  std::map<std::int64_t, Target> fields_;  ///< libsvm's features are all in field 0.
};

/// Judges by what most of the file's first records are, since a clock time looks like a feature.
FileFormat detect_format(const std::string& path);

/// The label and the tables, as the files' first `records` show them.
std::vector<Column> sparse_columns(const std::vector<std::string>& paths, FileFormat format,
                                   std::int64_t records);

/// Whether `sparse_columns` could have given these, with some of them ignored.
bool has_sparse_columns(const Schema& schema);

}  // namespace shardbag::program
