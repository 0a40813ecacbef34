// Callers that were built with an older or a newer header.
#include "tests/hosts/c/fixture.h"

namespace shardbag::test {
namespace {

// The layout of release 0.1. A later one may add members after these, and must change none.
#define KEEPS(type, member, end) \
  static_assert(offsetof(type, member) + sizeof(type::member) == (end))
// NOLINTBEGIN(bugprone-sizeof-expression)
KEEPS(shardbag_table, start_range, 48);
KEEPS(shardbag_feature, table, 32);
KEEPS(shardbag_options, wait_after_stages, 160);
KEEPS(shardbag_batch, sample_weights, 88);
KEEPS(shardbag_outputs, unpooled_size, 48);
KEEPS(shardbag_gradients, sample_weights_size, 64);
KEEPS(shardbag_stats, buffer_growths, 56);
KEEPS(shardbag_cache_stats, bytes_written, 48);
KEEPS(shardbag_stage_time, seconds, 32);
KEEPS(shardbag_attachment, size, 32);
KEEPS(shardbag_save_options, attachment_count, 32);
KEEPS(shardbag_checkpoint_info, attachment_count, 80);
// NOLINTEND(bugprone-sizeof-expression)

TEST_F(CApi, OlderOptionsGetTheDefaultsForWhatTheyLack) {
  options.struct_size = offsetof(shardbag_options, eps);
  options.eps = options.timeout_seconds = -1;  // These would be refused if they were read.
  options.read_only = 1;
  start();
  train_step();
  EXPECT_EQ(whole_table(), (Floats{-1, 2, 3.5, 6}));
}

TEST_F(CApi, OlderTablesAreReadAtTheirOwnStride) {
  struct Older {
    size_t struct_size;
    const char* name;
    int64_t rows;
    int32_t dim;
    int32_t dtype;
  };
  const std::vector<Older> tables{{sizeof(Older), "other", 2, 3, SHARDBAG_FP16},
                                  {sizeof(Older), "t", 10, 5, SHARDBAG_FP32}};
  EXPECT_OK(shardbag_create(MPI_COMM_WORLD, reinterpret_cast<const shardbag_table*>(tables.data()),
                            2, &feature, 1, nullptr, &embeddings));
  EXPECT_EQ(owned()[1], 5 * (rank + 1));
}

TEST_F(CApi, NothingIsWrittenPastAnOlderStruct) {
  start();
  train_step();
  shardbag_stats stats{.struct_size = offsetof(shardbag_stats, bad_ids), .bad_ids = -5};
  EXPECT_OK(shardbag_get_stats(embeddings, &stats));
  EXPECT_EQ(stats.updates, 1);
  EXPECT_EQ(stats.ids, 3);
  EXPECT_EQ(stats.bad_ids, -5);

  options.eps = -5;
  EXPECT_OK(shardbag_options_init(&options, offsetof(shardbag_options, eps)));
  EXPECT_EQ(options.learning_rate, 0.01);
  EXPECT_EQ(options.eps, -5);
}

TEST_F(CApi, NewerOptionsPassUnlessTheySetWhatIsUnknown) {
  struct {
    shardbag_options known;
    int64_t later = -5;
  } newer;
  const auto create_with_newer = [&] {
    return shardbag_create(MPI_COMM_WORLD, &table, 1, &feature, 1, &newer.known, &embeddings);
  };
  EXPECT_OK(shardbag_options_init(&newer.known, sizeof newer));
  EXPECT_EQ(newer.later, 0);
  newer.later = 1;
  expect_bad_input(create_with_newer(), "members that this release of Shardbag does not have");
  newer.later = 0;
  EXPECT_OK(create_with_newer());
}

TEST_F(CApi, RefusesASizeThatWasNotSet) {
  table.struct_size = 0;
  expect_bad_input(create(), "tables[0] has a struct_size of 0");
}

}  // namespace
}  // namespace shardbag::test
