#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardbag::test {

double stored_as(DType type, double value) {
  if (type == DType::fp32 || value == 0 || !std::isfinite(value)) return static_cast<float>(value);
  const bool is_fp16 = type == DType::fp16;
  const int exponent = std::max(std::ilogb(value), is_fp16 ? -14 : -126);
  const double spacing = std::ldexp(1.0, exponent - (is_fp16 ? 10 : 7));
  const double rounded = std::nearbyint(value / spacing) * spacing;
  return std::abs(rounded) >= (is_fp16 ? 0x1p16 : 0x1p128) ? rounded * INFINITY : rounded;
}

double tolerance_of(DType type) {
  if (type == DType::fp32) return 5e-5;
  return type == DType::fp16 ? 2e-3 : 1.6e-2;
}

void add_scaled(Vector& sum, const Vector& more, double weight) {
  sum.resize(more.size());
  for (size_t c = 0; c < more.size(); ++c) sum[c] += weight * more[c];
}

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

ReferenceTable::ReferenceTable(DType type, int dim, const std::vector<float>& values)
    : type_(type),
      rows_(values.size() / dim, Vector(dim)),
      first_moments_(rows_),
      second_moments_(rows_) {
  for (size_t i = 0; i < values.size(); ++i) rows_[i / dim][i % dim] = stored_as(type, values[i]);
}

Vector ReferenceTable::values() const {
  Vector all;
  for (const Vector& row : rows_) all.insert(all.end(), row.begin(), row.end());
  return all;
}

void ReferenceTable::add_gradient(std::int64_t row, const Vector& gradient, double weight) {
  add_scaled(gradients_[row], gradient, weight);
}

void ReferenceTable::update(const Optimizer& optimizer, int step) {
  using enum OptimizerKind;
  const OptimizerKind kind = optimizer.kind;
  for (const auto& [row, g] : gradients_) {
    const double mean_square = dot(g, g) / static_cast<double>(g.size());
    for (size_t c = 0; c < g.size(); ++c) {
      const double square =
          kind == rowwise_adagrad || kind == rowwise_adam ? mean_square : g[c] * g[c];
      double& m = first_moments_[row][c];
      double& v = second_moments_[row][c];
      double direction = g[c];
      if (kind == adagrad || kind == rowwise_adagrad) {
        v += square;
        direction = g[c] / (std::sqrt(v) + optimizer.eps);
      } else if (kind != sgd) {
        m = optimizer.beta1 * m + (1 - optimizer.beta1) * g[c];
        v = optimizer.beta2 * v + (1 - optimizer.beta2) * square;
        direction = m / (1 - std::pow(optimizer.beta1, step)) /
                    (std::sqrt(v / (1 - std::pow(optimizer.beta2, step))) + optimizer.eps);
      }
      double& w = rows_[row][c];
      w = stored_as(type_, w - optimizer.learning_rate * (direction + optimizer.weight_decay * w));
    }
  }
  gradients_.clear();
}

}  // namespace shardbag::test
