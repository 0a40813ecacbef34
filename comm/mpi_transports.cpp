#include "comm/transports.h"
#include "kernels/buffer.h"

namespace shardbag {
namespace {

class HostTransport final : public Transport {
 public:
  using Transport::Transport;

  [[nodiscard]] TransportKind kind() const override { return TransportKind::mpi; }

  void all_to_all(Sends sends, Receives receives) override {
    group_.start_all_to_all(sends, receives);
    group_.finish_all_to_all();
  }
  void all_reduce(std::span<float> values) override { group_.sum(values); }
  void broadcast(std::span<std::byte> bytes, int root) override { group_.broadcast(bytes, root); }
};

/// Device memory through pinned host memory, for ranks that share a GPU or have no NCCL.
/// Each call waits for the device before MPI touches the buffers, which also ends the last
/// call's copy out of them.
class StagedTransport final : public Transport {
 public:
  StagedTransport(Group& group, Backend& backend)
      : Transport(group, backend),
        outgoing_(backend, 0, Memory::pinned),
        incoming_(backend, 0, Memory::pinned),
        sends_(group.size()),
        receives_(group.size()) {}

  [[nodiscard]] TransportKind kind() const override { return TransportKind::mpi; }

  void reserve(int64_t bytes) override {
    if (group_.size() == 1) return;
    outgoing_.reserve(bytes);
    incoming_.reserve(bytes);
  }

  void all_to_all(Sends sends, Receives receives) override {
    const int me = group_.rank();
    backend_.copy(receives[me].data(), sends[me].data(), std::ssize(sends[me]));
    const int64_t bytes = greater(remote_bytes(sends), remote_bytes(receives));
    if (bytes == 0) return;
    reserve(bytes);

    std::byte* out = outgoing_.data();
    std::byte* in = incoming_.data();
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer == me) continue;
      backend_.copy(out, sends[peer].data(), std::ssize(sends[peer]));
      sends_[peer] = {out, sends[peer].size()};
      receives_[peer] = {in, receives[peer].size()};
      out += sends[peer].size();
      in += receives[peer].size();
    }
    wait();
    group_.start_all_to_all(sends_, receives_);
    group_.finish_all_to_all();
    for (int peer = 0; peer < group_.size(); ++peer) {
      backend_.copy(receives[peer].data(), receives_[peer].data(), std::ssize(receives_[peer]));
    }
  }

  void all_reduce(std::span<float> values) override {
    on_host(values, [this](std::span<float> staged) { group_.sum(staged); });
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    on_host(bytes, [&](std::span<std::byte> staged) { group_.broadcast(staged, root); });
  }

 private:
  template <class Messages>
  [[nodiscard]] int64_t remote_bytes(Messages messages) const {
    int64_t bytes = -std::ssize(messages[group_.rank()]);
    for (const auto& message : messages) bytes += std::ssize(message);
    return bytes;
  }

  template <class T, class Change>
  void on_host(std::span<T> values, Change change) {
    if (group_.size() == 1) return;
    const auto bytes = static_cast<int64_t>(values.size_bytes());
    reserve(bytes);
    backend_.copy(incoming_.data(), values.data(), bytes);
    wait();
    change({reinterpret_cast<T*>(incoming_.data()), values.size()});
    backend_.copy(values.data(), incoming_.data(), bytes);
  }

  Buffer<std::byte> outgoing_;
  Buffer<std::byte> incoming_;
  std::vector<std::span<const std::byte>> sends_;
  std::vector<std::span<std::byte>> receives_;
};

}  // namespace

std::unique_ptr<Transport> make_host_transport(Group& group, Backend& backend) {
  return std::make_unique<HostTransport>(group, backend);
}

std::unique_ptr<Transport> make_staged_transport(Group& group, Backend& backend) {
  return std::make_unique<StagedTransport>(group, backend);
}

}  // namespace shardbag
