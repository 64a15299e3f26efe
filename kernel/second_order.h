// Rounds of Squint and iProd: the counterpart of `density/_squint.py`.
#pragma once

#include "gibbs.h"
#include "logarithms.h"
#include "rounds.h"
#include "sum.h"

// One stream of one call.
class SecondOrder {
 public:
  // The arrays that follow those of rounds.h, in the order of `density/_native.py`. A sum is two
  // arrays, and only iProd has logarithms.
  enum Constant { kRates = kFirstConstant, kLogWeights, kSettings, kLogPrior, kState };
  enum Variant { kSquint, kIProd };
  enum StateArray {
    kLogPartitions = kFirstPrivate,
    kRegret,
    kSquares = kRegret + 2,
    kLogarithms = kSquares + 2
  };

  SecondOrder(const Call& call, int64_t stream, const Polynomial& polynomial, Workers& workers)
      : call_(call),
        stream_(stream),
        workers_(workers),
        shape_(call.shape()),
        size_(call.length(kRates)),
        rates_(call.input(kRates, stream)),
        settings_(*call.input<Settings>(kSettings, stream)),
        screen_(shape_),
        mix_(shape_, size_, call.input(kLogWeights, stream), polynomial, workers),
        play_(shape_),
        log_prior_(shape_),
        loss_(shape_),
        term_(shape_),
        regret_(shape_, state(kRegret), state(kRegret + 1)),
        squares_(shape_, state(kSquares), state(kSquares + 1)) {
    play_.read(state(kPlay));
    log_prior_.read(call.input(kLogPrior, stream));
    std::copy_n(state(kLogPartitions), size_, log_partitions_);
    if (call.variant() != kIProd) return;
    series_.emplace(shape_, rates_, size_);
    scratch_ = matrices(workers.size(), shape_);
    logarithms_.reserve(size_);
    for (size_t k = 0, at = 0; k < size_t(size_); ++k, at += shape_.reals()) {
      logarithms_.emplace_back(shape_, state(kLogarithms) + at, state(kLogarithms + 1) + at);
    }
  }

  // Plays one loss from a JAX array. A fault leaves the state as it was.
  Fault play(const Real* given, Real& paid) {
    if (const Fault fault = screen_(given, settings_.range, loss_)) return fault;
    const Real level = pay(play_, loss_, term_);  // term = R = tr(WL) I - L
    paid = settings_.range.origin + settings_.range.width * level;
    if (series_) add_logarithms(level);
    regret_.add(term_, settings_.discount);
    multiply(term_, term_, loss_);
    squares_.add(loss_, settings_.discount);
    raise_bounds();
    mix_([this](int k, Matrix& a) { exponent(k, a); }, log_partitions_, play_);
    return kNone;
  }

  int first_state_array() const { return kState; }

  void write_state() const {
    const auto out = [this](int index) { return call_.output(index, stream_); };
    play_.write(out(kPlay));
    std::copy_n(log_partitions_, size_, out(kLogPartitions));
    regret_.write(out(kRegret), out(kRegret + 1));
    squares_.write(out(kSquares), out(kSquares + 1));
    for (size_t k = 0, at = 0; k < logarithms_.size(); ++k, at += shape_.reals()) {
      logarithms_[k].write(out(kLogarithms) + at, out(kLogarithms + 1) + at);
    }
  }

 private:
  struct Settings {
    Real discount;
    Range range;
  };

  const Real* state(int index) const { return call_.input(kState + index, stream_); }

  void add_logarithms(Real level) {
    series_->prepare(loss_, level, settings_.range.bottom);
    workers_.for_each(size_, [&](int k, int worker) {
      series_->evaluate(k, scratch_[worker]);
      logarithms_[k].add(scratch_[worker], settings_.discount);
    });
  }

  // A round raises a log-partition by at most the rate, and the discount is convex.
  void raise_bounds() {
    // Floor on a skipped rate's bound; any lower, and its increments are lost to rounding.
    constexpr Real kMaxLag = 128;
    const Real floor = *std::max_element(log_partitions_, log_partitions_ + size_) - kMaxLag;
    for (int k = 0; k < size_; ++k) {
      log_partitions_[k] = settings_.discount * (max(log_partitions_[k], floor) + rates_[k]);
    }
  }

  void exponent(int k, Matrix& a) const {
    const Real rate = rates_[k];
    const Matrix &s = regret_.total, &q = squares_.total;
    if (series_) {
      assign(a, [&](int i) { return log_prior_[i] + logarithms_[k].total[i]; });
    } else {
      assign(a, [&](int i) { return log_prior_[i] + rate * (s[i] - rate * q[i]); });
    }
  }

  const Call& call_;
  int64_t stream_;
  Workers& workers_;
  Shape shape_;
  int size_;  // of the grid
  const Real* rates_;
  Settings settings_;
  Screen screen_;
  Mixture mix_;
  Matrix play_, log_prior_, loss_, term_;
  Sum regret_, squares_;
  Real log_partitions_[kMostRates];
  std::optional<Logarithms> series_;
  std::vector<Sum> logarithms_;
  std::vector<Matrix> scratch_;  // one for each worker
};
