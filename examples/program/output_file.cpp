#include "examples/program/output_file.h"

#include <unistd.h>

#include <cstring>

#include "kernels/require.h"

namespace shardbag::program {
namespace {

namespace fs = std::filesystem;

/// Pipes, devices and links, such as /dev/stdout, are written through and not replaced.
bool is_replaceable(const fs::path& file) {
  std::error_code unknown;
  const fs::file_status status = fs::symlink_status(file, unknown);
  return !fs::exists(status) || fs::is_regular_file(status);
}

/// A user's link to a file stays, and that file is replaced.
fs::path behind_links(const fs::path& file) {
  std::error_code unknown;
  const std::string name = fs::absolute(file);
  const bool names_a_descriptor = name.starts_with("/dev/") || name.starts_with("/proc/");
  return !names_a_descriptor && fs::is_symlink(file, unknown) && fs::is_regular_file(file, unknown)
             ? fs::canonical(file)
             : file;
}

}  // namespace

void check_output_file(const fs::path& file, const std::vector<std::string>& inputs) {
  std::error_code unknown;
  require(file.has_filename() && !fs::is_directory(file, unknown),
          "cannot write '{}': it is not a file's name", file.string());
  for (const std::string& input : inputs) {
    require(!fs::equivalent(file, input, unknown), "cannot write {}: it is an input",
            file.string());
  }
  const fs::path place = is_replaceable(file) ? fs::absolute(file).parent_path() / "." : file;
  const bool writable = access(place.c_str(), W_OK) == 0;
  require(writable, "cannot write {}: {}", file.string(), std::strerror(errno));
}

OutputFile::OutputFile(const fs::path& file) : file_(behind_links(file)) {
  if (is_replaceable(file_)) draft_ = fmt::format("{}.{}.part", file_.string(), getpid());
  stream_ = std::fopen((draft_.empty() ? file_ : draft_).c_str(), "wb");
  check(stream_ != nullptr);
}

OutputFile::~OutputFile() {
  if (stream_ != stdout) std::fclose(stream_);
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded)
    throw Error(fmt::format("cannot write {}: {}", file_.string(), std::strerror(errno)));
}

void OutputFile::append(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), stream_) == text.size());
}

void OutputFile::commit() {
  check(std::fflush(stream_) == 0 && std::ferror(stream_) == 0);
  if (draft_.empty()) return;
  check(fsync(fileno(stream_)) == 0 && std::rename(draft_.c_str(), file_.c_str()) == 0);
  draft_.clear();
}

void write_output_file(const fs::path& file, std::string_view text) {
  OutputFile output(file);
  output.append(text);
  output.commit();
}

}  // namespace shardbag::program
