// Tracking's mixture of its copies: the counterpart of `FixedShareMixer` in `_rules/mixers.py`,
// and of `Ledger` in `_rules/ledger.py`. Those explain the formulas.
#pragma once

#include "doubles.h"
#include "elementary.h"
#include "screen.h"

class Ledger {
 public:
  static constexpr int kMostCopies = 32, kArrays = 6;

  // One copy in one round. Its bounds are against every comparator, and the new one has not shrunk.
  struct Copy {
    double paid, old_bound, new_bound, spread;
  };

  // `array(i)` is one of the ledger's arrays in the state. `write` goes to the same ones.
  template <class Arrays>
  void read(int count, Arrays array) {
    count_ = count;
    log_weights_ = array(0), spreads_array_ = array(5);
    gaps_array_ = {array(1), array(2)}, costs_array_ = {array(3), array(4)};
    reload();
  }

  // Goes on from what `write` has rounded, as the next call would.
  void reload() {
    Real weights[kMostCopies];
    for (int k = 0; k < count_; k += kLanes)
      store(weights + k, exp(load(log_weights_ + k, std::min(kLanes, count_ - k))));
    double total = 0;
    for (int k = 0; k < count_; ++k) total += weights[k];
    for (int k = 0; k < count_; ++k) {
      weights_[k] = weights[k] * (1 / total);
      costs_[k] = costs_array_[k], spreads_[k] = spreads_array_[k];
    }
    gaps_ = gaps_array_[0].value();
  }

  void write() const {
    gaps_array_.set(0, {gaps_, 0});
    Real weights[kMostCopies] = {};
    for (int k = 0; k < count_; ++k) {
      weights[k] = Real(weights_[k]), spreads_array_[k] = Real(spreads_[k]);
      costs_array_.set(k, costs_[k]);
    }
    for (int k = 0; k < count_; k += kLanes)
      store(log_weights_ + k, log(max(load(weights + k), splat(kTiny))),
            std::min(kLanes, count_ - k));
  }

  double weight(int k) const { return weights_[k]; }

  double paid(const Copy* copies) const {
    double sum = 0;
    for (int k = 0; k < count_; ++k) sum += weights_[k] * copies[k].paid;
    return sum;
  }

  // Returns whether all sums still fit the state; if not, this object is spoilt. `round` counts
  // from 1 over the whole run.
  bool play(const Copy* copies, double loss_size, double round) {
    const double mixed = paid(copies);
    double least = kUnbounded, most = -kUnbounded, largest_sum = 0;
    for (int k = 0; k < count_; ++k) {
      const Copy& copy = copies[k];
      least = std::min(least, copy.paid), most = std::max(most, copy.paid);
      costs_[k].add((mixed - copy.paid) + (copy.new_bound - copy.old_bound));
      spreads_[k] = std::max(spreads_[k], copy.spread);
      largest_sum = std::max({largest_sum, std::abs(costs_[k].total), copy.spread});
    }
    const double limit = gaps_ > 0 ? gaps_ : copies[count_ - 1].old_bound;
    const double size = std::max(mixed - least, most - mixed);
    const double clip = size > limit ? limit / size : 1;
    if (gaps_ > 0) {
      reweigh(copies, clip, least, mixed - least, round);
    } else if (mixed - least > rounding_level(loss_size)) {
      gaps_ = clip * (mixed - least);
    }
    return fits(largest_sum) && fits(gaps_);
  }

 private:
  void reweigh(const Copy* copies, double clip, double least, double largest_regret, double round) {
    const double temperature = std::max(gaps_ / std::log(count_ * round * round), double(kTiny));
    const double rate = clip / temperature, alpha = 1 / ((round + 1) * (round + 1));
    double total = 0;
    for (int first = 0; first < count_; first += kDoubles) {
      Doubles exponents = {};
      const int size = std::min(kDoubles, count_ - first);
      for (int k = 0; k < kDoubles; ++k)
        exponents[k] = k < size ? least - copies[first + k].paid : 0;
      const Doubles factors = exp_of_negative(rate * exponents);
      for (int k = 0; k < size; ++k) total += weights_[first + k] *= factors[k];
    }
    gaps_ += std::max(clip * largest_regret + temperature * std::log(total), 0.0);
    const double kept = (1 - alpha) / total, shared = alpha / count_;
    for (int k = 0; k < count_; ++k) weights_[k] = kept * weights_[k] + shared;
  }

  int count_ = 0;
  double weights_[kMostCopies], spreads_[kMostCopies];
  double gaps_ = 0;  // the mixer's D
  Compensated<double> costs_[kMostCopies];

  Real *log_weights_ = nullptr, *spreads_array_ = nullptr;
  SumArrays gaps_array_ = {}, costs_array_ = {};
};
