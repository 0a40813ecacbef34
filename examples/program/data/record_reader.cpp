#include "examples/program/data/record_reader.h"

#include <algorithm>

#include "examples/program/data/field_splitter.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

}  // namespace

InputError error_at(const std::string& path, int64_t line, std::string_view problem) {
  return InputError(fmt::format("{}, line {}{} {}", path, line,
                                problem.starts_with("column") ? ',' : ':', problem));
}

RecordReader::RecordReader(std::string path, char delimiter, int64_t first_line)
    : path_(std::move(path)), file_(path_), delimiter_(delimiter), first_line_(first_line) {}

RecordReader::Extent RecordReader::measure_record() const {
  const std::string_view text = rest();
  size_t end = text.find('\n');
  if (delimiter_ == kSpaces) return {end, false};
  size_t at = text.substr(0, end).find('"');
  const bool has_quotes = at != kNowhere;
  for (; at != kNowhere; at = text.substr(0, end).find('"', at + 1)) {
    const size_t before = text.substr(0, at).find_last_not_of(' ');
    if (before != kNowhere && text[before] != delimiter_) continue;  // As in `6" nail`.
    at = closing_quote(text, at);
    if (at == kNowhere) return {kNowhere, true};
    if (end != kNowhere && at > end) end = text.find('\n', at);
  }
  return {end, has_quotes};
}

bool RecordReader::is_blank() const {
  for (const char c : record_) {
    if (c != ' ' && c != '\t' && c != '"' && c != delimiter_)
      return delimiter_ == kSpaces && c == '#';
  }
  return true;
}

// A long record doubles the buffer, so that it is measured only a few times.
bool RecordReader::read_more() {
  buffer_.erase(0, std::exchange(consumed_, 0));
  const size_t kept = buffer_.size();
  try {
    while (buffer_.size() <= std::min(2 * kept, kMaxRecordBytes) && file_.append_block(buffer_)) {
      if (file_.is_damaged() && buffer_.size() > kept) break;
    }
  } catch (const InputError& error) {
    throw error_at(path_, line_ + std::count(buffer_.begin(), buffer_.end(), '\n'), error.what());
  }
  return buffer_.size() > kept;
}

bool RecordReader::take_record() {
  line_ = next_line_;
  Extent extent = measure_record();
  while (extent.bytes == kNowhere && rest().size() <= kMaxRecordBytes && read_more())
    extent = measure_record();
  if (rest().empty()) return false;
  record_ = rest().substr(0, extent.bytes);
  if (record_.size() > kMaxRecordBytes) {
    throw error_at(path_, line_,
                   fmt::format("a record is over {} long{}", format_bytes(kMaxRecordBytes),
                               extent.has_quotes ? "; is a quote not closed?" : ""));
  }
  consumed_ = std::min(buffer_.size(), consumed_ + record_.size() + 1);
  next_line_ += 1 + (extent.has_quotes ? std::count(record_.begin(), record_.end(), '\n') : 0);
  return true;
}

bool RecordReader::next() {
  while (take_record()) {
    if (line_ >= first_line_ && !is_blank()) return true;
  }
  return false;
}

}  // namespace shardbag::program
