#pragma once

#include "tests/ranks/random_model.h"
#include "tests/support/temp_folder.h"

namespace shardbag::test {

using Bits = std::vector<uint32_t>;
Bits bits_of(const Floats& values);

/// A folder that all ranks use. Rank 0 removes it once they are all done.
class SharedFolder {
 public:
  SharedFolder();
  ~SharedFolder() { MPI_Barrier(MPI_COMM_WORLD); }

  [[nodiscard]] std::filesystem::path operator/(const std::string& name) const {
    return root_ + name;
  }

 private:
  TempFolder own_;
  std::string root_ = own_.path("");
};

/// Rank 0 runs `body` while the others wait.
template <class Body>
void on_first_rank(Body body) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (world_rank() == 0) body();
  MPI_Barrier(MPI_COMM_WORLD);
}

/// The first ranks of the world. The others get `MPI_COMM_NULL`.
class FirstRanks {
 public:
  explicit FirstRanks(int count);
  FirstRanks(const FirstRanks&) = delete;
  FirstRanks& operator=(const FirstRanks&) = delete;
  ~FirstRanks();

  MPI_Comm comm = MPI_COMM_NULL;
};

/// Trains a model on numbered batches, each of which is the same in every run.
class Runner {
 public:
  explicit Runner(RandomModel model, MPI_Comm comm = MPI_COMM_WORLD);

  Embeddings* operator->() { return &embeddings_; }

  /// Only rank 0 has samples, so that the global batch is the same on any rank count.
  void feed_only_first_rank() { only_first_rank_ = true; }

  void prefetch(int number) { embeddings_.prefetch(batch(number)); }
  /// These return the outputs.
  Floats look_up(int number);
  Floats forward(int number, bool is_prefetched = false);
  Floats step(int number, bool is_prefetched = false);
  Gradients gradients(int number);

  /// Every row of every table, on every rank.
  Floats rows();

 private:
  Batch batch(int number);
  Outputs vectors(int number, bool are_random);

  RandomModel model_;
  Group group_;
  bool only_first_rank_ = false;
  Workbench bench_{1, my_gpu()};
  Embeddings embeddings_;
};

}  // namespace shardbag::test
