#pragma once

#include "examples/program/data/samples.h"
#include "examples/program/data/schema.h"

namespace shardbag::program {

/// Samples from files that follow one another. Every rank finds all record ends, which keeps
/// the ranks' batches aligned without messages, and converts only the records of its slice.
class DelimitedFiles final : public SampleSource {
 public:
  static SampleShape shape(const Schema& schema, std::int64_t rows);

  /// Checks every file's columns at once, so that a wrong one does not end a long run.
  DelimitedFiles(std::vector<std::string> files, Schema schema, std::int64_t rows);

  void rewind() override;
  void read(const BatchSlice& slice, Samples& samples) override;
  [[nodiscard]] double fraction_read() const override;

 private:
  /// Leaves the reader on the file's first sample.
  void open(std::size_t file);
  void match_by_name(RecordReader& reader, const std::vector<std::string>& names);
  void match_by_position(RecordReader& reader);
  bool advance();
  void convert(RecordReader& reader, Samples& samples) const;
  [[nodiscard]] std::optional<float> label_of(std::string_view field, char delimiter) const;

  std::vector<std::string> files_;
  std::vector<std::int64_t> bytes_before_;  ///< For each file, and the end.
  Schema schema_;
  std::int64_t rows_;
  std::size_t categories_;

  std::size_t next_file_ = 0;
  std::unique_ptr<RecordReader> reader_;
  std::vector<std::size_t> positions_;  ///< Of each of the schema's columns in the open file.
  std::size_t field_count_ = 0;
};

}  // namespace shardbag::program
