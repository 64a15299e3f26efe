// The Gibbs state of a sum S at a temperature, exp(ln U + S / temperature) / its trace: the
// counterpart of `_linalg/tempered.py`. It takes products where their rounding allows.
#pragma once

#include <optional>

#include "doubles.h"
#include "exponential.h"
#include "spectrum.h"

// A matrix with a huge norm, and several eigenvalues near its top. Products would round those by
// eps times the norm. In the basis of its eigenvectors, the top part can be exponentiated alone.
class TopPart {
 public:
  struct Result {
    double soft_maximum, entropy, spread;
  };

  explicit TopPart(Shape shape)
      : decompose_(shape),
        spectrum_(shape),
        exponential_(shape),
        a_(shape),
        b_(shape),
        c_(shape),
        d_(shape) {}

  // Of the matrix `high + low`, where `low` is small. Both are overwritten.
  std::optional<Result> operator()(Matrix& high, Matrix& low, double temperature,
                                   const Polynomial& polynomial, Matrix& play) {
    assign(a_, [&](int i) { return high[i] + low[i]; });
    if (!decompose_(a_, spectrum_)) return {};
    const Real unit = power_of_two_below(std::clamp(largest_entry(a_), kTiny, 1 / kTiny));
    turn(high, low, 1 / unit);
    const double top = as_exponent(unit / temperature);
    exponential_.take(b_);
    const auto found = exponential_.exponentiate(exponential_.size(), polynomial, c_);
    const double mean = exponential_.size() * inner(c_, exponential_.x()) / found.total;

    adjoint(spectrum_.vectors, a_);
    multiply(c_, a_, b_, 1 / found.total, false);
    multiply(a_, b_, play);
    return Result{unit * top + temperature * (exponential_.mean() + double(found.log_partition)),
                  found.log_partition - mean, double(spectrum_.top()) - spectrum_.values()[0]};
  }

 private:
  // a = V^H (scale (high + low)) V. Factors with so few bits have an exact product, so only the
  // small rest is rounded.
  void turn(Matrix& high, Matrix& low, Real scale) {
    constexpr Real kRounder = Real(1.5) / kEpsilon / (1 << (kMantissaBits - 5) / 2);
    const auto shortened = [](Vector x) { return (x + kRounder) - kRounder; };
    const Matrix& v = spectrum_.vectors;
    for (int i = 0; i < high.size(); ++i) {
      const Vector entry = scale * high[i];
      high[i] = shortened(entry), low[i] = (entry - high[i]) + scale * low[i];
      a_[i] = shortened(v[i]), b_[i] = v[i] - a_[i];
    }
    multiply(high, a_, c_, 1, false);
    multiply(high, b_, d_, 1, false);
    multiply(low, v, a_, 1, false);
    assign(c_, [&](int i) { return c_[i] + (d_[i] + a_[i]); });
    multiply(v, c_, a_, 1, false);
  }

  // b = rate (a - top I), with the axes that are too deep to matter cut loose. Returns the top.
  double as_exponent(double rate) {
    constexpr double kDepth = 256, kLargest = 1e12;
    const int dim = a_.dim();
    double top = -kUnbounded;
    for (int i = 0; i < dim; ++i) top = std::max<double>(top, a_.row(0, i)[i]);
    rate = std::min(rate, 1e300);
    const auto depth = [&](int i) { return rate * (top - a_.row(0, i)[i]); };
    b_.clear();
    for (int i = 0; i < dim; ++i) {
      b_.row(0, i)[i] = Real(-std::min(depth(i), kDepth));
      for (int j = 0; j < i && depth(i) < kDepth; ++j) {
        for (int p = 0; p < a_.planes() && depth(j) < kDepth; ++p) {
          const Real entry = Real(std::clamp(rate * a_.row(p, i)[j], -kLargest, kLargest));
          b_.row(p, i)[j] = entry, b_.row(p, j)[i] = p == 0 ? entry : -entry;
        }
      }
    }
    return top;
  }

  Decomposer decompose_;
  Spectrum spectrum_;
  Exponential<Matrix> exponential_;
  Matrix a_, b_, c_, d_;
};

// It owns the scratch space, so each thread needs its own.
class Tempered {
 public:
  explicit Tempered(Shape shape)
      : shape_(shape),
        log_dim_(std::log(shape.dim)),
        exponential_(shape),
        score_(shape),
        play_(shape),
        scratch_(shape),
        sum_(2 * flat_size(shape)) {}

  Shape shape() const { return shape_; }
  double log_dim() const { return log_dim_; }

  // S as the two JAX arrays of a `Sum`, for the caller to fill before `start`.
  Real* total() { return reals(sum_.data()); }
  Real* excess() { return total() + flat_size(shape_) * kLanes; }

  // `log_prior` is a JAX array, or null for the uniform prior. `near` is a play that is likely to
  // be near the Gibbs state. It changes a result only by rounding.
  void start(const Real* log_prior, const Real* near, const Polynomials& polynomials,
             Workers* workers) {
    log_prior_ = log_prior, near_ = near, polynomials_ = &polynomials,
    exponential_.workers = workers;
    has_powers_ = false;
  }

  // Finds the Gibbs state. Returns false if S or an eigenvalue is not finite.
  bool evaluate(double temperature) {
    temperature_ = temperature;
    if (!by_products() && !by_decomposition()) return false;
    if (!log_prior_) soft_maximum_ -= temperature * log_dim_;
    return fits(soft_maximum_);
  }

  // Moves to a higher temperature. `cooling` becomes what that takes off the soft maximum.
  bool warm(double temperature, double& cooling) {
    const double rise = temperature - temperature_, share = rise / temperature;
    cooling = 0;
    if (rise <= 0) return true;
    const double before = soft_maximum_, old_divergence = divergence();
    if (share <= 2 * kEpsilon) {
      cooling = rise * old_divergence;
    } else if (can_correct(share)) {
      cooling = rise * (old_divergence - correct(share) / 2);
    } else {
      if (!evaluate(temperature)) return false;
      // A small fall would be lost in the rounding. The slope of M is minus the divergence.
      const bool is_small = share < std::cbrt(kEpsilon) / 5;
      cooling = is_small ? rise * (old_divergence + divergence()) / 2 : before - soft_maximum_;
      cooling = std::max(cooling, 0.0);
      return true;
    }
    cooling = std::max(cooling, 0.0);
    temperature_ = temperature, soft_maximum_ -= cooling;
    return true;
  }

  double soft_maximum() const { return soft_maximum_; }
  double spread() const { return spread_; }  // at least that of S + temperature ln U

  void write_play(Real* array) {
    unit_trace(play_, scratch_);
    scratch_.write(array);
  }

  // tr(WL)
  double paid_for(const Matrix& loss) const { return inner(play_, loss) / play_total_; }

  // The vectors that hold a JAX array of this shape.
  static int flat_size(Shape shape) { return round_up(int(shape.reals()), kLanes) / kLanes; }

 private:
  // Each squaring doubles the rounding. After so many, it has taken half of the digits.
  static constexpr int kMostSquarings = kMantissaBits / 2 + 2;

  bool by_products() {
    if (log_prior_ || !has_powers_) {
      score_.read(total());
      if (log_prior_) {
        const Real temperature = Real(temperature_);
        scratch_.read(log_prior_);
        assign(score_, [&](int i) { return score_[i] + temperature * scratch_[i]; });
      }
      // Beyond this, the trace could overflow.
      has_powers_ = largest_entry(score_) < Real(0x1p-16) / kTiny;
      if (!has_powers_) return false;
      exponential_.take(score_);
    }
    const double size = exponential_.size();
    strength_ = Real(std::min(size / temperature_, 1.0 / kEpsilon / kEpsilon));
    const auto found = exponentiate();
    if (!found.is_finished) return false;

    // A strength that underflows belongs to a matrix that is 0 beside the temperature.
    const double above_mean =
        (strength_ > 1 ? size / strength_ : temperature_) * found.log_partition;
    const double norm = size * exponential_.norm();
    play_total_ = found.total, log_partition_ = found.log_partition;
    spread_ = norm + std::min(norm, above_mean);
    soft_maximum_ = exponential_.mean() + above_mean;
    mean_ = found.mean, entropy_ = found.is_rank_one ? 0 : kNaN;
    if (found.is_rank_one && strength_ * exponential_.norm() > (1 << (kMostSquarings - 4)))
      soft_maximum_ = top_eigenvalue();
    return true;
  }

  Exponential<Matrix>::Result exponentiate() {
    // Below these, a guess costs more than the squarings that it saves.
    if (kSingle && shape_.dim >= 12 && strength_ * exponential_.norm() > 20) {
      if (near_) play_.read(std::exchange(near_, nullptr)), play_total_ = 1;
      const Real guess = Real(paid_for(exponential_.x()));
      const auto found = exponential_.exponentiate_near(guess, strength_, *polynomials_, play_,
                                                        kMostSquarings - 2);
      if (found) return *found;
    }
    near_ = nullptr;  // from now on, `play_` is nearer
    return exponential_.exponentiate(strength_, polynomials_->general, play_, kMostSquarings);
  }

  bool by_decomposition() {
    score_.read(total());
    scratch_.read(excess());
    if (log_prior_) play_.read(log_prior_);
    const Real temperature = Real(temperature_);
    assign(scratch_,
           [&](int i) { return log_prior_ ? temperature * play_[i] - scratch_[i] : -scratch_[i]; });
    if (!top_part_) top_part_ = std::make_unique<TopPart>(shape_);
    const auto found = (*top_part_)(score_, scratch_, temperature_, polynomials_->general, play_);
    if (!found) return false;
    soft_maximum_ = found->soft_maximum, entropy_ = found->entropy, spread_ = found->spread;
    play_total_ = trace(play_), mean_ = kNaN;
    return true;
  }

  // The Rayleigh quotient, in double, of the longest column of a play of rank one.
  double top_eigenvalue() {
    const int dim = shape_.dim, planes = shape_.planes, width = dim * planes;
    int longest = 0;
    for (int i = 1; i < dim; ++i)
      longest = play_.row(0, i)[i] > play_.row(0, longest)[longest] ? i : longest;
    // With u the conjugate of that column, `images` gains Re(u_i) and Im(u_i) times each row i.
    images_.assign(2 * width, 0);
    const auto add_rows = [&](const Real* matrix, double factor) {
      for (int i = 0; i < dim; ++i, matrix += width) {
        for (int p = 0; p < planes; ++p) {
          const double weight = factor * play_.row(p, longest)[i];
          double* __restrict image = &images_[p * width];
          for (int j = 0; j < width; ++j) image[j] += weight * matrix[j];
        }
      }
    };
    add_rows(total(), 1);
    add_rows(excess(), -1);
    if (log_prior_) add_rows(log_prior_, temperature_);
    double form = 0, norm = 0;
    for (int j = 0; j < dim; ++j) {
      const double real = play_.row(0, longest)[j];
      const double imaginary = planes == 2 ? play_.row(1, longest)[j] : 0;
      norm += real * real + imaginary * imaginary;
      form += planes == 1 ? real * images_[j]
                          : real * (images_[2 * j] - images_[width + 2 * j + 1]) +
                                imaginary * (images_[2 * j + 1] + images_[width + 2 * j]);
    }
    return form / norm;
  }

  // These two are NaN until they are needed.
  double mean_of_x() { return mean_ = std::isnan(mean_) ? paid_for(exponential_.x()) : mean_; }

  double entropy() {
    if (std::isnan(entropy_))
      entropy_ = std::clamp(log_partition_ - strength_ * mean_of_x(), 0.0, log_dim_);
    return entropy_;
  }

  // KL(W, U)
  double divergence() {
    if (!log_prior_) return log_dim_ - entropy();
    scratch_.read(log_prior_);
    return -paid_for(scratch_) - entropy();
  }

  // The correction multiplies the rounding in W by the share of the exponent that it takes off.
  bool can_correct(double share) {
    if (log_prior_ || !has_powers_ || share > 2 * std::cbrt(kEpsilon)) return false;
    return share * spread_ <= 4 * temperature_ || entropy() == 0;
  }

  // W becomes W^(1 - share), to second order, in one product. Returns the rise in its entropy.
  double correct(double share) {
    if (share * entropy() <= 2 * kEpsilon) return 0;
    const double strength = exponential_.size() / temperature_, mean = mean_of_x();
    const double step = share * strength, moved = step * mean;
    const Real linear = Real(-step * (1 + moved)), quadratic = Real(step * step / 2);
    const Vector *x = exponential_.x().data(), *x2 = exponential_.x_squared().data();
    assign(score_, [&](int i) { return linear * x[i] + quadratic * x2[i]; });
    shift(score_, Real(1 + moved + moved * moved / 2));
    exponential_.product(play_, score_, scratch_);
    std::swap(play_, scratch_);
    play_total_ = trace(play_);
    const double rise = strength * (mean - paid_for(exponential_.x()));
    return std::clamp(rise, 0.0, share * (1 + log_dim_ * log_dim_));
  }

  Shape shape_;
  double log_dim_;
  Exponential<Matrix> exponential_;
  Matrix score_, play_, scratch_;  // the trace of `play_` is `play_total_`
  Storage sum_;
  std::unique_ptr<TopPart> top_part_;
  std::vector<double> images_;

  const Real *log_prior_ = nullptr, *near_ = nullptr;
  const Polynomials* polynomials_ = nullptr;
  bool has_powers_ = false;  // whether `exponential_` has taken this score
  Real strength_ = 0;
  double temperature_ = 0, play_total_ = 1, log_partition_ = 0;
  double soft_maximum_ = 0, mean_ = 0, entropy_ = 0, spread_ = 0;
};
