// The part of a round that depends on the round before: the rate, the loss, and the gap.
//
// With M(A) = temperature ln tr exp(A / temperature), the mixability gap of a round is
// M(A after) - M(A before) + what the play paid. That takes a few operations for each live
// eigenvalue. The counterparts are the `_update` methods of the learners, and `_rules/gaps.py`.
#pragma once

#include <optional>

#include "../ledger.h"
#include "losses.h"
#include "spectra.h"

// One copy of the learner after a round. The first four are what the next round starts from.
struct Standing {
  Compensated<double> offset;  // see `sums.h`
  double gaps;                 // Delta
  double signed_gaps;          // the sum of the gaps as computed
  double largest_loss;
  double paid;            // in this round, for the centred loss
  double regret, spread;  // the top eigenvalue of S before the discount, and top less bottom
};

// What all copies of one call have in common.
struct Game {
  enum Variant { kHedge = 1, kRotations = 2, kDiscounted = 4 };  // as in `_rules/lanes.py`

  bool is_hedge;    // then the rates are given
  bool rotations;   // the rules of `rotations/_adahedge.py` differ in their floors
  bool discounted;  // then Delta has a floor, even at a discount of 1
  double capacity;  // ln d

  // All eigenvalues more than so many temperatures below the top weigh less than one rounding.
  double reach() const { return 1 - std::log(kEpsilon) + capacity; }
};

// One copy in one block. Threads write to neighbouring copies, so each has its own cache lines.
class alignas(128) Recursion {
 public:
  // Why the copy has stopped.
  enum Stop { kEnd, kFault, kTooShallow };

  Recursion(const Game& game, double discount, int dim, int rows)
      : game_(game),
        reach_(game.reach()),
        share_(1 / game.capacity),
        discount_(discount > 0 && discount <= 1 ? discount : kNaN),  // NaN rejects each round
        sums(dim, rows),
        standings(new Standing[rows]) {}

  // Plays round number `played`, and returns whether it did. It stops at the end of the block, at
  // a round that must be rejected, and at one that needs eigenvalues which the tables lack.
  bool play_round(const LossSummary* losses, const double* hedge_rates, int rounds,
                  bool checks_underflow) {
    const int t = played;
    if (t == rounds) return stop_for(kEnd);
    Standing now = standings[t];
    const bool done = game_.is_hedge ? play_hedge(now, t, hedge_rates)
                                     : play_adahedge(now, t, losses[t].size, checks_underflow);
    if (done) standings[++played] = now;
    return done;
  }

  // Fills in each round's `largest_loss`, which does not depend on the plays.
  void foresee_sizes(const LossSummary* losses, int rounds) {
    for (int t = 0; t < rounds; ++t)
      standings[t + 1].largest_loss = faded(standings[t].largest_loss, discount_, losses[t].size);
  }

  double discount() const { return discount_; }

  // What Tracking's ledger needs to know of round t.
  Ledger::Copy for_ledger(int t) const {
    const auto bound = [&](const Standing& copy) {
      return copy.gaps > 0 ? 2 * copy.gaps : std::max(discount_ * copy.regret, 0.0);
    };
    const Standing &before = standings[t], &after = standings[t + 1];
    return {after.paid, bound(before), bound(after) / discount_, discount_ * after.spread};
  }

 private:
  bool play_hedge(Standing& now, int t, const double* rates) {
    if (!fits(rates[t]) || !fits(rates[t + 1])) return stop_for(kFault, kBadSetting);
    now.paid = t == 0 && first_paid ? *first_paid : sums.gibbs(t, 1).loss;
    now.offset.add(now.paid);
    return fits(sums[t + 1].top + now.paid) || stop_for(kFault, kOverflow);
  }

  bool play_adahedge(Standing& now, int t, double loss_size, bool checks_underflow) {
    if (checks_underflow && underflows(now.gaps, loss_size)) return stop_for(kFault, kUnderflow);
    double gap = now.paid = 0;  // the uniform play pays 0 for a centred loss
    if (now.gaps > 0) {
      const double temperature = std::max(now.gaps * share_, double(kTiny)), rate = 1 / temperature;
      const double needed = reach_ * temperature;
      if (discount_ * sums[t].depth < needed || sums[t + 1].depth < needed)
        return stop_for(kTooShallow);
      const Spectra::Gibbs before = sums.gibbs(t, discount_ * rate);
      const double growth = sums.gibbs(t + 1, rate).mass / before.mass;
      now.paid = before.loss;
      gap = (sums[t + 1].top - discount_ * sums[t].top) + now.paid;
      if (growth != 1) gap += temperature * std::log(growth);
    }
    now.offset.scale(discount_);
    now.offset.add(now.paid);
    now.regret = sums[t + 1].top + now.offset.value();
    now.spread = sums[t + 1].top - sums[t + 1].bottom;
    add_gap(now, gap, loss_size);
    if (overflows(now, gap)) return stop_for(kFault, kOverflow);
    now.gaps *= discount_, now.signed_gaps *= discount_;
    return true;
  }

  bool stop_for(Stop why, Fault of_round = kNone) {
    stop = why, fault = of_round;
    return false;
  }

  bool underflows(double gaps, double size) const {
    return is_too_small(size) && (game_.rotations ? gaps == 0 : is_too_small(gaps));
  }

  bool overflows(const Standing& now, double gap) const {
    const double largest = game_.rotations ? now.spread / 2 : now.regret - now.spread;
    return !(fits(now.regret) && fits(largest) && fits(now.gaps) && fits(gap));
  }

  // While Delta is 0 the play is constant, so the gap is the regret so far. If that is only
  // rounding, it must not set the scale. Rotations also start afresh when Delta is negligible.
  void add_gap(Standing& now, double gap, double size) const {
    if (now.gaps > (game_.rotations ? kEpsilon * size : 0)) {
      // Near a tie, the rounding in M can exceed a gap, and cancels in the next one. No true gap
      // is negative, so Delta is the running maximum of their sum.
      now.signed_gaps += gap;
      now.gaps = std::max(now.gaps, now.signed_gaps);
    } else {
      const double level = rounding_level(game_.rotations ? std::max(size, now.spread / 2) : size);
      now.signed_gaps = now.gaps = now.regret > level ? now.regret : now.gaps > 0 ? level : 0;
    }
    now.largest_loss = faded(now.largest_loss, discount_, size);
    if (game_.discounted && now.gaps > 0 && now.gaps < rounding_level(now.largest_loss))
      now.signed_gaps = now.gaps = rounding_level(now.largest_loss);
  }

  Game game_;
  double reach_, share_;  // the temperature is `share_` times Delta
  double discount_;

 public:
  Spectra sums;  // row t belongs to the sum after t rounds of the block, or to Hedge's exponent
  std::unique_ptr<Standing[]> standings;
  std::optional<double> first_paid;  // if Hedge's first play is given
  int played = 0;
  Stop stop = kEnd;
  Fault fault = kNone;
};
