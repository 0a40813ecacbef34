#include "comm/group.h"

#include <sched.h>

#include <algorithm>
#include <array>

#include "kernels/require.h"

namespace shardbag {
namespace {

// MPI counts are ints, so larger messages go in pieces.
constexpr size_t kPieceBytes = size_t{1} << 30;
constexpr int kTag = 0;

template <class T, class Body>
void for_each_piece(std::span<T> values, Body body) {
  constexpr size_t kPiece = kPieceBytes / sizeof(T);
  for (size_t at = 0; at < values.size(); at += kPiece) {
    body(values.data() + at, static_cast<int>(std::min(kPiece, values.size() - at)));
  }
}

bool mpi_is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

}  // namespace

void Requests::cancel() noexcept {
  for (MPI_Request& request : list_) {
    if (request == MPI_REQUEST_NULL || !mpi_is_running()) continue;
    MPI_Cancel(&request);
    MPI_Request_free(&request);
  }
  list_.clear();
}

Group::Group(MPI_Comm comm, Seconds timeout) {
  require(mpi_is_running(), "MPI is not running: call MPI_Init_thread first");
  require(comm != MPI_COMM_NULL, "the communicator is MPI_COMM_NULL");
  set_timeout(timeout);
  check_usable();
  check(MPI_Comm_rank(comm, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(comm, &size_), "MPI_Comm_size");

  MPI_Comm duplicate = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(comm, &duplicate, &request), "MPI_Comm_idup");
  wait({&request, 1}, "the other ranks to start");
  comm_ = duplicate;
  check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  transfers_.list_.reserve(size_t{2} * size_);
  meet_host();
}

Group::~Group() {
  // After a failure, collectives may still be pending on it.
  if (usable() && mpi_is_running()) MPI_Comm_free(&comm_);
}

void Group::set_timeout(Seconds timeout) {
  require(timeout.count() > 0, "the timeout is {} s, but must be positive", timeout.count());
  timeout_ = timeout;
}

void Group::meet_host() {
  cpu_set_t mine;
  CPU_ZERO(&mine);
  sched_getaffinity(0, sizeof mine, &mine);
  std::vector<int> users(CPU_SETSIZE);
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &mine) ? 1 : 0;

  // MPI has no split that can be polled, but all ranks have just been seen to arrive.
  MPI_Comm host = MPI_COMM_NULL;
  check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host),
        "MPI_Comm_split_type");
  MPI_Comm_rank(host, &rank_on_host_);
  host_ = rank_;
  std::array<MPI_Request, 2> requests{};
  check(MPI_Ibcast(&host_, 1, MPI_INT, 0, host, requests.data()), "MPI_Ibcast");
  check(
      MPI_Iallreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, host, &requests[1]),
      "MPI_Iallreduce");
  wait(requests, "the ranks of this host");
  MPI_Comm_free(&host);

  double share = 0;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mine)) share += 1.0 / users[core];
  }
  cores_ = std::max(1, static_cast<int>(share + 1e-6));
}

void Group::check_usable() const {
  if (!usable()) throw Error("unusable after an earlier failure: " + failure_);
  int level = 0;
  int is_main = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  require(level >= MPI_THREAD_SERIALIZED || is_main != 0,
          "calls from other threads than MPI's main one need MPI_THREAD_SERIALIZED");
}

void Group::fail(const std::string& reason, bool on_every_rank) {
  if (usable()) failure_ = reason;
  transfers_.cancel();  // Their buffers are about to be freed.
  throw Error(reason, on_every_rank ? Error::Reach::every_rank : Error::Reach::this_rank);
}

void Group::check(int status, std::string_view what) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(fmt::format("MPI failed on rank {} ({}): {}", rank_, what, text.data()));
}

void Group::make_progress() {
  int waiting = 0;
  if (comm_ != MPI_COMM_NULL)
    check(MPI_Iprobe(MPI_ANY_SOURCE, kTag + 1, comm_, &waiting, MPI_STATUS_IGNORE), "MPI_Iprobe");
}

void Group::idle(std::string_view what, std::chrono::steady_clock::time_point start) {
  make_progress();
  if (std::chrono::steady_clock::now() - start > timeout_) {
    fail(fmt::format("rank {} gave up after waiting {} s for {}", rank_, timeout_.count(), what));
  }
}

void Group::wait(std::span<MPI_Request> requests, std::string_view what) {
  wait_until(what, [&] {
    int done = 0;
    check(
        MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
        what);
    return done != 0;
  });
}

void Group::start_all_to_all(Sends sends, Receives receives, Requests& requests) {
  // Each rank starts with another peer, so that they do not all meet at rank 0.
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = (rank_ + size_ - distance) % size_;
    for_each_piece(receives[peer], [&](std::byte* data, int count) {
      check(MPI_Irecv(data, count, MPI_BYTE, peer, kTag, comm_,
                      &requests.list_.emplace_back(MPI_REQUEST_NULL)),
            "MPI_Irecv");
    });
  }
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = (rank_ + distance) % size_;
    for_each_piece(sends[peer], [&](const std::byte* data, int count) {
      check(MPI_Isend(data, count, MPI_BYTE, peer, kTag, comm_,
                      &requests.list_.emplace_back(MPI_REQUEST_NULL)),
            "MPI_Isend");
    });
  }
  std::copy(sends[rank_].begin(), sends[rank_].end(), receives[rank_].begin());
}

void Group::finish_all_to_all(Requests& requests) {
  if (!requests.list_.empty()) wait(requests.list_, "an all-to-all");
  requests.list_.clear();
}

template <class T>
void Group::sum_as(std::span<T> values, MPI_Datatype type) {
  if (size_ == 1) return;
  for_each_piece(values, [&](T* data, int count) {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, comm_, &request),
          "MPI_Iallreduce");
    wait({&request, 1}, "an all-reduce");
  });
}

void Group::sum(std::span<int64_t> values) {
  sum_as(values, MPI_INT64_T);
}

void Group::sum(std::span<float> values) {
  sum_as(values, MPI_FLOAT);
}

void Group::sum(std::span<double> values) {
  sum_as(values, MPI_DOUBLE);
}

void Group::broadcast(std::span<std::byte> bytes, int root) {
  for_each_piece(bytes, [&](std::byte* data, int count) {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Ibcast(data, count, MPI_BYTE, root, comm_, &request), "MPI_Ibcast");
    wait({&request, 1}, "a broadcast");
  });
}

void Group::broadcast(std::string& text, int root) {
  size_t length = text.size();
  broadcast(std::as_writable_bytes(std::span(&length, 1)), root);
  text.resize(length);
  broadcast(std::as_writable_bytes(std::span(text)), root);
}

std::vector<std::string> Group::gather(const std::string& text, int root) {
  std::vector<int64_t> lengths(size_);
  lengths[rank_] = std::ssize(text);
  sum(lengths);
  std::vector<std::string> texts(rank_ == root ? size_ : 0);
  std::vector<std::span<const std::byte>> sends(size_);
  std::vector<std::span<std::byte>> receives(size_);
  sends[root] = std::as_bytes(std::span(text));
  for (size_t peer = 0; peer < texts.size(); ++peer) {
    texts[peer].resize(lengths[peer]);
    receives[peer] = std::as_writable_bytes(std::span(texts[peer]));
  }
  start_all_to_all(sends, receives);
  finish_all_to_all();
  return texts;
}

void Group::share_failure(const std::exception_ptr& failure) {
  // A rank that has lost touch cannot tell the others.
  if (failure && !usable()) std::rethrow_exception(failure);
  int64_t failures = failure ? 1 : 0;
  sum({&failures, 1});
  if (failures == 0) return;

  std::vector<int64_t> failed(size_);
  failed[rank_] = failure ? 1 : 0;
  sum(failed);
  const auto first = static_cast<int>(std::find(failed.begin(), failed.end(), 1) - failed.begin());
  std::string message;
  bool bad_input = false;
  try {
    if (rank_ == first) std::rethrow_exception(failure);
  } catch (const InputError& error) {
    message = error.what();
    bad_input = true;
  } catch (const std::bad_alloc&) {
    message = fmt::format("rank {}: out of host memory", rank_);
  } catch (const std::exception& error) {
    message = fmt::format("rank {}: {}", rank_, error.what());
  }
  broadcast(std::as_writable_bytes(std::span(&bad_input, 1)), first);
  broadcast(message, first);
  if (bad_input) throw InputError(message, Error::Reach::every_rank);
  throw Error(message, Error::Reach::every_rank);
}

}  // namespace shardbag
