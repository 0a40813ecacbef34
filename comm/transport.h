#pragma once

#include <array>
#include <memory>

#include "comm/group.h"
#include "kernels/backend.h"
#include "shardbag/transport_kind.h"

namespace shardbag {

constexpr auto names_of(TransportKind /*tag*/) {
  return std::to_array<std::string_view>({"auto", "nccl", "mpi"});
}

/// An uneven all-to-all that can run beside other work. Several may be under way.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Allocates now what sending and receiving up to this many bytes each would need.
  virtual void reserve(int64_t /*bytes*/) {}
  /// Follows the back end's work so far.
  virtual void start(Sends sends, Receives receives) = 0;
  /// The back end's later work follows the messages. Without a start it does nothing.
  virtual void finish() = 0;
};

/// Moves a device's memory between ranks, in order with the back end's other work.
/// All ranks make the same calls in the same order.
class Transport {
 public:
  Transport(Group& group, Backend& backend) : group_(group), backend_(backend) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  [[nodiscard]] virtual TransportKind kind() const = 0;

  /// Allocates now what an all-reduce or a broadcast of this many bytes would need.
  virtual void reserve(int64_t /*bytes*/) {}

  /// It may outlive the transport, but not be used then.
  virtual std::unique_ptr<Transfer> make_transfer() = 0;
  virtual void all_reduce(std::span<float> values) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  /// Waits for the back end's work under the group's deadline, since it may depend on peers.
  virtual void wait() {
    group_.wait_until("the device", [this] { return backend_.finished(); });
  }

  /// Ends transfers that wait for peers, which would otherwise block the device for good.
  virtual void abort() noexcept {}

 protected:
  Group& group_;
  Backend& backend_;
};

/// Collective. The group and the back end must outlive the transport.
std::unique_ptr<Transport> make_transport(Group& group, Backend& backend, TransportKind kind);

/// `threads` unless that is 0, else `OMP_NUM_THREADS`, else the rank's part of the host's cores.
int threads_for(const Group& group, int threads);

/// Collective. A rank takes the GPU numbered like its rank on the host, unless `gpu` names one.
std::unique_ptr<Backend> make_backend(Group& group, Device device, int gpu, int threads);

}  // namespace shardbag
