#include "examples/program/data/record_reader.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "kernels/require.h"

namespace shardbag::program {
namespace {

constexpr unsigned kBlockBytes = 1 << 20;
constexpr size_t kNowhere = std::string_view::npos;

std::string_view trimmed(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\r'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

/// The quote that closes the one at `open`. Two in a row stand for one within the field.
size_t closing_quote(std::string_view text, size_t open) {
  size_t at = text.find('"', open + 1);
  while (at != kNowhere && text.substr(at + 1).starts_with('"')) at = text.find('"', at + 2);
  return at;
}

}  // namespace

void RecordReader::Close::operator()(gzFile_s* file) const {
  gzclose(file);
}

RecordReader::RecordReader(std::string path) : path_(std::move(path)) {
  std::error_code problem;
  const bool is_file = std::filesystem::is_regular_file(path_, problem);
  require(!problem, "{}: cannot open: {}", path_, problem.message());
  require(is_file, "{}: this is not a regular file, which every rank could read from its start",
          path_);
  file_.reset(gzopen(path_.c_str(), "rb"));
  require(file_ != nullptr, "{}: cannot open: {}", path_, std::strerror(errno));
  fill();
  detect_format();
}

bool RecordReader::fill() {
  buffer_.erase(0, std::exchange(consumed_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kBlockBytes);
  const int got = gzread(file_.get(), &buffer_[kept], kBlockBytes);
  int status = Z_OK;
  const char* reason = gzerror(file_.get(), &status);  // It begins with the path.
  require(got >= 0 && status == Z_OK, "cannot read {}", reason);
  buffer_.resize(kept + got);
  return got > 0;
}

void RecordReader::detect_format() {
  require(!buffer_.starts_with("\xFF\xFE") && !buffer_.starts_with("\xFE\xFF"),
          "{}: the file is UTF-16; save it as UTF-8", path_);
  require(buffer_.find('\0') == kNowhere, "{}: this is not a UTF-8 text file", path_);
  if (buffer_.starts_with("\xEF\xBB\xBF")) consumed_ = 3;

  const std::string_view text = std::string_view(buffer_).substr(consumed_);
  std::string first_line;  // Without what is in quotes.
  bool quoted = false;
  size_t at = std::min(text.find_first_not_of(" \r\n"), text.size());
  for (; at < text.size() && (quoted || (text[at] != '\r' && text[at] != '\n')); ++at) {
    if (text[at] == '"') quoted = !quoted;
    if (!quoted) first_line += text[at];
  }
  const size_t after_returns = text.find_first_not_of('\r', at);
  if (after_returns != kNowhere && text[after_returns] != '\n') line_end_ = '\r';
  const auto count = [&](char c) { return std::count(first_line.begin(), first_line.end(), c); };
  delimiter_ = std::max({',', '\t', ';'}, [&](char a, char b) { return count(a) < count(b); });
}

/// Up to the line end that is not within quotes, or `kNowhere` if the text does not have it yet.
size_t RecordReader::record_length(std::string_view text) const {
  size_t end = text.find(line_end_);
  for (size_t at = text.substr(0, end).find('"'); at != kNowhere;
       at = text.substr(0, end).find('"', at + 1)) {
    const size_t before = text.substr(0, at).find_last_not_of(' ');
    if (before != kNowhere && text[before] != delimiter_) continue;
    at = closing_quote(text, at);
    if (at == kNowhere) return kNowhere;
    if (end != kNowhere && at > end) end = text.find(line_end_, at);
  }
  return end;
}

bool RecordReader::next() {
  const std::array blank{' ', '\t', '\r', '\n', delimiter_};
  do {
    line_ = next_line_;
    const auto rest = [this] { return std::string_view(buffer_).substr(consumed_); };
    size_t length = record_length(rest());
    while (length == kNowhere) {
      require(rest().size() <= kMaxRecordBytes,
              "{}: a record is over {} long; is a quote not closed?", where(),
              format_bytes(kMaxRecordBytes));
      const bool has_more = fill();
      if (!has_more && rest().empty()) return false;
      length = has_more ? record_length(rest()) : rest().size();
    }
    record_ = rest().substr(0, length);
    consumed_ = std::min(buffer_.size(), consumed_ + length + 1);
    ++next_line_;
    if (record_.find(line_end_) != kNowhere)
      next_line_ += std::count(record_.begin(), record_.end(), line_end_);
  } while (record_.find_first_not_of({blank.data(), blank.size()}) == kNowhere);
  return true;
}

std::string_view RecordReader::take_quoted(std::string_view& rest) {
  const size_t close = closing_quote(rest, 0);
  require(close != kNowhere, "{}: the quote in column {} is not closed", where(),
          fields_.size() + 1);
  const size_t first = unquoted_.size();
  for (size_t at = 1; at < close; at += rest[at] == '"' ? 2 : 1) unquoted_ += rest[at];
  rest.remove_prefix(close + 1);
  require(trimmed(rest.substr(0, rest.find(delimiter_))).empty(),
          "{}: column {} has text after its closing quote", where(), fields_.size() + 1);
  return std::string_view(unquoted_).substr(first);
}

const std::vector<std::string_view>& RecordReader::fields() {
  fields_.clear();
  unquoted_.clear();
  unquoted_.reserve(record_.size());  // So that views of it stay valid.
  for (std::string_view rest = record_;;) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    const std::string_view field =
        rest.starts_with('"') ? take_quoted(rest) : rest.substr(0, rest.find(delimiter_));
    fields_.push_back(trimmed(field));
    const size_t end = field.data() == rest.data() ? field.size() : rest.find(delimiter_);
    if (end >= rest.size()) return fields_;
    rest.remove_prefix(end + 1);
  }
}

std::string RecordReader::where() const {
  return fmt::format("{}, line {}", path_, line_);
}

int64_t RecordReader::bytes_read() const {
  const auto unpacked = static_cast<double>(gztell(file_.get()));
  const auto waiting = static_cast<double>(buffer_.size() - consumed_);
  return static_cast<int64_t>(static_cast<double>(gzoffset(file_.get())) *
                              (1 - waiting / std::max(1.0, unpacked)));
}

}  // namespace shardbag::program
