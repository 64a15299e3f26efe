// Tracking's mixture of its copies: the counterpart of `FixedShareMixer` in `_rules/mixers.py`,
// and of `Ledger` in `_rules/ledger.py`. Those explain the formulas.
#pragma once

#include "recursion.h"

struct Ledger {
  static constexpr int kMostCopies = 32;

  // Plays round t of a block, of which the copies have played more. Returns whether all sums still
  // fit the state; if not, the ledger is spoilt. `round` counts from 1 over the whole run.
  bool play(const std::vector<Recursion>& copies, int t, double loss_size, double round,
            double& paid) {
    const int count = int(copies.size());
    double losses[kMostCopies], least = kUnbounded, largest_sum = 0;
    paid = 0;
    for (int k = 0; k < count; ++k) {
      losses[k] = copies[k].standings[t + 1].paid;
      paid += weights[k] * losses[k];
      least = std::min(least, losses[k]);
    }
    for (int k = 0; k < count; ++k) {
      const Standing &before = copies[k].standings[t], &after = copies[k].standings[t + 1];
      const double discount = copies[k].discount(), spread = discount * after.spread;
      const double gained = bound(after, discount) / discount - bound(before, discount);
      costs[k].add((paid - losses[k]) + gained);
      spreads[k] = std::max(spreads[k], spread);
      largest_sum = std::max({largest_sum, std::abs(costs[k].total), spread});
    }
    if (gaps > 0) {
      reweigh(losses, count, least, paid - least, round);
    } else if (paid - least > rounding_level(loss_size)) {
      gaps = paid - least;
    }
    offset.add(paid);
    return fits(largest_sum) && fits(gaps) && fits(offset.total);
  }

  double weights[kMostCopies] = {};
  double gaps = 0;  // the mixer's D
  Compensated<double> costs[kMostCopies];
  double spreads[kMostCopies] = {};
  Compensated<double> offset;  // of the mixture's own S

 private:
  // A copy's bound against every comparator.
  static double bound(const Standing& copy, double discount) {
    return copy.gaps > 0 ? 2 * copy.gaps : std::max(discount * copy.regret, 0.0);
  }

  void reweigh(const double* losses, int count, double least, double largest_regret, double round) {
    const double temperature = std::max(gaps / std::log(count * round * round), double(kTiny));
    const double rate = 1 / temperature, alpha = 1 / ((round + 1) * (round + 1));
    double total = 0;
    for (int first = 0; first < count; first += kDoubles) {
      Doubles exponents = {};
      const int size = std::min(kDoubles, count - first);
      for (int k = 0; k < kDoubles; ++k) exponents[k] = k < size ? least - losses[first + k] : 0;
      const Doubles factors = exp_of_negative(rate * exponents);
      for (int k = 0; k < size; ++k) total += weights[first + k] *= factors[k];
    }
    gaps += std::max(largest_regret + temperature * std::log(total), 0.0);
    const double kept = (1 - alpha) / total, shared = alpha / count;
    for (int k = 0; k < count; ++k) weights[k] = kept * weights[k] + shared;
  }
};
