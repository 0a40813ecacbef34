#pragma once

#include "examples/program/data/text_file.h"

namespace shardbag::program {

/// Stands for the delimiter of libsvm and libffm files, which have comments and no quotes.
inline constexpr char kSpaces = ' ';
inline constexpr std::size_t kMaxRecordBytes = std::size_t{16} << 20;

/// An `InputError` at a line. Problems with one field begin with `column`.
InputError error_at(const std::string& path, std::int64_t line, std::string_view problem);

/// Runs `body`, and adds the place to an `InputError` that it throws.
template <class Body>
auto at_line(const std::string& path, std::int64_t line, Body body) {
  try {
    return body();
  } catch (const InputError& error) {
    throw error_at(path, line, error.what());
  }
}

/// Streams a file's records, without looking at their fields. A record is a line, or more where a
/// quoted field has line breaks. Blank records are passed over.
class RecordReader {
 public:
  /// Passes over the records above `first_line` too.
  RecordReader(std::string path, char delimiter, std::int64_t first_line = 1);

  /// False at the file's end.
  bool next();

  /// It lasts until `next`.
  [[nodiscard]] std::string_view text() const { return record_; }
  /// The one on which the record begins.
  [[nodiscard]] std::int64_t line() const { return line_; }
  /// About how far into the file on disk the record ends.
  [[nodiscard]] std::int64_t offset() const { return file_.offset_before(rest().size()); }

 private:
  struct Extent {
    std::size_t bytes;  ///< `npos` if the end is not in the buffer yet.
    bool has_quotes;
  };

  [[nodiscard]] std::string_view rest() const {
    return std::string_view(buffer_).substr(consumed_);
  }
  [[nodiscard]] Extent measure_record() const;
  [[nodiscard]] bool is_blank() const;
  bool read_more();
  bool take_record();

  std::string path_;
  TextFile file_;
  char delimiter_;
  std::int64_t first_line_;
  std::string buffer_;
  std::size_t consumed_ = 0;
  std::string_view record_;
  std::int64_t line_ = 0;
  std::int64_t next_line_ = 1;
};

}  // namespace shardbag::program
