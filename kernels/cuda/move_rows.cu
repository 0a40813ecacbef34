// Kernels read and write the pinned records directly. Rows are scattered, so a copy for each would
// be far slower, and the host does not know which they are.
#include "kernels/cuda/cache_kernels.h"
#include "kernels/cuda/packets.cuh"
#include "kernels/cuda/schedule.cuh"

namespace shardbag::cuda {
namespace {

struct Movers {
  int64_t teams;
  int team_size;

  /// Calls `body(move, lane)` for this thread's team's share of the list.
  template <class Body>
  __device__ void run(const MoveList& list, Body body) const {
    const int64_t team = thread_number() / team_size;
    const int32_t count = team < teams ? list.counts->moves : 0;
    for (int64_t m = team; m < count; m += teams)
      body(list.moves[m], static_cast<int>(threadIdx.x) % team_size);
  }
};

template <class Unit>
__device__ void copy_units(std::byte* to, const std::byte* from, int bytes, int lane, int lanes) {
  for (int i = lane; i < bytes / static_cast<int>(sizeof(Unit)); i += lanes) {
    reinterpret_cast<Unit*>(to)[i] = reinterpret_cast<const Unit*>(from)[i];
  }
}

__device__ void copy_piece(std::byte* to, const std::byte* from, int bytes, int lane, int lanes) {
  const uintptr_t alignment =
      reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes;
  if (alignment % sizeof(uint4) == 0) {
    copy_units<uint4>(to, from, bytes, lane, lanes);
  } else if (alignment % sizeof(uint32_t) == 0) {
    copy_units<uint32_t>(to, from, bytes, lane, lanes);
  } else if (alignment % sizeof(uint16_t) == 0) {
    copy_units<uint16_t>(to, from, bytes, lane, lanes);
  } else {
    copy_units<uint8_t>(to, from, bytes, lane, lanes);
  }
}

__global__ void write_back(CachePool pool, std::byte* records, MoveList list, Movers movers) {
  movers.run(list, [&](const Move& move, int lane) {
    if (move.written_key == kNoKey) return;
    std::byte* record = records + move.written_key * pool.record_bytes;
    for (const RecordPiece& piece : pool.pieces) {
      copy_piece(record + piece.offset, piece.of(move.slot), piece.bytes, lane, movers.team_size);
    }
    if (lane == 0) record[pool.written_offset] = std::byte{1};
  });
}

__global__ void fetch(CachePool pool, const std::byte* records, MoveList list, Movers movers) {
  movers.run(list, [&](const Move& move, int lane) {
    const int64_t key = move.fetched_key;
    if (key == kNoKey) return;
    const std::byte* record = records + key * pool.record_bytes;
    const auto copy = [&](const RecordPiece& piece) {
      copy_piece(piece.of(move.slot), record + piece.offset, piece.bytes, lane, movers.team_size);
    };
    // A record that was never written has zeros, which is right for the state.
    const bool is_written = record[pool.written_offset] != std::byte{0};
    copy(pool.pieces[1]);
    copy(pool.pieces[2]);
    if (is_written) {
      copy(pool.pieces[0]);
    } else {
      draw_start_values(pool, pool.tables[pool.table_of(key)], key, pool.pieces[0].of(move.slot),
                        lane, movers.team_size);
    }
  });
}

}  // namespace

void move_rows(cudaStream_t stream, const CachePool& pool, std::byte* records,
               const MoveList& list) {
  const int team_size = team_size_for(pool.pieces[0].bytes, kPacketBytes);
  const Movers movers{lesser<int64_t>(list.capacity, kMoverThreads / team_size), team_size};
  launch(write_back, movers.teams * team_size, stream, pool, records, list, movers);
  launch(fetch, movers.teams * team_size, stream, pool, records, list, movers);
}

void preload_move_rows() {
  preload(write_back, fetch);
}

}  // namespace shardbag::cuda
