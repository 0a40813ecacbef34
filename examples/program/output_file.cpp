#include "examples/program/output_file.h"

#include <unistd.h>

#include <cstring>
#include <fstream>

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

void write_output_file(const fs::path& file, std::string_view text) {
  const fs::path target =
      is_replaceable(file) ? fs::path(fmt::format("{}.{}.part", file.string(), getpid())) : file;
  std::ofstream stream(target, std::ios::binary);
  stream << text;
  stream.close();
  if (stream && (target == file || std::rename(target.c_str(), file.c_str()) == 0)) return;
  const std::string reason = std::strerror(errno);
  if (target != file) std::remove(target.c_str());
  throw Error(fmt::format("cannot write {}: {}", file.string(), reason));
}

}  // namespace shardbag::program
