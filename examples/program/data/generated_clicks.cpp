#include "examples/program/data/generated_clicks.h"

#include <cmath>

#include "kernels/random.h"

namespace shardbag::program {
namespace {

constexpr int kNumbers = 4;
constexpr int kCategories = 8;
constexpr uint64_t kSampleKey = 1;
constexpr uint64_t kEffectKey = 2;

}  // namespace

SampleShape GeneratedClicks::shape(int64_t rows) {
  SampleShape shape{kNumbers, {}, rows};
  for (int c = 1; c <= kCategories; ++c) shape.categories.push_back("C" + std::to_string(c));
  return shape;
}

void GeneratedClicks::add_sample(int64_t number, Samples& samples) const {
  const RowRandom random(kSampleKey, number, 0);
  int draws = 0;
  const auto unit = [&] { return random.uniform(draws++, 0.5F) + 0.5F; };

  float logit = -1;
  for (int n = 0; n < kNumbers; ++n) {
    samples.numbers.push_back(random.uniform(draws++, 1.7F));
    logit += samples.numbers.back() * (n % 2 == 0 ? 0.2F : -0.2F);
  }
  for (int c = 0; c < kCategories; ++c) {
    // Category c has 4^(c+1) values, drawn with a chance of about 1 / value.
    const auto value = static_cast<int64_t>(std::pow(4.0F, static_cast<float>(c + 1) * unit()));
    samples.ids[c].push_back(static_cast<int64_t>(mix(c, value) % rows_));
    logit += RowRandom(kEffectKey, value, 0).uniform(c, 1.2F);
  }
  samples.labels.push_back(unit() < 1 / (1 + std::exp(-logit)) ? 1 : 0);
}

void GeneratedClicks::read(const BatchSlice& slice, Samples& samples) {
  samples.clear(kCategories);
  samples.global_count = lesser(slice.global_size, count_ - read_);
  for (int64_t i = slice.begin; i < lesser(slice.end, samples.global_count); ++i) {
    add_sample(first_ + read_ + i, samples);
  }
  read_ += samples.global_count;
}

}  // namespace shardbag::program
