#include "examples/program/train/dlrm.h"

#include <numeric>

namespace shardbag::program {
namespace {

std::vector<int> widths(int inputs, std::vector<int> hidden, int outputs) {
  hidden.insert(hidden.begin(), inputs);
  hidden.push_back(outputs);
  return hidden;
}

}  // namespace

Dlrm::Dlrm(Backend& backend, DenseMath& math, Parameters& parameters, const DlrmShape& shape,
           int numbers, int categories, int64_t max_samples)
    : math_(math),
      dim_(shape.dim),
      count_(categories + 1),
      pairs_(count_ * categories / 2),
      bottom_(backend, math, parameters, widths(numbers, shape.bottom_layers, dim_), max_samples),
      top_(backend, math, parameters, widths(dim_ + pairs_, shape.top_layers, 1), max_samples),
      vectors_(backend, max_samples, int64_t{count_} * dim_),
      products_(backend, max_samples, int64_t{count_} * count_),
      top_input_(backend, max_samples, dim_ + pairs_),
      bottom_columns_(backend),
      product_of_pair_(backend),
      pair_of_product_(backend) {
  std::vector<int32_t> bottom_columns(dim_);
  std::iota(bottom_columns.begin(), bottom_columns.end(), 0);
  std::vector<int32_t> product_of_pair;
  std::vector<int32_t> pair_of_product(static_cast<size_t>(count_) * count_, -1);
  for (int a = 0; a < count_; ++a) {
    for (int b = 0; b < a; ++b) {
      const auto pair = static_cast<int32_t>(product_of_pair.size());
      pair_of_product[a * count_ + b] = pair_of_product[b * count_ + a] = pair;
      product_of_pair.push_back(a * count_ + b);
    }
  }
  bottom_columns_ = Buffer<int32_t>::holding(backend, bottom_columns);
  product_of_pair_ = Buffer<int32_t>::holding(backend, product_of_pair);
  pair_of_product_ = Buffer<int32_t>::holding(backend, pair_of_product);
}

void Dlrm::forward_bottom(const Matrix& numbers) {
  bottom_.forward(numbers, vectors_.of(numbers.rows).left(dim_));
}

void Dlrm::forward_top(const Matrix& logits) {
  const int64_t samples = logits.rows;
  const Matrix vectors = vectors_.of(samples);
  const Matrix products = products_.of(samples);
  const Matrix top_input = top_input_.of(samples);

  const Matrix stacked = vectors.each_row_as(count_);
  math_.multiply(stacked, stacked.t(), products.each_row_as(count_), samples);
  math_.apply(PickColumns{top_input.left(dim_), vectors, bottom_columns_.data()});
  math_.apply(PickColumns{without_bottom(top_input), products, product_of_pair_.data()});
  top_.forward(top_input, logits);
}

void Dlrm::backward(const Matrix& numbers, const Matrix& logit_gradients) {
  const int64_t samples = numbers.rows;
  const Matrix d_vectors = vectors_.gradient_of(samples);
  const Matrix d_products = products_.gradient_of(samples);
  const Matrix d_top_input = top_input_.gradient_of(samples);

  top_.backward(top_input_.of(samples), logit_gradients, d_top_input);
  // A pair's gradient goes to both sides of the diagonal, so one product serves both vectors.
  math_.apply(PickColumns{d_products, without_bottom(d_top_input), pair_of_product_.data()});
  math_.multiply(d_products.each_row_as(count_), vectors_.of(samples).each_row_as(count_),
                 d_vectors.each_row_as(count_), samples);
  math_.apply(Accumulate{d_vectors.left(dim_), d_top_input});
  bottom_.backward(numbers, d_vectors.left(dim_), std::nullopt);
}

}  // namespace shardbag::program
