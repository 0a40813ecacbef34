#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct gzFile_s;

namespace shardbag::program {

/// Streams the records of a delimited text file, plain or gzip. The first line decides between
/// tabs, commas and semicolons. A field that begins with a quote may hold any of those and line
/// breaks. Blank records are passed over.
class RecordReader {
 public:
  static constexpr std::size_t kMaxRecordBytes = std::size_t{16} << 20;

  explicit RecordReader(std::string path);

  /// Finds the end of the next record, without looking at its fields. False at the file's end.
  bool next();
  /// The current record's fields, unquoted and trimmed. They last until `next`.
  const std::vector<std::string_view>& fields();

  [[nodiscard]] char delimiter() const { return delimiter_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  /// The file, and the line on which the current record begins.
  [[nodiscard]] std::string where() const;
  /// About how far into the file on disk the current record is.
  [[nodiscard]] std::int64_t bytes_read() const;

 private:
  struct Close {
    void operator()(gzFile_s* file) const;
  };

  bool fill();
  void detect_format();
  [[nodiscard]] std::size_t record_length(std::string_view text) const;
  std::string_view take_quoted(std::string_view& rest);

  std::string path_;
  std::unique_ptr<gzFile_s, Close> file_;
  std::string buffer_;
  std::size_t consumed_ = 0;
  char delimiter_ = ',';
  char line_end_ = '\n';
  std::string_view record_;
  std::int64_t line_ = 0;
  std::int64_t next_line_ = 1;
  std::vector<std::string_view> fields_;
  std::string unquoted_;
};

}  // namespace shardbag::program
