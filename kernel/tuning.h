// How AdaHedge and its kin set their temperature: the counterpart of `Tuning` in
// `density/_tuning.py`, which explains the rule.
#pragma once

#include "screen.h"
#include "tempered.h"

struct Tuning {
  static constexpr int kNumbers = 6;

  explicit Tuning(const Real* numbers)
      : gaps(double(numbers[0]) - numbers[1]),
        cooling(double(numbers[2]) - numbers[3]),
        soft_maximum(numbers[4]),
        largest_loss(numbers[5]) {}

  void write(Real* numbers) const {
    SumArrays{numbers, numbers + 1}.set(0, {gaps, 0});
    SumArrays{numbers + 2, numbers + 3}.set(0, {cooling, 0});
    numbers[4] = Real(soft_maximum), numbers[5] = Real(largest_loss);
  }

  bool started() const { return gaps > 0; }
  double temperature(double log_dim) const { return std::max(gaps / log_dim, double(kTiny)); }
  bool underflows(double loss_size) const { return is_too_small(loss_size) && is_too_small(gaps); }

  // Takes a round, and leaves `gibbs` at the new temperature. Returns whether all is finite.
  // `trapezoid()` estimates the gap, for a learner whose gaps can be negative.
  template <class Trapezoid = std::nullptr_t>
  bool retune(Tempered& gibbs, double loss_size, std::optional<double> discount,
              Trapezoid trapezoid = nullptr) {
    const double log_dim = gibbs.log_dim(), before = soft_maximum;
    if (!gibbs.evaluate(temperature(log_dim))) return false;
    soft_maximum = gibbs.soft_maximum();
    if (!started()) {
      gaps = soft_maximum > rounding_level(loss_size) ? soft_maximum : 0;
    } else if constexpr (std::is_null_pointer_v<Trapezoid>) {
      gaps = std::max(gaps, soft_maximum + cooling);
    } else {
      const double rise = soft_maximum - before, estimate = trapezoid();
      const double rounding = 4 * kEpsilon * (gibbs.spread() + gaps);
      gaps += std::max(std::abs(estimate - rise) <= rounding ? estimate : rise, 0.0);
    }

    if (discount) largest_loss = faded(largest_loss, *discount, loss_size);
    if (started()) {
      const double lift = discount ? std::max(rounding_level(largest_loss) - gaps, 0.0) : 0;
      double fall;
      gaps += lift;
      if (!gibbs.warm(temperature(log_dim), fall)) return false;
      cooling += lift + fall, soft_maximum = gibbs.soft_maximum();
    }
    if (!fits(gaps) || !fits(cooling)) return false;
    if (discount) gaps *= *discount, cooling *= *discount, soft_maximum *= *discount;
    return true;
  }

  double gaps, cooling, soft_maximum, largest_loss;  // Delta, C, M, and what sets Delta's floor
};
