// The numbers of the lanes: real and complex vectors.
#pragma once

#include "../doubles.h"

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
