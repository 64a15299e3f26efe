// The number type and the vector width of this build. All other files are written against them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

// CMake builds the same source once for each precision and instruction set.
using Real = KERNEL_REAL;
constexpr int kVectorBytes = KERNEL_VECTOR_BYTES;

constexpr int kLanes = kVectorBytes / sizeof(Real);
constexpr bool kSingle = sizeof(Real) == 4;
constexpr Real kEpsilon = std::numeric_limits<Real>::epsilon();
constexpr Real kTiny = std::numeric_limits<Real>::min();
constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();
constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;
constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
constexpr Real kLn2 = Real(0.693147180559945309417);

// Arithmetic, comparisons and `mask ? a : b` work lane by lane on these types.
using Integer = std::conditional_t<kSingle, int32_t, int64_t>;
typedef Real Vector __attribute__((vector_size(kVectorBytes)));
typedef Integer Bits __attribute__((vector_size(kVectorBytes)));

constexpr int round_up(int n, int unit) { return (n + unit - 1) / unit * unit; }

inline Vector splat(Real x) { return x - Vector{}; }
inline Vector load(const Real* from) {
  Vector loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}
inline void store(Real* to, Vector a) { std::memcpy(to, &a, sizeof a); }

// The same for the first `count` lanes, which is all that memory may hold. The others read as 0.
#ifdef __AVX512F__
inline __mmask16 words_of(int count) { return __mmask16((1u << count * sizeof(Real) / 4) - 1); }
inline Vector load(const Real* from, int count) {
  return Vector(_mm512_maskz_loadu_epi32(words_of(count), from));
}
inline void store(Real* to, Vector a, int count) {
  _mm512_mask_storeu_epi32(to, words_of(count), __m512i(a));
}
#else
inline Vector load(const Real* from, int count) {
  Vector loaded = {};
  for (int lane = 0; lane < kLanes; ++lane) loaded[lane] = lane < count ? from[lane] : 0;
  return loaded;
}
inline void store(Real* to, Vector a, int count) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane] = a[lane];
  }
}
#endif

inline Vector max(Vector a, Vector b) { return a > b ? a : b; }
inline Vector min(Vector a, Vector b) { return a < b ? a : b; }
inline Vector abs(Vector a) { return Vector(Bits(a) & std::numeric_limits<Integer>::max()); }

inline Bits lane_numbers() {
  Bits numbers;
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

inline Vector sqrt(Vector a) {
  for (int lane = 0; lane < kLanes; ++lane) a[lane] = std::sqrt(a[lane]);
  return a;
}

// The largest power of two that is at most |x|, and its exponent. Both are read off the bits.
inline Vector power_of_two_below(Vector x) { return Vector(Bits(x) & Bits(splat(kInfinity))); }

inline Vector floor_log2(Vector x) {
  return __builtin_convertvector((Bits(abs(x)) >> kMantissaBits) - kBias, Vector);
}

// The functions below also serve vectors of doubles in a build for floats.
template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(std::declval<V>()[0]);

// Lane i of the result is lane `Pick::from(i)` of a and b laid end to end.
template <class Pick, class V, int... Lane>
V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::from(Lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pick::from(Lane)...});
#endif
}

template <class Pick, class V>
V shuffle(V a, V b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanesOf<V>>());
}

template <int Step>
struct Partner {
  static constexpr int from(int lane) { return lane ^ Step; }
};

// Combines all lanes, and leaves the result in each.
template <class V, class Combine, int Step = kLanesOf<V> / 2>
V across_lanes(V a, Combine combine) {
  a = combine(a, shuffle<Partner<Step>>(a, a));
  if constexpr (Step > 1) a = across_lanes<V, Combine, Step / 2>(a, combine);
  return a;
}

template <class V>
auto sum_of_lanes(V a) {
  return across_lanes(a, [](V x, V y) { return x + y; })[0];
}

template <class V>
auto max_of_lanes(V a) {
  return across_lanes(a, [](V x, V y) { return x > y ? x : y; })[0];
}

// The two rows that result from swapping the off-diagonal Step x Step blocks of a 2 x 2 pattern.
template <int Step, int Lanes>
struct UpperRow {
  static constexpr int from(int lane) { return lane & Step ? Lanes + lane - Step : lane; }
};

template <int Step, int Lanes>
struct LowerRow {
  static constexpr int from(int lane) { return lane & Step ? Lanes + lane : lane + Step; }
};

// Transposes a square of vectors by swapping ever smaller blocks.
template <class V, int Lanes, int Step = Lanes / 2>
[[gnu::always_inline]] inline void transpose(V (&rows)[Lanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < Lanes; ++i) {
    if (i & Step) continue;
    const V upper = rows[i], lower = rows[i | Step];
    rows[i] = shuffle<UpperRow<Step, Lanes>>(upper, lower);
    rows[i | Step] = shuffle<LowerRow<Step, Lanes>>(upper, lower);
  }
  if constexpr (Step > 1) transpose<V, Lanes, Step / 2>(rows);
}

// The same for single numbers, so that one template can serve a number and a vector of them.
inline Real max(Real a, Real b) { return a > b ? a : b; }
inline Real min(Real a, Real b) { return a < b ? a : b; }
inline Real power_of_two_below(Real x) { return power_of_two_below(splat(x))[0]; }
inline Real floor_log2(Real x) { return floor_log2(splat(x))[0]; }
inline Real max_of_lanes(Real x) { return x; }
using std::sqrt;
