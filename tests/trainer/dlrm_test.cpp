#include "examples/program/train/dlrm.h"

#include "tests/support/workbench.h"

namespace shardbag::test {
namespace {

using namespace program;

constexpr int kSamples = 3;
constexpr int kNumbers = 2;
constexpr int kCategories = 3;
constexpr int kDim = 4;

class DlrmTest : public testing::Test {
 protected:
  DlrmTest() {
    parameters.place();
    const Matrix embeddings = dlrm.embeddings(kSamples);
    for (int64_t row = 0; row < kSamples; ++row) {
      const std::span<float> values = bench.put_floats(random.floats(embeddings.columns));
      bench->copy(&embeddings(row, 0), values.data(), embeddings.columns * 4);
    }
  }

  float get(float* value) { return bench.get_floats(std::span(value, 1))[0]; }

  /// The loss whose gradients with respect to the logits are `logit_gradients`.
  double loss_with(float* value, float changed) {
    bench->copy(value, &changed, sizeof changed);
    dlrm.forward_bottom(numbers);
    dlrm.forward_top({logits.data(), kSamples, 1});
    const Floats got = bench.get_floats(logits);
    return dot({got.begin(), got.end()}, {logit_gradients.begin(), logit_gradients.end()});
  }

  void expect_slope(float* value, float* gradient) {
    constexpr float kStep = 1e-3F;
    const float start = get(value);
    const double slope =
        (loss_with(value, start + kStep) - loss_with(value, start - kStep)) / (2 * kStep);
    loss_with(value, start);
    EXPECT_NEAR(get(gradient), slope, 5e-4);
    largest_slope = std::max(largest_slope, std::abs(slope));
  }

  Workbench bench;
  Random random{4};
  std::unique_ptr<DenseMath> math =
      settings().device == Device::cuda ? make_cuda_math(*bench) : make_cpu_math(2);
  Parameters parameters{*bench, 1};
  Dlrm dlrm{*bench, *math, parameters, {kDim, {5}, {6, 3}}, kNumbers, kCategories, kSamples};
  Matrix numbers{bench.put_floats(random.floats(int64_t{kSamples} * kNumbers)).data(), kSamples,
                 kNumbers};
  std::span<float> logits = bench.put_floats(Floats(kSamples));
  Floats logit_gradients{1, -2, 1.5};
  double largest_slope = 0;
};

TEST_F(DlrmTest, GradientsMatchFiniteDifferences) {
  dlrm.forward_bottom(numbers);
  dlrm.forward_top({logits.data(), kSamples, 1});
  dlrm.backward(numbers, {bench.put_floats(logit_gradients).data(), kSamples, 1});

  const Matrix embeddings = dlrm.embeddings(kSamples);
  for (int64_t row = 0; row < kSamples; ++row) {
    for (int64_t c = 0; c < embeddings.columns; ++c)
      expect_slope(&embeddings(row, c), &dlrm.embedding_gradients(kSamples)(row, c));
  }
  EXPECT_GT(std::exchange(largest_slope, 0), 0.02);
  for (size_t i = 0; i < parameters.values().size(); ++i)
    expect_slope(&parameters.values()[i], &parameters.gradients()[i]);
  EXPECT_GT(largest_slope, 0.02);
}

TEST(DenseMath, ProductsThatAreCutIntoTasks) {
  constexpr int64_t kRows = 300;
  constexpr int64_t kInner = 200;
  Workbench bench;
  Random random(1);
  const auto math = settings().device == Device::cuda ? make_cuda_math(*bench) : make_cpu_math(3);
  const Floats a = random.floats(kRows * kInner);
  const Floats b = random.floats(kInner * kInner);
  for (const bool transposed : {false, true}) {
    const std::span<float> out = bench.put_floats(Floats(kRows * kInner));
    float* stored = bench.put_floats(a).data();
    math->multiply(transposed ? Matrix{stored, kInner, kRows}.t() : Matrix{stored, kRows, kInner},
                   {bench.put_floats(b).data(), kInner, kInner}, {out.data(), kRows, kInner}, 1);
    Vector want(kRows * kInner);
    for (int64_t i = 0; i < kRows * kInner; ++i) {
      const int64_t row = i / kInner;
      for (int64_t k = 0; k < kInner; ++k)
        want[i] += a[transposed ? k * kRows + row : row * kInner + k] * b[k * kInner + i % kInner];
    }
    EXPECT_TRUE(close_to(bench.get_floats(out), want));
  }
}

}  // namespace
}  // namespace shardbag::test
