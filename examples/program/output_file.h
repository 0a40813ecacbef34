#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>
#include <vector>

namespace shardbag::program {

/// Throws `InputError` if the file could not be written, or is one of the inputs. Commands call
/// this before they start, so that no work is lost to a mistyped path.
void check_output_file(const std::filesystem::path& file, const std::vector<std::string>& inputs);

/// Replaces a file all at once when it is committed, so that a failure leaves what was there
/// before.
class OutputFile {
 public:
  /// Standard output.
  OutputFile() : file_("standard output"), stream_(stdout) {}
  explicit OutputFile(const std::filesystem::path& file);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view text);
  void commit();

 private:
  void check(bool succeeded) const;

  std::filesystem::path file_;
  std::filesystem::path draft_;  ///< Empty if the file is written through.
  std::FILE* stream_ = nullptr;
};

void write_output_file(const std::filesystem::path& file, std::string_view text);

}  // namespace shardbag::program
