// Vectors of doubles, and compensated sums.
#pragma once

#include "vector.h"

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

// The two arrays of a `Sum` of the state.
struct SumArrays {
  Real *total, *excess;

  Compensated<double> operator[](size_t i) const { return {total[i], excess[i]}; }

  void set(size_t i, Compensated<double> sum) const {
    total[i] = Real(sum.value());
    excess[i] = Real((total[i] - sum.total) + sum.excess);
  }
};
