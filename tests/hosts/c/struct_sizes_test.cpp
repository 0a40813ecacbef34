// Callers that were built with an older or a newer header.
#include "runtime/c/sized_structs.h"
#include "tests/hosts/c/fixture.h"

namespace shardbag {

// No struct of the API has grown yet, so these stand for one before and after it has.
struct Older {
  size_t struct_size;
  int64_t first;
};

struct Grown {
  size_t struct_size;
  int64_t first;
  int64_t added;
};

template <>
inline constexpr size_t c::kFirstSize<Grown> = sizeof(Older);

}  // namespace shardbag

namespace shardbag::test {
namespace {

// The layout of release 0.1. A later one may add members after these, and must change none.
#define KEEPS(type, member, end)                                          \
  static_assert(offsetof(type, member) + sizeof(type::member) == (end) && \
                c::kFirstSize<type> == (end))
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

TEST(OlderStruct, GetsTheDefaultsForWhatItLacks) {
  const Grown given{.struct_size = sizeof(Older), .first = 1, .added = -5};
  const Grown read = c::read_struct(&given, "given", {.first = 7, .added = 8});
  EXPECT_EQ(read.first, 1);
  EXPECT_EQ(read.added, 8);
}

TEST(OlderStruct, IsReadAtItsOwnStrideInAnArray) {
  const std::array<Older, 2> given{{{sizeof(Older), 1}, {sizeof(Older), 2}}};
  const std::vector<Grown> read =
      c::read_structs(reinterpret_cast<const Grown*>(given.data()), given.size(), "given");
  EXPECT_EQ(read.at(0).added, 0);
  EXPECT_EQ(read.at(1).first, 2);
}

TEST(OlderStruct, HasNothingWrittenPastIt) {
  Grown out{.struct_size = sizeof(Older), .added = -5};
  c::write_struct({.first = 1, .added = 2}, &out, "out");
  EXPECT_EQ(out.struct_size, sizeof(Older));
  EXPECT_EQ(out.first, 1);
  EXPECT_EQ(out.added, -5);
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

TEST_F(CApi, RefusesASizeThatNoReleaseHad) {
  for (const size_t size : {sizeof(void*), c::kFirstSize<shardbag_options> - sizeof(size_t)}) {
    shardbag_options fresh{};
    expect_bad_input(shardbag_options_init(&fresh, size), "options has a struct_size of");
    options.struct_size = size;
    expect_bad_input(create(), "options has a struct_size of");
  }
  options.struct_size = sizeof options;
  start();
  shardbag_stats stats{.struct_size = sizeof(void*)};
  expect_bad_input(shardbag_get_stats(embeddings, &stats), "stats has a struct_size of 8");
}

}  // namespace
}  // namespace shardbag::test
