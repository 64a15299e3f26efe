// The checks of a loss: the counterpart of `screen_loss` in `density/_losses.py`.
#pragma once

#include "matrix.h"

// The codes of `_core/faults.py`.
enum Fault : int32_t {
  kNone = 0,
  kNotFinite = 1,
  kNotHermitian = 2,
  kOutOfRange = 3,
  kOverflow = 6,
  kUnderflow = 7,
  kBadSetting = 11
};

// A gap below this may be nothing but the rounding in a loss of this size.
inline double rounding_level(double loss_size) { return 50 * kEpsilon * loss_size; }

// Whether a number is not 0, but so near it that subnormal terms would matter beside it.
inline bool is_too_small(double size) { return size > 0 && size < kTiny / Real(1e-5); }

// The size of the recent losses, for a learner with a discount: `faded` in `_rules/gaps.py`.
inline double faded(double largest, double discount, double size) {
  return size > 0 ? std::max(discount * largest, size) : largest;
}

// Replaces a by its Hermitian part. Returns whether no entry of a - a^H exceeds the tolerance.
inline bool make_hermitian(Matrix& a, Real tolerance, Matrix& scratch) {
  adjoint(a, scratch);
  const int size = a.size() / a.planes();
  const Real unit = 1 / max(tolerance, kTiny);
  Vector beyond = {};
  for (int i = 0; i < size; ++i) {
    const Vector real = unit * (a[i] - scratch[i]);
    const Vector imaginary = a.planes() == 1 ? Vector{} : unit * (a[size + i] - scratch[size + i]);
    beyond = real * real + imaginary * imaginary <= 1 ? beyond : splat(1);
  }
  assign(a, [&](int i) { return a[i] / 2 + scratch[i] / 2; });
  return max_of_lanes(beyond) == 0;
}

// A loss L is played as (L - origin I) / width, which has its spectrum in [bottom, bottom + 1].
struct Range {
  Real origin, width, bottom, tolerance;
};

class Screen {
 public:
  explicit Screen(Shape shape) : x_(shape), squared_(shape) {}

  // Reads a loss from a JAX array. If there is no fault, `loss` holds it Hermitian, and `size` is
  // its largest entry. The tolerance is relative to that.
  Fault operator()(const Real* given, Real tolerance, Matrix& loss, Real& size) {
    loss.read(given);
    if (!is_finite(loss)) return kNotFinite;
    size = largest_modulus(loss);
    return make_hermitian(loss, tolerance * size, x_) ? kNone : kNotHermitian;
  }

  // The same for a learner with a range. If there is no fault, `loss` holds it mapped and
  // Hermitian.
  Fault operator()(const Real* given, Range range, Matrix& loss) {
    loss.read(given);
    if (!is_finite(loss)) return kNotFinite;
    shift(loss, -range.origin);
    const Real inverse = 1 / range.width;
    assign(loss, [&](int i) { return inverse * loss[i]; });
    if (!make_hermitian(loss, range.tolerance, x_)) return kNotHermitian;
    return in_range(loss, range) ? kNone : kOutOfRange;
  }

 private:
  // The iteration of `in_unit_range` in `_linalg/chebyshev.py`. It keeps eigenvalues in [-1, 1]
  // there and drives all others away, so it can stop as soon as a norm settles the matter.
  bool in_range(const Matrix& loss, Range range) {
    constexpr int kSteps = 12, kPlainSquarings = 4;
    const Real scale = 1 / (1 + 2 * range.tolerance);
    assign(x_, [&](int i) { return 2 * scale * loss[i]; });
    shift(x_, -scale * (1 + 2 * range.bottom));
    for (int step = 0;; ++step) {
      const Real squared_norm = inner(x_, x_);
      if (!(squared_norm <= Real(1.01) * x_.dim())) return false;
      if (step == kSteps || squared_norm <= 1 || columns_sum_to_at_most_one()) return true;
      const Real drop = step < kPlainSquarings ? 0 : Real(0.999);
      multiply(x_, x_, squared_, 1 + drop);
      std::swap(x_, squared_);
      if (drop > 0) shift(x_, -drop);
    }
  }

  // Gershgorin's bound, which clears diagonal matrices at once and projectors after one step.
  bool columns_sum_to_at_most_one() const {
    const Layout& layout = x_.layout();
    for (int column = 0; column < layout.columns; ++column) {
      Vector sums = {};
      for (int i = column; i < x_.size(); i += layout.pitch) sums += abs(x_[i]);
      if (max_of_lanes(sums) > 1) return false;
    }
    return true;
  }

  Matrix x_, squared_;
};
