#pragma once

#include <array>
#include <chrono>

#include "comm/transport.h"
#include "shardbag/embeddings.h"

namespace shardbag {

enum class Stage {
  count_ids,
  exchange_sizes,
  pack_ids,
  exchange_ids,
  load_cache,
  look_up,
  exchange_vectors,
  combine,
  pack_gradients,
  exchange_gradients,
  update,
  save,
  load,
};

/// Times the stages of all calls, and names them for the device's profiler.
class Stages {
 public:
  Stages(Backend& backend, Transport& transport, const Options& options)
      : backend_(backend), transport_(transport), options_(options) {}

  /// A stage that throws is not counted.
  template <class Body>
  void run(Stage stage, Body body) {
    const auto begin = std::chrono::steady_clock::now();
    const Range range(backend_, stage);
    body();
    finish(stage, begin);
  }

  [[nodiscard]] std::vector<StageTime> times() const;

 private:
  class Range {
   public:
    Range(Backend& backend, Stage stage);
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;
    ~Range() { backend_.end_range(); }

   private:
    Backend& backend_;
  };

  void finish(Stage stage, std::chrono::steady_clock::time_point begin);

  Backend& backend_;
  Transport& transport_;
  const Options& options_;
  std::array<StageTime, static_cast<size_t>(Stage::load) + 1> times_{};
};

}  // namespace shardbag
