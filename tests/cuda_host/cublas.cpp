#include <cblas.h>
#include <cublas_v2.h>

struct cublasContext {
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  openblas_set_num_threads(1);
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "invalid value";
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int batch) {
  // Matrices are column-major, so a leading dimension is at least a column's height.
  const auto [a_rows, a_columns] = op_a == CUBLAS_OP_N ? std::pair(m, k) : std::pair(k, m);
  const auto [b_rows, b_columns] = op_b == CUBLAS_OP_N ? std::pair(k, n) : std::pair(n, k);
  if (std::min({m, n, k, batch}) < 1 || lda < a_rows || ldb < b_rows || ldc < m)
    return CUBLAS_STATUS_INVALID_VALUE;
  const auto bytes = [](int rows, int columns, size_t lead) {
    return ((columns - 1) * lead + rows) * sizeof(float);
  };
  const size_t a_bytes = bytes(a_rows, a_columns, lda);
  const size_t b_bytes = bytes(b_rows, b_columns, ldb);

  stand_in::enqueue(handle->stream, [=, scale = *alpha, keep = *beta] {
    for (int item = 0; item < batch; ++item) {
      stand_in::require_on_gpu(a + item * stride_a, a_bytes, "cuBLAS");
      stand_in::require_on_gpu(b + item * stride_b, b_bytes, "cuBLAS");
      stand_in::require_on_gpu(c + item * stride_c, bytes(m, n, ldc), "cuBLAS");
      cblas_sgemm(CblasColMajor, op_a == CUBLAS_OP_N ? CblasNoTrans : CblasTrans,
                  op_b == CUBLAS_OP_N ? CblasNoTrans : CblasTrans, m, n, k, scale,
                  a + item * stride_a, lda, b + item * stride_b, ldb, keep, c + item * stride_c,
                  ldc);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
