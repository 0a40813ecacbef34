#pragma once

#include "examples/program/dense/mlp.h"

namespace shardbag::program {

struct DlrmShape {
  int dim = 16;
  std::vector<int> bottom_layers{64};  ///< Hidden widths; the last layer has `dim` outputs.
  std::vector<int> top_layers{64};     ///< Likewise; the last layer has one.
};

/// The dense part of DLRM (Naumov et al., 2019). A bottom MLP turns the numbers into one more
/// vector beside the embeddings. The top MLP gets that vector and the dot product of every pair.
class Dlrm {
 public:
  Dlrm(Backend& backend, DenseMath& math, Parameters& parameters, const DlrmShape& shape,
       int numbers, int categories, int64_t max_samples);

  /// Where the embeddings of `samples` samples go before `forward_top`.
  [[nodiscard]] Matrix embeddings(int64_t samples) const {
    return without_bottom(vectors_.of(samples));
  }
  /// Where their gradients are after `backward`.
  [[nodiscard]] Matrix embedding_gradients(int64_t samples) const {
    return without_bottom(vectors_.gradient_of(samples));
  }

  /// The bottom does not need the embeddings, so it can run while they travel.
  void forward_bottom(const Matrix& numbers);
  void forward_top(const Matrix& logits);
  void backward(const Matrix& numbers, const Matrix& logit_gradients);

 private:
  /// A row of values for each sample, and a row of their gradients.
  class Activations {
   public:
    Activations(Backend& backend, int64_t max_samples, int64_t width)
        : width_(width),
          values_(backend, max_samples * width),
          gradients_(backend, max_samples * width) {}

    [[nodiscard]] Matrix of(int64_t samples) const { return {values_.data(), samples, width_}; }
    [[nodiscard]] Matrix gradient_of(int64_t samples) const {
      return {gradients_.data(), samples, width_};
    }

   private:
    int64_t width_;
    Buffer<float> values_;
    Buffer<float> gradients_;
  };

  [[nodiscard]] Matrix without_bottom(const Matrix& all) const {
    if (all.rows == 0) return {};
    return {all.data + dim_, all.rows, all.columns - dim_, all.stride};
  }

  DenseMath& math_;
  int dim_;
  int count_;  ///< Of vectors in a sample.
  int pairs_;
  Mlp bottom_;
  Mlp top_;
  Activations vectors_;    ///< The bottom's output, then the embeddings.
  Activations products_;   ///< Each vector with each.
  Activations top_input_;  ///< The bottom's output, then the products below the diagonal.
  Buffer<int32_t> bottom_columns_;
  Buffer<int32_t> product_of_pair_;
  Buffer<int32_t> pair_of_product_;
};

}  // namespace shardbag::program
