// Products of a few rows with a large matrix, which is what generating text consists of.
//
// OpenBLAS copies the whole matrix for each product, and gives each thread a fixed share, so that
// all wait for the one that shares its core with Python. Here the matrix is read once, where it
// lies, and the threads take small pieces for as long as any are left.

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdint.h>
#include <unistd.h>

typedef float Floats __attribute__((vector_size(32), aligned(4)));
typedef int32_t Integers __attribute__((vector_size(32)));

enum { LANES = 8, TILE = 4, PIECE = 1 << 15, MOST_THREADS = 8 };

// y (m, n) = x (m, k) @ w (n, k)^T. If `bits` is not 0, w is quantised in MLX's layout.
struct Product {
  int64_t m, n, k;
  const float *x, *w;
  float* y;
  int bits, group;
  const float *scales, *biases;
};

static inline Floats load(const float* from) {
  Floats values = *(const Floats*)from;
#ifdef __AVX__
  asm("" : "+x"(values));  // g++ would otherwise load them again for each use.
#endif
  return values;
}

// M rows of x with TILE rows of w. All the sums stay in registers.
template <int M>
static void tile(const Product& p, int64_t row, int64_t column, const float* const* w,
                 const char* ahead) {
  Floats sums[M][TILE] = {};
  const float* x = p.x + row * p.k;
  for (int64_t at = 0, k = p.k; at < k; at += LANES) {
    __builtin_prefetch(ahead + at * sizeof(float) * TILE);
    __builtin_prefetch(ahead + at * sizeof(float) * TILE + 64);
    Floats inputs[M];
#pragma GCC unroll 4
    for (int i = 0; i < M; ++i) inputs[i] = load(x + i * k + at);
#pragma GCC unroll 4
    for (int j = 0; j < TILE; ++j) {
      const Floats weights = load(w[j] + at);
#pragma GCC unroll 4
      for (int i = 0; i < M; ++i) sums[i][j] += weights * inputs[i];
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < M; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < TILE; ++j) {
      Floats s = sums[i][j];
      s += __builtin_shuffle(s, Integers{4, 5, 6, 7, 0, 1, 2, 3});
      s += __builtin_shuffle(s, Integers{2, 3, 0, 1, 6, 7, 4, 5});
      if (column + j < p.n) p.y[(row + i) * p.n + column + j] = s[0] + s[1];
    }
  }
}

// LANES quantised weights. The first is in the lowest bits.
template <int BITS>
static inline Integers whole_numbers(const uint8_t* b) {
  if (BITS == 8) return Integers{b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7]};
  int32_t word;
  __builtin_memcpy(&word, b, sizeof word);
  return (Integers{} + word) >> Integers{0, 4, 8, 12, 16, 20, 24, 28} & 15;
}

// One row of w as floats. A group is a multiple of 32 weights.
template <int BITS>
static void unpack(const Product& p, int64_t row, float* __restrict to) {
  const int64_t size = p.group, groups = p.k / size;
  const uint8_t* bytes = (const uint8_t*)p.w + row * p.k * BITS / 8;
  const float *scales = p.scales + row * groups, *biases = p.biases + row * groups;
  for (int64_t group = 0; group < groups; ++group) {
    const float scale = scales[group], bias = biases[group];
    __builtin_prefetch(bytes + 4096);
    for (int64_t at = 0; at < size; at += 32) {
#pragma GCC unroll 4
      for (int i = 0; i < 32 / LANES; ++i, to += LANES, bytes += BITS) {
        *(Floats*)to = __builtin_convertvector(whole_numbers<BITS>(bytes), Floats) * scale + bias;
      }
    }
  }
}

static void columns(const Product& p, int64_t first, int64_t end) {
  alignas(32) float unpacked[p.bits ? TILE * p.k : 1];
  for (int64_t column = first; column < end; column += TILE) {
    const float* w[TILE];
    for (int j = 0; j < TILE; ++j) {
      const int64_t row = column + j < p.n ? column + j : p.n - 1;
      if (p.bits) (p.bits == 8 ? unpack<8> : unpack<4>)(p, row, unpacked + j * p.k);
      w[j] = p.bits ? unpacked + j * p.k : p.w + row * p.k;
    }
    const char* ahead = (const char*)(p.bits ? w[0] : w[0] + TILE * p.k);
    for (int64_t row = 0; row < p.m; row += 3) {
      (p.m - row > 2 ? tile<3> : p.m - row > 1 ? tile<2> : tile<1>)(p, row, column, w, ahead);
    }
  }
}

// The product that the helper threads may join. There is one at a time.
static struct {
  Product product;
  int64_t next;                      // the first column that nobody has taken
  int taken, open, inside, sleeping;  // `open` is the product's number, or 0
  int count, helpers;
  sem_t alarm;
} shared;

#define LOAD(name) __atomic_load_n(&shared.name, __ATOMIC_SEQ_CST)
#define ADD(name, value) __atomic_fetch_add(&shared.name, value, __ATOMIC_SEQ_CST)
#define SWAP(name, value) __atomic_exchange_n(&shared.name, value, __ATOMIC_SEQ_CST)

static void take_pieces() {
  const Product& p = shared.product;
  const int64_t size = (PIECE / p.k / TILE + 1) * TILE;
  for (int64_t first; (first = ADD(next, size)) < p.n;) {
    columns(p, first, first + size < p.n ? first + size : p.n);
  }
}

static void* help(void*) {
  for (int last = 0, idle = 0;; ++idle) {
    if (const int open = LOAD(open); open && open != last) {
      ADD(inside, 1);
      if (LOAD(open)) take_pieces();  // It may have closed meanwhile.
      ADD(inside, -1);
      last = open, idle = 0;
    } else if (idle < 1000) {  // The next product usually comes sooner than a thread wakes.
      sched_yield();
    } else {
      ADD(sleeping, 1);
      sem_wait(&shared.alarm);
      idle = 0;
    }
  }
}

static void multiply(const Product& p, int threads) {
  if (threads < 2 || p.n * p.k < 4 * PIECE || SWAP(taken, 1)) return columns(p, 0, p.n);
  if (!shared.helpers) sem_init(&shared.alarm, 0, 0);
  for (pthread_t thread; shared.helpers < threads - 1 && shared.helpers < MOST_THREADS - 1;) {
    pthread_create(&thread, nullptr, help, nullptr);  // If it fails, the others do its share.
    ++shared.helpers;
  }
  shared.product = p, shared.next = 0;
  SWAP(open, shared.count = shared.count % (1 << 30) + 1);
  for (int sleeping = SWAP(sleeping, 0); sleeping > 0; --sleeping) sem_post(&shared.alarm);
  take_pieces();
  SWAP(open, 0);
  // A helper may have lost its core in the middle of a piece. Sleeping frees this core for it.
  for (int tries = 0; LOAD(inside); ++tries) tries < 200 ? sched_yield() : usleep(20);
  SWAP(taken, 0);
}
