// Runs a kernel one warp at a time, with a fiber for each lane. The seed in SHARDBAG_HOST_SEED
// orders the warps and the lanes. There is no shared memory or block barrier, as no kernel has one.
#include <cuda_runtime.h>
#include <sys/mman.h>

#include <array>
#include <numeric>
#include <random>
#include <vector>

#include <boost/context/fiber.hpp>

dim3 threadIdx;
dim3 blockIdx;

namespace stand_in {
namespace {

namespace context = boost::context;

constexpr int kLanes = 32;
constexpr size_t kStackBytes = size_t{256} << 10;

struct KeptStack {
  void deallocate(context::stack_context& /*stack*/) {}
};

class Warp {
 public:
  Warp() {
    std::iota(order_.begin(), order_.end(), 0);
    for (int lane = 0; lane < kLanes; ++lane) {
      context::stack_context stack;
      stack.size = kStackBytes;
      stack.sp = stacks_ + (lane + 1) * kStackBytes;
      lanes_[lane].fiber = context::fiber(
          std::allocator_arg, context::preallocated(stack.sp, stack.size, stack), KeptStack(),
          [this](context::fiber&& caller) { return serve(std::move(caller)); });
    }
  }

  void run_grid(unsigned blocks, unsigned block_size, const Kernel& kernel) {
    const unsigned warps_per_block = (block_size + kLanes - 1) / kLanes;
    std::vector<uint64_t> warps(uint64_t{blocks} * warps_per_block);
    std::iota(warps.begin(), warps.end(), 0);
    std::shuffle(warps.begin(), warps.end(), random_);
    std::shuffle(order_.begin(), order_.end(), random_);
    kernel_ = &kernel;
    begin_checking_accesses(Region::of(stacks_, kLanes * kStackBytes),
                            Region::of(kernel.call.get(), kernel.call_bytes));
    for (const uint64_t warp : warps) {
      blockIdx = dim3(warp / warps_per_block, 0, 0);
      run(warp % warps_per_block * kLanes, block_size);
    }
    end_checking_accesses();
  }

  float shuffle(unsigned mask, float value, int source) {
    if ((mask >> current_ & 1) == 0 || (mask >> source & 1) == 0)
      fail("a shuffle's mask lacks its own lane or its source");
    Lane& lane = lanes_[current_];
    lane.state = State::waiting;
    lane.mask = mask;
    lane.given = value;
    lane.source = source;
    release_if_all_wait(mask);
    scheduler_ = std::move(scheduler_).resume();
    return lane.taken;
  }

 private:
  enum class State { ready, waiting, finished };

  struct Lane {
    context::fiber fiber;
    State state = State::finished;
    unsigned mask = 0;
    int source = 0;
    float given = 0;
    float taken = 0;
  };

  context::fiber serve(context::fiber&& caller) {
    scheduler_ = std::move(caller);
    while (kernel_ != nullptr) {
      kernel_->run(kernel_->call.get());
      lanes_[current_].state = State::finished;
      scheduler_ = std::move(scheduler_).resume();
    }
    return std::move(scheduler_);
  }

  void release_if_all_wait(unsigned mask) {
    for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
      const Lane& lane = lanes_[__builtin_ctz(rest)];
      if (lane.state != State::waiting || lane.mask != mask) return;
    }
    for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
      Lane& lane = lanes_[__builtin_ctz(rest)];
      lane.taken = lanes_[lane.source].given;
      lane.state = State::ready;
    }
  }

  void run(unsigned first_thread, unsigned block_size) {
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      lanes_[lane].state = first_thread + lane < block_size ? State::ready : State::finished;
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (const int lane : order_) {
        if (lanes_[lane].state != State::ready) continue;
        current_ = lane;
        threadIdx = dim3(first_thread + lane, 0, 0);
        lanes_[lane].fiber = std::move(lanes_[lane].fiber).resume();
        moved = true;
      }
    }
    for (const Lane& lane : lanes_) {
      if (lane.state != State::finished) fail("a shuffle waits for lanes that never reach it");
    }
  }

  char* stacks_ = static_cast<char*>(mmap(nullptr, kLanes* kStackBytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::array<Lane, kLanes> lanes_;
  std::array<int, kLanes> order_{};
  std::mt19937_64 random_{static_cast<uint64_t>(setting("SHARDBAG_HOST_SEED", 0))};
  context::fiber scheduler_;
  const Kernel* kernel_ = nullptr;
  int current_ = 0;
};

// Never destroyed, so that no fiber is ever unwound.
Warp& the_warp() {
  static auto* const warp = new Warp;
  return *warp;
}

}  // namespace

float shuffle(unsigned mask, float value, int source) {
  return the_warp().shuffle(mask, value, source);
}

cudaError_t launch(const cudaLaunchConfig_t& config, const Kernel& kernel) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1)
    fail("only one dimension is supported");
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > 1024)
    return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > size_t{48} << 10) return cudaErrorInvalidValue;
  enqueue(config.stream, [=] { the_warp().run_grid(grid.x, block.x, kernel); });
  return cudaSuccess;
}

}  // namespace stand_in
