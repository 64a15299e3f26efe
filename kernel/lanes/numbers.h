// The numbers of the lanes: vectors of doubles, complex vectors, and compensated sums.
#pragma once

#include "../vector.h"

// Sums, eigenvalues and rates are in double precision in every build. In a build for floats, a
// `Vector` widens to two parts of this type.
typedef double Doubles __attribute__((vector_size(kVectorBytes)));
constexpr int kDoubles = kLanesOf<Doubles>, kParts = kLanes / kDoubles;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

inline Real* reals(Vector* vectors) { return reinterpret_cast<Real*>(vectors); }
inline const Real* reals(const Vector* vectors) { return reinterpret_cast<const Real*>(vectors); }

template <int... Lane>
Doubles load_widened(const Real* from, std::integer_sequence<int, Lane...>) {
  return Doubles{from[Lane]...};
}

inline Doubles load_widened(const Real* from) {
  return load_widened(from, std::make_integer_sequence<int, kDoubles>());
}

inline Doubles widened(const Vector& a, int part) {
  return load_widened(reals(&a) + part * kDoubles);
}

inline void store_narrowed(Real* to, Doubles a) {
  typedef Real Part __attribute__((vector_size(kDoubles * sizeof(Real))));
  const Part narrow = __builtin_convertvector(a, Part);
  std::memcpy(to, &narrow, sizeof narrow);
}

// Whether the state's arrays can hold a number. NaN fails.
inline bool fits(double x) { return std::abs(x) <= std::numeric_limits<Real>::max(); }

// The largest size among some entries, and at least the least normal number; NaN if one is NaN.
// Sizes are ordered as their bits are, and integers are quicker to compare.
inline Vector largest_size(const Vector* entries, int count) {
  Bits largest = Bits(splat(kTiny));
  for (int i = 0; i < count; ++i) {
    const Bits size = Bits(abs(entries[i]));
    largest = size > largest ? size : largest;
  }
  return Vector(largest);
}

// `Count` terms of the Taylor series of exp from degree `First` on, divided by x^First. Splitting
// them in halves (Estrin's scheme) lets the processor work on several at once.
template <int First, int Count>
[[gnu::always_inline]] inline Doubles exp_terms(Doubles x) {
  if constexpr (Count == 1) {
    double factorial = 1;
    for (int n = 2; n <= First; ++n) factorial *= n;
    return 1 / factorial - Doubles{};
  } else {
    constexpr int kHalf = Count > 8 ? 8 : Count > 4 ? 4 : Count > 2 ? 2 : 1;
    Doubles power = x;
    for (int n = 1; n < kHalf; n *= 2) power *= power;
    return exp_terms<First, kHalf>(x) + power * exp_terms<First + kHalf, Count - kHalf>(x);
  }
}

// e^x for x <= 0, to 1e-11 in a build for floats. It gives about 1e-100 for anything lower.
[[gnu::always_inline]] inline Doubles exp_of_negative(Doubles x) {
  using Integers = decltype(x < x);
  constexpr double kHigh = 0.693359375, kLow = -2.12194440054690582767878e-4;
  constexpr double kRounder = 0x1.8p52 + 1023;  // adding it leaves the exponent in the last bits
  x = x > -230 ? x : -230 - Doubles{};
  const Doubles rounded = x * (1 / (kHigh + kLow)) + kRounder, n = rounded - kRounder;
  const Doubles rest = kSingle ? x - n * (kHigh + kLow) : (x - n * kHigh) - n * kLow;
  return exp_terms<0, kSingle ? 10 : 14>(rest) * Doubles((Integers(rounded) & 2047) << 52);
}

// A running sum that keeps what rounding has added to it, as `Sum` in `_linalg/sums.py` does.
template <class T>
struct Compensated {
  T total = {}, excess = {};

  T value() const { return total - excess; }
  void scale(double factor) { total *= factor, excess *= factor; }

  void add(T term) {
    const T sum = total + term, taken = sum - total;
    excess += ((sum - taken) - total) + (taken - term);
    total = sum;
  }
};

// A `Sum` of the state comes as one array: all its totals, and then all its excesses.
inline Compensated<double> read_sum(const Real* array, size_t index, size_t size) {
  return {array[index], array[size + index]};
}

inline void write_sum(Compensated<double> sum, Real* array, size_t index, size_t size) {
  array[index] = Real(sum.value());
  array[size + index] = Real((array[index] - sum.total) + sum.excess);
}

// The lanes' algorithms are written once, for an `Entry` that is a vector or a pair of them.
template <class V>
struct Complex {
  V real, imaginary;

  Complex operator+(Complex z) const { return {real + z.real, imaginary + z.imaginary}; }
  Complex operator-(Complex z) const { return {real - z.real, imaginary - z.imaginary}; }
  Complex operator*(V x) const { return {real * x, imaginary * x}; }
};

template <class Entry>
constexpr int kPlanesOf = sizeof(Entry) / kVectorBytes;

template <class Entry>
using WideEntry = std::conditional_t<kPlanesOf<Entry> == 1, Doubles, Complex<Doubles>>;

// clang-format off
template <class V> V& real_part(V& x) { return x; }
template <class V> V& real_part(Complex<V>& z) { return z.real; }
template <class V> const V& real_part(const Complex<V>& z) { return z.real; }

template <class V> V conjugate(V x) { return x; }
template <class V> Complex<V> conjugate(Complex<V> z) { return {z.real, -z.imaginary}; }

inline Vector modulus(Vector x) { return abs(x); }
inline Vector modulus(Complex<Vector> z) { return sqrt(z.real * z.real + z.imaginary * z.imaginary); }

// The real part of conj(a) b.
template <class V> V real_dot(V a, V b) { return a * b; }
template <class V> V real_dot(Complex<V> a, Complex<V> b) {
  return a.real * b.real + a.imaginary * b.imaginary;
}

// sum + a b, in an order that needs nothing but multiply-adds.
template <class V> V plus_product(V sum, V a, V b) { return sum + a * b; }
template <class V> Complex<V> plus_product(Complex<V> sum, Complex<V> a, Complex<V> b) {
  return {sum.real + a.real * b.real - a.imaginary * b.imaginary,
          sum.imaginary + a.real * b.imaginary + a.imaginary * b.real};
}
// clang-format on

// A Hermitian matrix is packed as its upper triangle, column by column.
constexpr int packed_index(int row, int column) { return column * (column + 1) / 2 + row; }
constexpr int packed_size(int dim) { return packed_index(0, dim); }

// The reals of a packed matrix, filled up to whole vectors.
constexpr int packed_reals(int dim, int planes) {
  return round_up(packed_size(dim) * planes, kLanes);
}

// Lane k of `entries[i]` becomes `matrices[k][i]`, for each i below `size`. Meanwhile it asks
// the cache for as many matrices from `upcoming` on, if that is given.
inline void gather(const Real* const* matrices, int size, Vector* entries,
                   const Real* upcoming = nullptr) {
  int i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    constexpr int kLine = 64 / sizeof(Real);
    for (int n = 0; upcoming && n < kLanes * kLanes; n += kLine)
      __builtin_prefetch(upcoming + size_t(i) * kLanes + n, 0, 2);
    Vector square[kLanes];
#pragma GCC unroll 16
    for (int k = 0; k < kLanes; ++k) square[k] = load(matrices[k] + i);
    transpose(square);
#pragma GCC unroll 16
    for (int k = 0; k < kLanes; ++k) entries[i + k] = square[k];
  }
  for (; i < size; ++i) {
    for (int k = 0; k < kLanes; ++k) reals(entries + i)[k] = matrices[k][i];
  }
}

// The reverse, for matrices that lie end to end. `size` must be a multiple of `kLanes`.
inline void scatter(const Vector* entries, int size, Real* matrices) {
  for (int i = 0; i < size; i += kLanes) {
    Vector square[kLanes];
#pragma GCC unroll 16
    for (int k = 0; k < kLanes; ++k) square[k] = entries[i + k];
    transpose(square);
#pragma GCC unroll 16
    for (int k = 0; k < kLanes; ++k) store(matrices + size_t(k) * size + i, square[k]);
  }
}
