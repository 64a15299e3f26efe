// Rounds of AdaHedge: the counterpart of `_update` in `density/_adahedge.py`.
#pragma once

#include <optional>

#include "gap.h"
#include "rounds.h"
#include "sum.h"

// Delta, the summed gaps, as a compensated sum: `Gaps` in `_rules/gaps.py`.
struct Gaps {
  Real total, excess, capacity;

  bool started() const { return total > 0; }
  Real temperature() const { return started() ? max(total / capacity, kTiny) : 1; }

  void add(Real gap) {
    const Real corrected = gap - excess, next = total + corrected;
    excess = (next - total) - corrected;
    total = next;
  }
};

// One stream of one call.
class AdaHedge {
 public:
  // The arrays that follow those of rounds.h, in the order of `density/_native.py`. A sum is two
  // arrays, and the largest loss is there only with a discount.
  enum Constant { kSettings = kFirstConstant, kLogPrior, kState };
  enum StateArray {
    kRegret = kFirstPrivate,
    kGaps = kRegret + 2,
    kValues = kGaps + 2,
    kVectors,
    kLargestLoss
  };

  AdaHedge(const Call& call, int64_t stream, bool prior, bool discounted)
      : call_(call),
        stream_(stream),
        shape_(call.shape()),
        discounted_(discounted),
        settings_(*call.input<Settings>(kSettings, stream)),
        play_(shape_),
        loss_(shape_),
        term_(shape_),
        scratch_(shape_),
        regret_(shape_, state(kRegret), state(kRegret + 1)),
        next_regret_(shape_),
        gaps_{*state(kGaps), *state(kGaps + 1), std::log(Real(shape_.dim))},
        largest_loss_(discounted ? *state(kLargestLoss) : 0),
        spectrum_(shape_),
        next_spectrum_(shape_),
        decompose_(shape_),
        gap_(shape_),
        shares_(shape_) {
    play_.read(state(kPlay));
    std::copy_n(state(kValues), shape_.dim, spectrum_.values());
    spectrum_.vectors.read(state(kVectors));
    if (prior) log_prior_.emplace(shape_).read(call.input(kLogPrior, stream));
  }

  // Plays one loss from a JAX array. A fault leaves the state as it was.
  Fault play(const Real* given, Real& paid) {
    loss_.read(given);
    if (!is_finite(loss_)) return kNotFinite;
    if (!make_hermitian(loss_, settings_.rounding * largest_modulus(loss_), scratch_))
      return kNotHermitian;
    const Real size = largest_modulus(loss_), largest_loss = max(largest_loss_, size);
    if (is_too_small(size) && is_too_small(gaps_.total)) return kUnderflow;

    paid = pay(play_, loss_, term_);  // term = R = tr(WL) I - L
    next_regret_.set_to_sum(regret_, term_, 1);
    Gaps gaps = gaps_;
    if (!decompose_score(gaps)) return kOverflow;
    if (gaps.started()) {
      gaps.add(gap_(spectrum_, next_spectrum_, term_, gaps.temperature()));
    } else if (next_spectrum_.top() > rounding_level(size)) {
      gaps.add(next_spectrum_.top());  // the play was constant, so the gap is the regret
    }
    const Real floor = rounding_level(largest_loss);
    if (discounted_ && gaps.started() && gaps.total < floor) gaps.total = floor, gaps.excess = 0;
    if (!std::isfinite(gaps.total)) return kOverflow;
    if (log_prior_ && !decompose_score(gaps)) return kOverflow;  // the rate has changed

    std::swap(regret_, next_regret_);
    std::swap(spectrum_, next_spectrum_);
    gaps_ = gaps, largest_loss_ = largest_loss;
    if (gaps_.started()) play_gibbs_state();
    if (discounted_) shrink();
    return kNone;
  }

  void write_state() const {
    const auto out = [this](int index) { return call_.output(index, stream_); };
    play_.write(out(kPlay));
    regret_.write(out(kRegret), out(kRegret + 1));
    *out(kGaps) = gaps_.total, *out(kGaps + 1) = gaps_.excess;
    std::copy_n(spectrum_.values(), shape_.dim, out(kValues));
    spectrum_.vectors.write(out(kVectors));
    if (discounted_) *out(kLargestLoss) = largest_loss_;
  }

 private:
  struct Settings {
    Real discount, rounding;
  };

  const Real* state(int index) const { return call_.input(kState + index, stream_); }

  // The score is S + ln U / rate, and the play is its Gibbs state.
  bool decompose_score(Gaps gaps) {
    const Matrix& s = next_regret_.total;
    if (!log_prior_) return decompose_(s, next_spectrum_);
    const Real temperature = gaps.total / gaps.capacity;
    assign(scratch_, [&](int i) { return s[i] + temperature * (*log_prior_)[i]; });
    return decompose_(scratch_, next_spectrum_);
  }

  // W = V diag(shares) V^H
  void play_gibbs_state() {
    shares_.set(spectrum_, gaps_.temperature(), kInfinity);
    Matrix &rows = loss_, &weighted = term_;
    const Layout& layout = rows.layout();
    scratch_.clear();
    for (int i = 0; i < scratch_.size(); i += layout.pitch) {
      for (int j = 0; j < layout.columns; ++j)
        scratch_[i + j] = shares_.values[j] * spectrum_.vectors[i + j];
    }
    adjoint(spectrum_.vectors, rows);
    adjoint(scratch_, weighted);
    multiply(rows, weighted, scratch_);
    unit_trace(scratch_, play_);
  }

  // Shrinking S and Delta alike leaves the play and the eigenvectors as they are.
  void shrink() {
    const Real discount = settings_.discount;
    for (Matrix* part : {&regret_.total, &regret_.excess}) {
      assign(*part, [&](int i) { return discount * (*part)[i]; });
    }
    gaps_.total *= discount, gaps_.excess *= discount;
    for (int k = 0; k < shape_.dim; ++k) spectrum_.values()[k] *= discount;
  }

  const Call& call_;
  int64_t stream_;
  Shape shape_;
  bool discounted_;
  Settings settings_;
  Matrix play_, loss_, term_, scratch_;
  std::optional<Matrix> log_prior_;
  Sum regret_, next_regret_;
  Gaps gaps_;
  Real largest_loss_;
  Spectrum spectrum_, next_spectrum_;
  Decomposer decompose_;
  MixabilityGap gap_;
  Shares shares_;
};
