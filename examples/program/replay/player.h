#pragma once

#include "comm/group.h"
#include "examples/program/replay/case_file.h"
#include "kernels/buffer.h"

namespace shardbag::program {

struct PlayedBatch {
  std::vector<Vectors> outputs;  ///< For each feature.
  std::optional<std::vector<float>> sample_weight_gradients;
};

/// Moves recorded batches to the device, and runs them through the public interface.
class Player {
 public:
  Player(Group& group, Backend& backend, Embeddings& embeddings, const Case& recorded)
      : group_(group), backend_(backend), embeddings_(embeddings), case_(recorded) {}

  /// Collective.
  PlayedBatch play(const RecordedBatch& batch);

 private:
  /// A batch's vectors as the runtime lays them out: the pooled matrix, then the unpooled ones.
  using Packed = std::vector<float>;

  struct Place {
    int64_t first;
    int64_t stride;
    int64_t rows;
  };

  template <class Narrow, class Wide>
  Array upload(const std::vector<Wide>& values, DType type);
  Batch upload(const RecordedBatch& batch);
  [[nodiscard]] std::vector<Place> places_of(const RecordedBatch& batch) const;
  void pack_gradients(const RecordedBatch& batch, const std::vector<Vectors>& gradients,
                      Packed& packed) const;

  Group& group_;
  Backend& backend_;
  Embeddings& embeddings_;
  const Case& case_;
  std::vector<Buffer<std::byte>> uploads_;
};

}  // namespace shardbag::program
