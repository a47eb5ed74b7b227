// What a fused kernel includes in place of MLX's header, whose templates and standard headers take
// most of the kernel's build time. A kernel that needs more than this is built with MLX's.

using size_t = __SIZE_TYPE__;
using int32_t = __INT32_TYPE__;
using int64_t = __INT64_TYPE__;
using uint16_t = __UINT16_TYPE__;
using uint32_t = __UINT32_TYPE__;
using uint64_t = __UINT64_TYPE__;

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

template <typename To, typename From>
inline To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// The upper half of a float, rounded to the nearest and on a tie to the even.
struct bfloat16_t {
  uint16_t bits;
  bfloat16_t() = default;
  bfloat16_t(float x) {
    const uint32_t whole = same_bits<uint32_t>(x);
    bits = x != x ? 0x7fc0 : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }
  operator float() const { return same_bits<float>(uint32_t(bits) << 16); }
};

// e^x = 2^n e^r, where |r| <= ln(2) / 2. Unlike the C library's, it can be vectorised.
inline float exponential(float x) {
  const float rounder = 3 << 22;  // Adding it leaves a whole number in the low bits.
  const float shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, for precision
  const float tail = 1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f)));
  const float power = same_bits<float>((same_bits<uint32_t>(shifted) + 127) << 23);
  const float result = (1 + r * (1 + r * (0.5f + r * tail))) * power;
  return x < -87 ? 0 : x > 88 ? INFINITY : result;
}

#define EXACT(Name, parameters, value) \
  struct Name {                        \
    template <typename T>              \
    auto operator() parameters {       \
      return value;                    \
    }                                  \
  };
// No double or integer fits these, so such a kernel goes to MLX's header.
#define IN_FLOAT(Name, value)                                 \
  struct Name {                                               \
    float operator()(float x, float y = 0) { return value; }  \
    void operator()(double, double = 0) = delete;             \
  };

namespace mlx::core::detail {
EXACT(Add, (T x, T y), x + y)
EXACT(Subtract, (T x, T y), x - y)
EXACT(Multiply, (T x, T y), x * y)
EXACT(Negative, (T x), -x)
EXACT(Square, (T x), x * x)
EXACT(Maximum, (T x, T y), x > y || x != x ? x : y)
EXACT(Minimum, (T x, T y), x < y || x != x ? x : y)
EXACT(Equal, (T x, T y), x == y)
EXACT(Less, (T x, T y), x < y)
EXACT(Greater, (T x, T y), x > y)
EXACT(GreaterEqual, (T x, T y), x >= y)
EXACT(BitwiseAnd, (T x, T y), x & y)
EXACT(Select, (bool condition, T x, T y), condition ? x : y)
IN_FLOAT(Divide, x / y)
IN_FLOAT(Sqrt, __builtin_sqrtf(x))
IN_FLOAT(Rsqrt, 1 / __builtin_sqrtf(x))
IN_FLOAT(Exp, exponential(x))
IN_FLOAT(Sigmoid, 1 / (1 + exponential(-x)))
IN_FLOAT(Log, __builtin_logf(x))
IN_FLOAT(Power, __builtin_powf(x, y))
IN_FLOAT(Sin, __builtin_sinf(x))
IN_FLOAT(Cos, __builtin_cosf(x))
}  // namespace mlx::core::detail

constexpr int RUN = 256;  // elements of an inner loop that are handled together

// In runtime.cpp. Inlined, its loops would take longer to build than the rest of a kernel.
extern "C" void mlxgpt_gather(const void* first, int size, int64_t stride, int count, void* to);

// `count` elements, `stride` apart, side by side in memory: in place, or copied to `spare`.
template <typename T>
inline const T* side_by_side(const T* first, int64_t stride, int count, T* spare) {
  if (stride == 1) return first;
  mlxgpt_gather(first, sizeof(T), stride, count, spare);
  return spare;
}
