// exp(A) of a Hermitian matrix by products alone: the method of `_linalg/exponential.py`.
// Centre A, halve it until its spectrum is small, take a polynomial, and square the result back up.
#pragma once

#include <optional>

#include "elementary.h"
#include "lane_matrix.h"
#include "workers.h"

// A polynomial of degree 8 that is within rounding of exp on [-reach, reach]. Python fits it.
//   y = x^2 (c3 x + c4 x^2)
//   p = (y + d1 x + d2 x^2) (y + e2 x^2) + e0 y + b0 + b1 x + b2 x^2
struct Polynomial {
  Real reach, c3, c4, d1, d2, e0, e2, b0, b1, b2;
};

struct Polynomials {
  explicit Polynomials(const double* numbers) {
    Real narrow[sizeof(Polynomials) / sizeof(Real)];
    std::copy(numbers, numbers + std::size(narrow), narrow);
    std::memcpy(static_cast<void*>(this), narrow, sizeof narrow);
  }

  Polynomial general;
  // Of x + pivot: near exp(x) around 0, and merely small from there down to -reach. It is exact
  // enough for single precision once it has been squared four times.
  Polynomial one_sided;
  Real pivot;
};

// M is `Matrix`, `LaneMatrix` or `DualMatrix`. It owns scratch space, so each thread needs its own.
template <class M>
class Exponential {
 public:
  using Number = decltype(trace(std::declval<M>()));

  // exp(strength X) is `power` times a number, and `total` is the trace of `power`.
  struct Result {
    Number total;
    std::conditional_t<std::is_same_v<Number, Real>, double, Number> log_partition;
    bool is_rank_one;  // to rounding, so the last squarings were left out
    bool is_finished;  // if not, it ran out of squarings, and is of no use
    Real mean = kNaN;  // tr(WX), if it has been needed
  };

  explicit Exponential(Shape shape)
      : x_(shape), x2_(shape), y_(shape), left_(shape), right_(shape) {}

  // Replaces A by exp(A) / tr exp(A), and returns ln tr exp(A).
  Number operator()(M& a, const Polynomial& polynomial) {
    take(a, 1);
    const Result result = exponentiate(size_, polynomial, a);
    const Number share = 1 / result.total;
    assign(a, [&](int i) { return share * a[i]; });
    return mean_ + Number(result.log_partition);
  }

  // Writes A as mean I + size X, for an X of trace 0 with entries near 1. It overwrites `a`.
  void take(M& a, Real least_size = kTiny) {
    mean_ = trace(a) / Real(a.dim());
    shift(a, -mean_);
    // The norm bound takes fourth powers, which this exact scaling keeps finite.
    size_ = power_of_two_below(min(max(largest_entry(a), kOne * least_size), kOne / kTiny));
    const Number inverse = 1 / size_;
    assign(x_, [&](int i) { return inverse * a[i]; });
    product(x_, x_, x2_);
    // No eigenvalue of X^2 is further from their mean than the root of all squared deviations.
    const Real dim = a.dim();
    const Number mean = trace(x2_) / dim;
    norm_ = sqrt(mean + sqrt(max(inner(x2_, x2_) - dim * mean * mean, kZero)));
  }

  Result exponentiate(Number strength, const Polynomial& polynomial, M& power,
                      int most_squarings = 2 * kBias) {
    const Number excess = min(max(strength * (norm_ / polynomial.reach), kOne / 2), kOne / kTiny);
    const Number h = strength / (2 * power_of_two_below(excess)), count = floor_log2(excess) + 1;
    apply_polynomial(polynomial, h, x_, x2_, power);
    return square(power, count, most_squarings);
  }

  // The same in two or three squarings fewer, given a guess of tr(WX) for the Gibbs state W. It
  // gives nothing if it would save nothing, or if the guess turns out to be too far off.
  std::optional<Result> exponentiate_near(Real guess, Real strength, const Polynomials& polynomials,
                                          M& power, int most_squarings) {
    constexpr Real kFewest = 16, kMostMiss = 0.1;
    const Real depth = strength * (norm_ + guess) / polynomials.one_sided.reach;
    const Real steps = max(2 * power_of_two_below(depth), kFewest);
    if (!(steps * polynomials.general.reach < strength * norm_)) return {};

    const Real h = strength / steps, amount = polynomials.pivot - h * guess;
    const Vector *x = x_.data(), *x2 = x2_.data();
    assign(power, [&](int i) { return h * x[i]; });
    assign(right_, [&](int i) { return (h * h) * x2[i] + (2 * h * amount) * x[i]; });
    shift(power, amount), shift(right_, amount * amount);
    apply_polynomial(polynomials.one_sided, 1, power, right_, power);
    Result result = square(power, floor_log2(steps), most_squarings);
    if (!result.is_finished) return result;
    result.mean = inner(power, x_) / result.total;
    if (!(h * std::abs(result.mean - guess) <= kMostMiss)) return {};
    result.log_partition += double(steps) * (double(polynomials.pivot) - amount);
    return result;
  }

  // c = scale a^H b, which must be Hermitian.
  void product(const M& a, const M& b, M& c, Number scale = kOne) {
    if constexpr (kIsOneMatrix) {
      if (!workers) return multiply(a, b, c, scale);
      const int parts = workers->size();
      workers->for_each(parts,
                        [&](int part, int) { multiply(a, b, c, scale, true, {part, parts}); });
    } else {
      multiply(a, b, c, scale);
    }
  }

  const M& x() const { return x_; }
  const M& x_squared() const { return x2_; }
  Number mean() const { return mean_; }
  Number size() const { return size_; }
  Number norm() const { return norm_; }  // at least the largest eigenvalue of X in size

  Workers* workers = nullptr;  // they share each product

 private:
  static constexpr bool kIsOneMatrix = std::is_same_v<Number, Real>;
  static constexpr Number kZero = Number{}, kOne = Number{} + 1;

  // out = p(h a). `a` may be `out`, and its square may be `right_`.
  void apply_polynomial(const Polynomial& p, Number h, const M& a, const M& a2, M& out) {
    const Number hh = h * h;
    const Number c3 = p.c3 * h, d1 = p.d1 * h, b1 = p.b1 * h;
    const Number c4 = p.c4 * hh, d2 = p.d2 * hh, e2 = p.e2 * hh, b2 = p.b2 * hh;
    const Real e0 = p.e0;
    const Vector *xs = a.data(), *x2s = a2.data(), *ys = y_.data();
    Vector *left = left_.data(), *right = right_.data(), *rest = out.data();
    assign(left_, [&](int i) { return c3 * xs[i] + c4 * x2s[i]; });
    product(a2, left_, y_, hh);
    for (int i = 0, size = out.size(); i < size; ++i) {
      const Vector x = xs[i], x2 = x2s[i], y = ys[i];
      left[i] = y + d1 * x + d2 * x2;
      right[i] = y + e2 * x2;
      rest[i] = e0 * y + b1 * x + b2 * x2;
    }
    product(left_, right_, y_);
    assign(out, [&](int i) { return rest[i] + ys[i]; });
    shift(out, p.b0 * kOne);
  }

  // Squares `count` times. Every second time it divides by a power of two near the trace: that is
  // exact.
  Result square(M& power, Number count, int most_squarings) {
    const int halvings = int(max_of_lanes(count));
    // `taken` is log2 of all that was divided out. A polynomial can be negative, so the trace means
    // nothing before the first squaring.
    Number taken = kZero, total = halvings > 0 ? kOne : trace(power);
    for (int done = 0; done < std::min(halvings, most_squarings); ++done) {
      const Number unit = done % 2 ? power_of_two_below(total) : kOne, before = total / unit;
      product(power, power, y_, 1 / (unit * unit));
      const auto due = count > Real(done);
      taken = due ? 2 * (taken + floor_log2(unit)) : taken;
      if constexpr (kIsOneMatrix) {
        std::swap(power, y_);
      } else {
        assign(power, [&](int i) { return due ? y_[i] : power[i]; });
      }
      total = trace(power);
      if constexpr (kIsOneMatrix) {
        // The second weight was under the root of the rounding, and has just been squared.
        if (done > 0 && total > (1 - Real(1.4) * sqrt(kEpsilon)) * before * before) {
          double left = 1;
          while (++done < halvings) left *= 2;
          return {total, left * (M_LN2 * taken + log(total)), true, true};
        }
      }
    }
    if constexpr (kIsOneMatrix) {
      return {total, M_LN2 * taken + log(total), false, halvings <= most_squarings};
    } else {
      return {total, kLn2 * taken + log(total), false, true};
    }
  }

  M x_, x2_, y_, left_, right_;
  Number mean_ = kZero, size_ = kOne, norm_ = kZero;
};
