// A folder that is saved to has a numbered folder for each checkpoint. One that is being written
// has a suffix, and loses it in one rename once all of it is on the disk.
#pragma once

#include <optional>

#include "runtime/checkpoint/manifest.h"

namespace shardbag {

std::string rank_file_name(int rank);

/// The newest checkpoint within `folder`, or itself if it is one.
std::optional<fs::path> locate_checkpoint(const fs::path& folder);
/// Likewise, but it is an `InputError` if there is none.
fs::path require_checkpoint(const fs::path& folder);

/// `folder` is the checkpoint's own.
std::string read_manifest_text(const fs::path& folder);
Manifest parse_manifest(std::string_view text, const fs::path& folder);
Manifest read_manifest(const fs::path& folder);

/// A checkpoint that is being written. Unless it is committed, it is removed again.
class Draft {
 public:
  /// Creates `folder` if need be, locks it, and clears away what interrupted saves have left.
  explicit Draft(const fs::path& folder);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// Checks that every file has arrived, adds the manifest, and drops the suffix.
  void commit(const Manifest& manifest);
  /// Removes all but the newest checkpoints. What cannot be removed stays for the next time.
  void prune(int keep, const std::function<void()>& went_on) const;

 private:
  File parent_;
  fs::path path_;
};

}  // namespace shardbag
