#pragma once

#include <array>
#include <vector>

#include <gtest/gtest.h>

#include "shardbag/c_api.h"

// These callers leave out the members that they do not need, as C programs do.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace shardbag::test {

using Floats = std::vector<float>;

#define EXPECT_OK(call) EXPECT_EQ(call, SHARDBAG_OK) << shardbag_last_error()

inline void expect_bad_input(shardbag_status status, const char* text) {
  EXPECT_EQ(status, SHARDBAG_BAD_INPUT);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, shardbag_last_error());
}

/// For two ranks: a table of four rows that are 1, 2, 4 and 8, under SGD with a learning rate of 1.
/// Each rank's batch is the bags [0, 3] and [2].
class CApi : public testing::Test {
 protected:
  CApi() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    EXPECT_OK(shardbag_options_init(&options, sizeof options));
    options.optimizer = SHARDBAG_OPTIMIZER_SGD;
    options.learning_rate = 1;
    options.timeout_seconds = 60;
  }
  ~CApi() override { shardbag_destroy(embeddings); }

  shardbag_status create() {
    shardbag_destroy(embeddings);
    return shardbag_create(MPI_COMM_WORLD, &table, 1, &feature, 1, &options, &embeddings);
  }

  void start() {
    ASSERT_EQ(create(), SHARDBAG_OK) << shardbag_last_error();
    const Floats rows{1, 2, 4, 8};
    const auto [begin, end] = owned();
    EXPECT_OK(shardbag_write_rows(embeddings, "t", begin, rows.data() + begin, end - begin));
  }

  void train_step() {
    EXPECT_OK(shardbag_forward(embeddings, &batch, &outputs, nullptr));
    EXPECT_OK(shardbag_backward(embeddings, &gradients, nullptr));
  }

  std::array<int64_t, 2> owned() {
    int64_t begin = 0;
    int64_t end = 0;
    EXPECT_OK(shardbag_owned_rows(embeddings, "t", &begin, &end));
    return {begin, end};
  }

  Floats whole_table() {
    Floats rows(4);
    const auto [begin, end] = owned();
    EXPECT_OK(shardbag_read_rows(embeddings, "t", begin, rows.data() + begin, end - begin));
    MPI_Allreduce(MPI_IN_PLACE, rows.data(), 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return rows;
  }

  int rank = 0;
  shardbag_embeddings* embeddings = nullptr;
  shardbag_table table{.struct_size = sizeof table, .name = "t", .rows = 4, .dim = 1};
  shardbag_feature feature{.struct_size = sizeof feature, .name = "f", .table = "t"};
  shardbag_options options{};

  std::array<int64_t, 3> ids{0, 3, 2};
  std::array<int32_t, 3> offsets{0, 2, 3};
  Floats pooled{0, 0};
  Floats pooled_gradients{1, 0.25};
  shardbag_batch batch{.struct_size = sizeof batch,
                       .samples = 2,
                       .indices = {ids.data(), 3, SHARDBAG_INT64},
                       .offsets = {offsets.data(), 3, SHARDBAG_INT32}};
  shardbag_outputs outputs{
      .struct_size = sizeof outputs, .pooled = pooled.data(), .pooled_size = 2};
  shardbag_gradients gradients{
      .struct_size = sizeof gradients, .pooled = pooled_gradients.data(), .pooled_size = 2};
};

}  // namespace shardbag::test
