#pragma once

#include "kernels/cache_engine.h"

namespace shardbag::cpu {

/// A sparse file without a name, so that it vanishes however the process ends. It is read and
/// written with system calls and not mapped: a full disk is then an error and not a SIGBUS, and
/// its pages do not count as the process's memory.
class RowFile final : public SlowMemory {
 public:
  RowFile(int64_t bytes, std::string folder);
  RowFile(const RowFile&) = delete;
  RowFile& operator=(const RowFile&) = delete;
  ~RowFile() override;

  void read(int64_t offset, std::span<std::byte> bytes) override;
  void write(int64_t offset, std::span<const std::byte> bytes) override;

  /// Reads if that needs no wait for the disk. Otherwise it asks the disk, and returns false.
  bool read_or_request(int64_t offset, std::span<std::byte> bytes);

 private:
  [[nodiscard]] std::string problem(const char* action, int error) const;

  std::string folder_;
  int descriptor_ = -1;
  bool can_read_without_waiting_ = true;
};

/// Carries out a job whose slow memory is a `RowFile`. It sorts the list. `record` is scratch.
void move_rows(const MoveJob& job, std::span<std::byte> record);

}  // namespace shardbag::cpu
