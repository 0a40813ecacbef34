// No stream is ordered against another, not even the default one, except by events.
#include <cuda_runtime.h>
#include <mpi.h>

#include <deque>
#include <list>
#include <map>

namespace stand_in {

struct Stream {
  int gpu = 0;
  std::deque<std::function<bool()>> tasks{};
  uint64_t finished = 0;
  bool was_queried = false;

  [[nodiscard]] uint64_t enqueued() const { return finished + tasks.size(); }
};

struct Event {
  int gpu = 0;
  Stream* stream = nullptr;
  uint64_t position = 0;
};

namespace {

// A peer may be waiting for this rank's messages. After this many polls in vain, work that
// nobody has asked for runs too.
constexpr int kPatience = 200;

struct Streams {
  std::list<Stream> all;
  std::map<int, Stream*> defaults;
  int polls_in_vain = 0;
};

Streams& streams() {
  static auto* const the_streams = new Streams;
  return *the_streams;
}

Stream& resolve(Stream* stream) {
  thread_local std::map<int, Stream*> of_thread;
  if (stream != nullptr && stream != cudaStreamPerThread) return *stream;
  Stream*& fallback = (stream == nullptr ? streams().defaults : of_thread)[current_gpu()];
  if (fallback == nullptr) fallback = &streams().all.emplace_back(Stream{current_gpu()});
  return *fallback;
}

/// Returns whether the stream has reached `position`.
bool advance(Stream& stream, uint64_t position) {
  if (stream.finished >= position) return true;
  const DeviceAccess access;
  const int gpu_before = std::exchange(current_gpu(), stream.gpu);
  while (stream.finished < position && stream.tasks.front()()) {
    stream.tasks.pop_front();
    ++stream.finished;
  }
  current_gpu() = gpu_before;
  return stream.finished >= position;
}

bool note_poll(bool succeeded) {
  streams().polls_in_vain = succeeded ? 0 : streams().polls_in_vain + 1;
  if (streams().polls_in_vain % kPatience == kPatience - 1) advance_all_streams();
  return succeeded;
}

}  // namespace

void advance_all_streams() {
  for (Stream& stream : streams().all) advance(stream, stream.enqueued());
}

void enqueue_polled(Stream* stream, std::function<bool()> task) {
  const auto held = lock();
  Stream& target = resolve(stream);
  if (target.gpu != current_gpu())
    fail("work was put on a stream of another GPU than the current one");
  target.tasks.push_back(std::move(task));
  target.was_queried = false;
}

void enqueue(Stream* stream, std::function<void()> task) {
  enqueue_polled(stream, [task = std::move(task)] {
    task();
    return true;
  });
}

}  // namespace stand_in

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const auto lock = stand_in::lock();
  *stream = &stand_in::streams().all.emplace_back(stand_in::Stream{stand_in::current_gpu()});
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = *greatest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

// Its work still runs, and any more is refused.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = stand_in::lock();
  cudaStreamSynchronize(stream);
  stream->gpu = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = stand_in::lock();
  stand_in::Stream& queried = stand_in::resolve(stream);
  if (!queried.tasks.empty() && !std::exchange(queried.was_queried, true)) return cudaErrorNotReady;
  return stand_in::note_poll(stand_in::advance(queried, queried.enqueued())) ? cudaSuccess
                                                                             : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  while (cudaStreamQuery(stream) != cudaSuccess) {
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new stand_in::Event{stand_in::current_gpu()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = stand_in::lock();
  stand_in::Stream& recorded = stand_in::resolve(stream);
  if (recorded.gpu != event->gpu)
    stand_in::fail("an event was recorded on another GPU than its own");
  *event = {event->gpu, &recorded, recorded.enqueued()};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = stand_in::lock();
  if (event->stream == nullptr) return cudaSuccess;
  return stand_in::note_poll(stand_in::advance(*event->stream, event->position))
             ? cudaSuccess
             : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  while (cudaEventQuery(event) != cudaSuccess) {
  }
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = stand_in::lock();
  if (event->stream == nullptr || event->stream == &stand_in::resolve(stream)) return cudaSuccess;
  stand_in::enqueue_polled(
      stream, [point = *event] { return stand_in::advance(*point.stream, point.position); });
  return cudaSuccess;
}

// Through MPI's profiling interface: a real GPU goes on while its host waits for a message.
extern "C" int MPI_Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  const auto lock = stand_in::lock();
  const int status = PMPI_Testall(count, requests, done, statuses);
  stand_in::note_poll(*done != 0);
  return status;
}
