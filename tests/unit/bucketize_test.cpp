#include "shardbag/bucketize.h"

#include "tests/support/workbench.h"

namespace shardbag::test {
namespace {

struct Problem {
  std::vector<Boundaries> features;
  Ids batch_sizes;
  Ids offsets;
  Ids indices;
  BucketizeOptions options{};
  DType index_type = DType::int64;
  DType offset_type = DType::int64;
  DType weight_type = DType::fp32;
};

struct Buckets {
  Ids lengths, indices, positions, permutation;
  Floats weights;
  int64_t bad_ids = 0;
};

float weight_of(int64_t position) {
  return static_cast<float>(position % 2048);
}

Buckets bucketize(Problem problem) {
  Workbench bench;
  const size_t ids = problem.indices.size();
  const size_t lengths = (problem.features[0].size() - 1) * (problem.offsets.size() - 1);
  Floats weights;
  for (int64_t i = 0; i < std::ssize(problem.indices); ++i) weights.push_back(weight_of(i));
  const MutableArray indices = bench.put(problem.indices, problem.index_type);
  const BucketizeInput input{problem.batch_sizes, as_input(indices),
                             as_input(bench.put(problem.offsets, problem.offset_type)),
                             as_input(bench.put(weights, problem.weight_type))};
  const BucketizeOutput output{
      bench.put(Ids(lengths, -7), problem.offset_type), bench.put(Ids(ids, -7), problem.index_type),
      bench.put(Floats(ids), problem.weight_type), bench.put(Ids(ids, -7), problem.offset_type),
      bench.put(Ids(ids, -7), problem.index_type)};
  problem.options.device = settings().device;
  const BucketizeResult result = Bucketizer(problem.features, problem.options).run(input, output);

  EXPECT_EQ(bench.get_ints(indices), problem.indices);
  Buckets got{bench.get_ints(output.lengths),          bench.get_ints(output.indices),
              bench.get_ints(output.positions),        bench.get_ints(output.permutation),
              bench.get_floats(output.sample_weights), result.bad_ids};
  got.indices.resize(result.ids);
  got.positions.resize(result.ids);
  got.weights.resize(result.ids);
  return got;
}

Buckets reference(const Problem& problem) {
  struct Entry {
    int64_t from, id, position;
  };
  const size_t bags = problem.offsets.size() - 1;
  std::vector<std::vector<Entry>> cells((problem.features[0].size() - 1) * bags);
  Buckets want;
  for (size_t f = 0, bag = 0; f < problem.features.size(); ++f) {
    const Boundaries& edges = problem.features[f];
    for (int64_t sample = 0; sample < problem.batch_sizes[f]; ++sample, ++bag) {
      for (int64_t i = problem.offsets[bag]; i < problem.offsets[bag + 1]; ++i) {
        int64_t id = problem.indices[i];
        if (id < 0 || id >= edges.back()) {
          ++want.bad_ids;
          if (problem.options.on_bad_id == OnBadId::skip) continue;
          id = 0;
        }
        const auto edge = std::upper_bound(edges.begin(), edges.end(), id) - 1;
        cells[(edge - edges.begin()) * bags + bag].push_back(
            {i, problem.options.keep_ids ? id : id - *edge, i - problem.offsets[bag]});
      }
    }
  }
  want.permutation.assign(problem.indices.size(), -1);
  for (const std::vector<Entry>& cell : cells) {
    want.lengths.push_back(std::ssize(cell));
    for (const Entry& entry : cell) {
      want.permutation[entry.from] = std::ssize(want.indices);
      want.indices.push_back(entry.id);
      want.positions.push_back(entry.position);
      want.weights.push_back(weight_of(entry.from));
    }
  }
  return want;
}

void expect_as_reference(const Problem& problem) {
  const Buckets got = bucketize(problem);
  const Buckets want = reference(problem);
  EXPECT_EQ(got.lengths, want.lengths);
  EXPECT_EQ(got.indices, want.indices);
  EXPECT_EQ(got.positions, want.positions);
  EXPECT_EQ(got.permutation, want.permutation);
  EXPECT_EQ(got.weights, want.weights);
  EXPECT_EQ(got.bad_ids, want.bad_ids);
}

Problem random_problem(Random& random, int64_t buckets, int64_t rows, int64_t most_samples) {
  Problem problem;
  problem.offsets = {0};
  for (int64_t f = random.below(3); f >= 0; --f) {
    problem.features.push_back(random.boundaries(rows, buckets));
    problem.batch_sizes.push_back(
        random.pick({int64_t{0}, most_samples / 2, most_samples, most_samples}));
    const Ids offsets = random.offsets(problem.batch_sizes.back());
    const int64_t before = problem.offsets.back();
    for (size_t bag = 1; bag < offsets.size(); ++bag)
      problem.offsets.push_back(before + offsets[bag]);
  }
  problem.indices = random.ids(problem.offsets.back(), rows);
  return problem;
}

TEST(Bucketize, EachFeatureHasItsOwnBoundaries) {
  const Buckets got = bucketize({{{0, 5, 15}, {0, 10, 13}}, {1, 1}, {0, 1, 2}, {12, 12}});
  EXPECT_EQ(got.lengths, (Ids{0, 0, 1, 1}));
  EXPECT_EQ(got.indices, (Ids{7, 2}));
}

TEST(Bucketize, EqualBoundariesMakeAnEmptyBucket) {
  const Buckets got = bucketize({{{0, 4, 4, 10}}, {1}, {0, 4}, {3, 4, 9, 1}});
  EXPECT_EQ(got.lengths, (Ids{2, 0, 2}));
  EXPECT_EQ(got.indices, (Ids{3, 1, 0, 5}));
  EXPECT_EQ(got.positions, (Ids{0, 3, 1, 2}));
  EXPECT_EQ(got.permutation, (Ids{0, 2, 3, 1}));
}

TEST(Bucketize, UniformBlocks) {
  const Buckets got = bucketize({{uniform_boundaries(10, 3)}, {1}, {0, 3}, {29, 10, 9}});
  EXPECT_EQ(got.lengths, (Ids{1, 1, 1}));
  EXPECT_EQ(got.indices, (Ids{9, 0, 9}));
}

TEST(Bucketize, MatchesTheReferenceForEveryPairingAndRule) {
  for (int seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t rows = random.pick({1, 9, 1000});
    // The larger batches are cut into slices for several threads.
    Problem problem =
        random_problem(random, random.pick({1, 2, 3, 8, 64}), rows, random.pick({1, 7, 40, 1500}));
    problem.index_type = kIntTypes[seed % 2];
    problem.offset_type = kIntTypes[seed / 2 % 2];
    problem.weight_type = random.pick({DType::fp32, DType::fp16});
    problem.options = {.threads = random.pick({1, 3}),
                       .on_bad_id = static_cast<OnBadId>(seed % 3),
                       .keep_ids = random.chance(0.3)};
    for (int64_t& id : problem.indices) {
      if (problem.options.on_bad_id != OnBadId::error && random.chance(0.1))
        id = random.pick<int64_t>({-1, rows, INT32_MAX, INT32_MIN});
    }
    expect_as_reference(problem);
  }
}

TEST(Bucketize, FourThousandBucketsOfIdsAbove32Bits) {
  Random random(1);
  Problem problem = random_problem(random, 4096, int64_t{1} << 40, 60);
  ASSERT_GT(*std::max_element(problem.indices.begin(), problem.indices.end()), int64_t{1} << 39);
  expect_as_reference(problem);
  problem.features.assign(problem.features.size(), uniform_boundaries(int64_t{1} << 28, 4096));
  expect_as_reference(problem);
}

TEST(Bucketize, NamesTheFirstBadId) {
  const Problem problem{
      {{0, 5}, {0, 9}}, {1, 3}, {0, 1, 1, 2, 4}, {4, 8, (int64_t{1} << 32) + 1, -1}};
  EXPECT_TRUE(
      mentions(error_of([&] { bucketize(problem); }), {"feature 1", "sample 2", "4294967297"}));
}

TEST(Bucketize, RefusesBadOffsetsUnderEveryRule) {
  const std::vector<std::pair<Ids, std::string>> cases{
      {{1, 2, 3}, "offsets[0] is 1"},    {{0, -1, 3}, "fall from 0 to -1"},
      {{0, 1, 2}, "offsets[2] is 2"},    {{0, 2, 9}, "offsets[2] is 9"},
      {{0, INT64_MAX, 3}, "offsets[1]"}, {{0, 3}, "2 entries"}};
  for (const auto& bad : cases) {
    const Problem problem{{{0, 2, 5}}, {2}, bad.first, {0, 1, 2}, {.on_bad_id = OnBadId::skip}};
    EXPECT_TRUE(mentions(error_of([&] { bucketize(problem); }), {bad.second}));
  }
  EXPECT_TRUE(mentions(error_of([] {
                         bucketize({{{0, 5}}, {0}, {0}, {1}});
                       }),
                       {"offsets[0] is 0"}));
}

TEST(Bucketize, RefusesBadBoundaries) {
  const auto error_for = [](const std::vector<Boundaries>& features) {
    return error_of([&] { const Bucketizer bucketizer(features); });
  };
  EXPECT_TRUE(mentions(error_for({{0, 5, 3}}), {"fall from 5 to 3"}));
  EXPECT_TRUE(mentions(error_for({{1, 5}}), {"start at 1"}));
  EXPECT_TRUE(mentions(error_for({{0, 5}, {0, 1, 2}}), {"feature 1", "3 boundaries"}));
  EXPECT_TRUE(mentions(error_for({{0, 0}}), {"empty"}));
  EXPECT_TRUE(mentions(error_of([] { uniform_boundaries(INT64_MAX / 2, 3); }), {"3 buckets"}));
}

}  // namespace
}  // namespace shardbag::test
