#include <cblas.h>

#include "examples/program/dense/dense_math.h"
#include "kernels/cpu/threads.h"

namespace shardbag::program {
namespace {

// Below these, a task costs more to hand out than to do.
constexpr int64_t kElementsPerTask = 1 << 15;
constexpr int64_t kProductsPerTask = 1 << 21;
// Fewer rows would spend the time on packing the other matrix again.
constexpr int64_t kMinRowsPerTask = 128;

class CpuMath final : public DenseMath {
 public:
  // OpenBLAS's own threads and OpenMP's would spin against each other.
  explicit CpuMath(int threads) : threads_(threads) { openblas_set_num_threads(1); }

  void multiply(const Matrix& a, const Matrix& b, const Matrix& out, int64_t batch) override {
    const int64_t inner = a.transposed ? a.rows : a.columns;
    const auto multiply_rows = [&](int64_t item, int64_t begin, int64_t end) {
      cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                  b.transposed ? CblasTrans : CblasNoTrans, static_cast<blasint>(end - begin),
                  static_cast<blasint>(out.columns), static_cast<blasint>(inner), 1,
                  a.data + item * a.batch_stride + begin * (a.transposed ? 1 : a.stride),
                  static_cast<blasint>(a.stride), b.data + item * b.batch_stride,
                  static_cast<blasint>(b.stride), 0, &out(begin, 0) + item * out.batch_stride,
                  static_cast<blasint>(out.stride));
    };
    // Tasks depend on the shapes alone, so the thread count does not change the bits.
    const int64_t rows_per_task = ceil_div(kProductsPerTask, out.columns * inner);
    if (batch == 1) {
      cpu::parallel_ranges(threads_, out.rows, greater(rows_per_task, kMinRowsPerTask),
                           [&](int64_t begin, int64_t end, int) { multiply_rows(0, begin, end); });
    } else {
      cpu::parallel_ranges(threads_, batch, ceil_div(rows_per_task, out.rows),
                           [&](int64_t begin, int64_t end, int) {
                             for (int64_t item = begin; item < end; ++item)
                               multiply_rows(item, 0, out.rows);
                           });
    }
  }

  void apply(const Elementwise& step) override {
    std::visit([this](const auto& known) { for_each_element(known); }, step);
  }

 private:
  template <class Step>
  void for_each_element(const Step& shared) const {
    const int64_t grain = ceil_div(kElementsPerTask, shared.out.columns);
    cpu::parallel_ranges(threads_, shared.out.rows, grain, [&](int64_t begin, int64_t end, int) {
      const Step step = shared;  // A copy that the stores cannot alias.
      for (int64_t row = begin; row < end; ++row) {
#pragma omp simd
        for (int64_t column = 0; column < step.out.columns; ++column) step(row, column);
      }
    });
  }

  int threads_;
};

}  // namespace

std::unique_ptr<DenseMath> make_cpu_math(int threads) {
  return std::make_unique<CpuMath>(threads);
}

}  // namespace shardbag::program
