// Products of the middling matrices that one lane of a small model multiplies.
//
// On a chip with AVX2, OpenBLAS clears the result and copies both matrices before it starts, which
// at these sizes is a fifth of its time. Here the result is written once, and a matrix on the
// left whose rows lie side by side is not copied.

enum { ROWS = 6, COLUMNS = 2 * LANES, DEPTH = 256, BREADTH = 256, BAND = 8 * ROWS };

// Element (i, j) is at[i * down + j * across]. One of the two strides is 1.
struct Matrix {
  const float* at;
  int64_t down, across;
  Matrix from(int64_t i, int64_t j) const { return {at + i * down + j * across, down, across}; }
};

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Four columns of 8 numbers each, from two rows of 4 in every one of four vectors.
static inline void transpose(const float* from, int64_t stride, float* to) {
  typedef float Four __attribute__((vector_size(16), aligned(4)));
  Floats r[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Four low = *(const Four*)(from + i * stride), high = *(const Four*)(from + (i + 4) * stride);
    r[i] = __builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps(low), high, 1);
  }
  const Integers first = {0, 8, 1, 9, 4, 12, 5, 13}, pairs = {0, 1, 8, 9, 4, 5, 12, 13};
  const Floats a = __builtin_shuffle(r[0], r[1], first), b = __builtin_shuffle(r[2], r[3], first);
  const Floats c = __builtin_shuffle(r[0], r[1], first + 2);
  const Floats d = __builtin_shuffle(r[2], r[3], first + 2);
  *(Floats*)to = __builtin_shuffle(a, b, pairs);
  *(Floats*)(to + COLUMNS) = __builtin_shuffle(a, b, pairs + 2);
  *(Floats*)(to + 2 * COLUMNS) = __builtin_shuffle(c, d, pairs);
  *(Floats*)(to + 3 * COLUMNS) = __builtin_shuffle(c, d, pairs + 2);
}

// Copy b (k, n) into panels of COLUMNS columns each. The last is filled up with zeros.
static void copy_panels(Matrix b, int64_t k, int64_t n, float* __restrict panels) {
  const int64_t whole_n = n - n % COLUMNS, whole_k = b.across == 1 ? k : k - k % 4;
  if (b.across == 1) {
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t j = 0; j < whole_n; j += COLUMNS) {
        Floats* to = (Floats*)(panels + j * k + i * COLUMNS);
        to[0] = load(b.from(i, j).at), to[1] = load(b.from(i, j + LANES).at);
      }
    }
  } else {
    for (int64_t j = 0; j < whole_n; j += LANES) {
      float* to = panels + (j - j % COLUMNS) * k + j % COLUMNS;
      for (int64_t i = 0; i < whole_k; i += 4) transpose(b.from(i, j).at, b.across, to + i * COLUMNS);
    }
  }
  for (int64_t j = whole_k < k ? 0 : whole_n; j - j % COLUMNS < n; ++j) {
    float* to = panels + (j - j % COLUMNS) * k + j % COLUMNS;
    for (int64_t i = j < whole_n ? whole_k : 0; i < k; ++i) {
      to[i * COLUMNS] = j < n ? *b.from(i, j).at : 0;
    }
  }
}

// c = alpha * a @ panel + beta * c, for up to ROWS rows. All the sums stay in registers.
template <int STEP>
static inline void panel_product(Matrix a, const float* panel, int64_t m, int64_t n, int64_t k,
                                 float alpha, float beta, float* c, int64_t ldc) {
  Floats sums[ROWS][2] = {};
  const float* rows[ROWS];
#pragma GCC unroll 6
  for (int i = 0; i < ROWS; ++i) {
    rows[i] = STEP == 1 ? a.from(least(i, m - 1), 0).at : a.at + i;
    __builtin_prefetch(c + i * ldc, 1), __builtin_prefetch(c + i * ldc + COLUMNS - 1, 1);
  }
#pragma GCC unroll 4
  for (int64_t at = 0; at < k; ++at, panel += COLUMNS) {
    const Floats left = load(panel), right = load(panel + LANES);
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; ++i) {
      const float x = rows[i][at * STEP];
      sums[i][0] += left * x, sums[i][1] += right * x;
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < ROWS; ++i, c += ldc) {
    if (i >= m) break;
    const Floats left = alpha * sums[i][0], right = alpha * sums[i][1];
    if (n >= COLUMNS) {  // With a beta of 0, c may hold anything, even NaN.
      *(Floats*)c = beta ? left + beta * load(c) : left;
      *(Floats*)(c + LANES) = beta ? right + beta * load(c + LANES) : right;
    } else {
      const Floats both[] = {left, right};
      for (int j = 0; j < n; ++j) c[j] = both[j / LANES][j % LANES] + (beta ? beta * c[j] : 0);
    }
  }
}

// Copy up to BAND rows of a transposed matrix, so that each ROWS of them lie together.
static void copy_band(Matrix a, int64_t m, int64_t k, int64_t rows_left, float* __restrict band) {
  for (int64_t j = 0; j < k; ++j) {
    __builtin_prefetch(a.from(0, j + 8).at), __builtin_prefetch(a.from(BAND - 1, j + 8).at);
    for (int64_t i = 0; i < m; i += ROWS) {
      float* to = band + (i / ROWS * k + j) * LANES;
      if (i + LANES <= rows_left) {
        *(Floats*)to = load(a.from(i, j).at);
      } else {
        for (int row = 0; row < ROWS; ++row) to[row] = i + row < m ? *a.from(i + row, j).at : 0;
      }
    }
  }
}

static void tiled_product(Matrix a, Matrix b, int64_t m, int64_t n, int64_t k, float alpha,
                          float beta, float* c, int64_t ldc) {
  alignas(64) float panels[DEPTH * BREADTH], band[BAND / ROWS * DEPTH * LANES];
  for (int64_t at = 0; at < k; at += DEPTH, beta = 1) {
    const int64_t depth = least(DEPTH, k - at);
    for (int64_t first = 0; first < n; first += BREADTH) {
      const int64_t breadth = least(BREADTH, n - first);
      copy_panels(b.from(at, first), depth, breadth, panels);
      for (int64_t i = 0; i < m; i += ROWS) {
        const bool in_place = a.across == 1;
        if (!in_place && i % BAND == 0) copy_band(a.from(i, at), least(BAND, m - i), depth, m - i, band);
        const Matrix rows = in_place ? a.from(i, at) : Matrix{band + i % BAND / ROWS * depth * LANES};
        for (int64_t j = 0; j < breadth; j += COLUMNS) {
          (in_place ? panel_product<1> : panel_product<LANES>)(
              rows, panels + j * depth, m - i, breadth - j, depth, alpha, beta,
              c + i * ldc + first + j, ldc);
        }
      }
    }
  }
}
