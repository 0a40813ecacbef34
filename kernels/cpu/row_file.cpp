#include "kernels/cpu/row_file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "kernels/cpu/file_io.h"

namespace shardbag::cpu {
namespace {

void fill_record(const CachePool& pool, int32_t slot, std::span<std::byte> record) {
  for (const RecordPiece& piece : pool.pieces)
    std::copy_n(piece.of(slot), piece.bytes, &record[piece.offset]);
  record[pool.written_offset] = std::byte{1};
}

void fill_slot(const CachePool& pool, const Move& move, std::span<const std::byte> record) {
  for (const RecordPiece& piece : pool.pieces)
    std::copy_n(&record[piece.offset], piece.bytes, piece.of(move.slot));
  if (record[pool.written_offset] != std::byte{0}) return;
  draw_start_values(pool, pool.tables[pool.table_of(move.fetched_key)], move.fetched_key,
                    pool.pieces[0].of(move.slot), 0, 1);
}

}  // namespace

RowFile::RowFile(int64_t bytes, std::string folder) : folder_(std::move(folder)) {
  check_file_size_limit("the cached tables' file", bytes);
  std::string path = folder_ + "/shardbag-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw InputError(problem("create", errno));
  unlink(path.c_str());
  if (ftruncate(descriptor_, bytes) != 0) {
    const int error = errno;
    close(descriptor_);
    throw Error(problem("size", error) + fmt::format(" ({})", format_bytes(bytes)));
  }
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
}

RowFile::~RowFile() {
  close(descriptor_);
}

std::string RowFile::problem(const char* action, int error) const {
  return fmt::format("cannot {} the cached tables' file in {}: {}", action, folder_,
                     error == ENODATA ? "it is cut short" : std::generic_category().message(error));
}

void RowFile::read(int64_t offset, std::span<std::byte> bytes) {
  if (const int error = transfer_all(pread, descriptor_, offset, bytes))
    throw Error(problem("read", error));
}

void RowFile::write(int64_t offset, std::span<const std::byte> bytes) {
  if (const int error = transfer_all(pwrite, descriptor_, offset, bytes))
    throw Error(problem("write", error));
}

bool RowFile::read_or_request(int64_t offset, std::span<std::byte> bytes) {
  if (can_read_without_waiting_) {
    const iovec vector{bytes.data(), bytes.size()};
    const ssize_t done = preadv2(descriptor_, &vector, 1, offset, RWF_NOWAIT);
    if (done == std::ssize(bytes)) return true;
    if (done < 0 && errno != EAGAIN) can_read_without_waiting_ = false;
  }
  posix_fadvise(descriptor_, offset, std::ssize(bytes), POSIX_FADV_WILLNEED);
  return false;
}

void move_rows(const MoveJob& job, std::span<std::byte> record) {
  const CachePool& pool = job.pool;
  auto& file = static_cast<RowFile&>(*job.slow);
  const std::span moves(job.list.moves, job.list.counts->moves);
  record = record.first(pool.record_bytes);
  std::fill(record.begin(), record.end(), std::byte{0});

  // In the file's order, which disks and the page cache both prefer.
  std::sort(moves.begin(), moves.end(),
            [](const Move& a, const Move& b) { return a.written_key < b.written_key; });
  for (const Move& move : moves) {
    if (move.written_key == kNoKey) continue;
    fill_record(pool, move.slot, record);
    file.write(move.written_key * pool.record_bytes, record);
  }

  // The disk gets all its requests before the first one is waited for.
  std::sort(moves.begin(), moves.end(),
            [](const Move& a, const Move& b) { return a.fetched_key < b.fetched_key; });
  size_t requested = 0;
  for (const Move move : moves) {
    if (move.fetched_key == kNoKey) continue;
    if (file.read_or_request(move.fetched_key * pool.record_bytes, record)) {
      fill_slot(pool, move, record);
    } else {
      moves[requested++] = move;
    }
  }
  for (const Move& move : moves.first(requested)) {
    file.read(move.fetched_key * pool.record_bytes, record);
    fill_slot(pool, move, record);
  }
}

}  // namespace shardbag::cpu
