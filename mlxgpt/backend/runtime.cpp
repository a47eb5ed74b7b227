// Hands MLX's matrix products to products.h, to tiles.h or to the OpenBLAS wheel, whose symbols
// carry a prefix, and holds the one function that kernel.h leaves out.

#include "products.h"

// With AVX-512, OpenBLAS has kernels of its own for small matrices.
#if defined(__AVX2__) && defined(__FMA__) && !defined(__AVX512F__)
#define TILES
#include "tiles.h"
#endif

template <typename T>
static void gather(const void* first, int64_t stride, int count, void* to) {
  const T* __restrict from = (const T*)first;
  T* __restrict run = (T*)to;
  if (stride == 0) {
    for (int i = 0; i < count; ++i) run[i] = *from;
  } else {
    for (int i = 0; i < count; ++i) run[i] = from[i * stride];
  }
}

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112, FEW_ROWS = 32 };
const float MARK = -0x1p100f;  // as in joined.py

extern "C" {

void mlxgpt_gather(const void* first, int size, int64_t stride, int count, void* to) {
  if (size == 4) gather<uint32_t>(first, stride, count, to);
  if (size == 2) gather<uint16_t>(first, stride, count, to);
  if (size == 1) gather<uint8_t>(first, stride, count, to);
  if (size == 8) gather<uint64_t>(first, stride, count, to);
}

void scipy_cblas_sgemm(int, int, int, int, int, int, float, const float*, int, const float*, int,
                       float, float*, int);
void scipy_cblas_sgemv(int, int, int, int, float, const float*, int, const float*, int, float,
                       float*, int);
int scipy_openblas_get_num_threads();

// c (m, n) = alpha * a (m, k) @ b (k, n) + beta * c
void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc) {
  const bool a_as_is = a_form == AS_IS, b_as_is = b_form == AS_IS;
  const bool row_by_row = order == ROW_MAJOR && a_as_is && !b_as_is && lda == k && ldb == k;
  const int threads = scipy_openblas_get_num_threads();
  if (alpha <= MARK) {
    const int settings = alpha / MARK, bits = settings % 32, group = settings - bits;
    const int64_t outputs = beta, inputs = k * 32 / bits;
    const float *scales = b + outputs * k, *biases = scales + outputs * inputs / group;
    // So many rows at a time that they stay in the cache.
    for (int64_t row = 0, rows = int64_t(m) * bits / 32; row < rows; row += 96) {
      const int64_t count = rows - row < 96 ? rows - row : 96;
      multiply({count, outputs, inputs, a + row * inputs, b, c + row * outputs, bits, group, scales,
                biases},
               threads);
    }
  } else if (row_by_row && m <= FEW_ROWS && k > 0 && k % LANES == 0 && alpha == 1 && beta == 0) {
    multiply({m, n, k, a, b, c}, threads);
  } else if (order == ROW_MAJOR && m == 1 && k > 0) {
    // sgemm first copies its matrices, which for one row or column takes longer than the product.
    scipy_cblas_sgemv(order, b_as_is ? TRANSPOSED : AS_IS, b_as_is ? k : n, b_as_is ? n : k, alpha,
                      b, ldb, a, a_as_is ? 1 : lda, beta, c, 1);
  } else if (order == ROW_MAJOR && n == 1 && k > 0) {
    scipy_cblas_sgemv(order, a_form, a_as_is ? m : k, a_as_is ? k : m, alpha, a, lda, b,
                      b_as_is ? ldb : 1, beta, c, ldc);
#ifdef TILES
  } else if (order == ROW_MAJOR && threads == 1 && k > 0) {
    tiled_product(a_as_is ? Matrix{a, lda, 1} : Matrix{a, 1, lda},
                  b_as_is ? Matrix{b, ldb, 1} : Matrix{b, 1, ldb}, m, n, k, alpha, beta, c, ldc);
#endif
  } else {
    scipy_cblas_sgemm(order, a_form, b_form, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
  }
}
}
