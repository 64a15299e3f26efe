// Rounds of SharedSquint: the counterpart of `density/_shared_squint.py`, which has the formulas.
#pragma once

#include "gibbs.h"
#include "hedge.h"

// A matrix with the eigenvectors of a sum, and the scratch space for it.
struct Recomposer {
  explicit Recomposer(Shape shape)
      : decompose(shape), spectrum(shape), a(shape), b(shape), c(shape) {}

  Shape shape() const { return a.shape(); }

  // Writes V diag(weights) V^H, scaled to trace one, to a JAX array.
  void write(const Storage& weights, Real* array) {
    const Layout& layout = a.layout();
    c.clear();
    for (int i = 0; i < c.size(); i += layout.pitch) {
      for (int j = 0; j < layout.columns; ++j) c[i + j] = weights[j] * spectrum.vectors[i + j];
    }
    adjoint(spectrum.vectors, a), adjoint(c, b);
    multiply(a, b, c);
    unit_trace(c, a);
    a.write(array);
  }

  Decomposer decompose;
  Spectrum spectrum;
  Matrix a, b, c;
};

// Its own constant is the rates, and then the logarithms of their masses. Each rate has a lane.
class SharedSquint : public HedgeRounds {
 public:
  SharedSquint(const Call& call, int64_t stream, const Polynomials& polynomials, Workers& workers)
      : HedgeRounds(call, stream, polynomials, workers),
        variance_(*state(kFirstOwn)),
        sum_(2 * Tempered::flat_size(shape_), Storage::kUnset),
        weights_(Layout(shape_.dim).columns),
        tools_(shape_) {
    const int count = call.length(kOwnConstant) / 2;
    const Real* given = call.input(kOwnConstant, stream);
    for (int k = 0; k < count; k += kLanes, ++vectors_) {
      const int present = std::min(kLanes, count - k);
      rates_[vectors_] = load(given + k, present);
      log_masses_[vectors_] =
          lane_numbers() < present ? load(given + count + k, present) : splat(-kInfinity);
      masses_[vectors_] = exp(log_masses_[vectors_]);
    }
  }

  Fault play(const Real* given, Real& paid) {
    if (const Fault fault = loss_->read(given, settings_.range)) return fault;
    const Real above_mean = loss_->paid_by(play_);
    const SumArrays sum{reals(sum_.data()), reals(&sum_[sum_.size() / 2])};
    loss_->add_regret(above_mean, regret_, sum);
    tools_->a.read(sum.total);
    if (!tools_->decompose(tools_->a, tools_->spectrum)) return kOverflow;
    const Real variance = shared_variance();
    if (!set_weights(variance)) return kOverflow;

    paid = settings_.range.origin + settings_.range.width * (loss_->mean + above_mean);
    loss_->add_regret(above_mean, regret_, regret_);
    variance_ = variance;
    tools_->write(weights_, play_);
    return kNone;
  }

 private:
  static constexpr int kMostVectors = kMostRates / kLanes;

  static Vector expm1(Vector x) {
    const Vector near = max(min(x, splat(1)), splat(-1));
    return abs(x) <= 1 ? x + x * x * exp_curvature(near) : exp(x) - 1;
  }

  // The V that makes the potential 1, by Newton's method from the last one.
  Real shared_variance() const {
    const Real* values = tools_->spectrum.values();
    const Real log_dim = std::log(Real(shape_.dim));
    Vector log_traces[kMostVectors];
    for (int v = 0; v < vectors_; ++v) {
      const Vector top = max(rates_[v] * tools_->spectrum.top() - log_dim, Vector{});
      Vector mean = {};
      for (int i = 0; i < shape_.dim; ++i) mean += expm1(rates_[v] * values[i] - top);
      mean /= Real(shape_.dim);
      log_traces[v] = top + (abs(mean) <= Real(0.5) ? log1p(mean) : log(1 + mean));
    }

    Real variance = variance_;
    for (int step = 0; step < 4; ++step) {
      const auto exponent = [&](int v) { return log_traces[v] - rates_[v] * rates_[v] * variance; };
      Vector tops = {}, excess = {}, slopes = {};
      for (int v = 0; v < vectors_; ++v) tops = max(log_masses_[v] + exponent(v), tops);
      const Real top = max_of_lanes(tops);
      for (int v = 0; v < vectors_; ++v) {
        const Vector term = masses_[v] * expm1(exponent(v) - top);
        excess += term, slopes += (masses_[v] + term) * rates_[v] * rates_[v];
      }
      const Real above_one = sum_of_lanes(excess), slope = sum_of_lanes(slopes) / (1 + above_one);
      const Real change = slope > 0 ? (top + std::log1p(above_one)) / slope : 0;
      variance += change;
      // The next change would be at most an eighth of the square of this one.
      if (change * change <= kEpsilon * std::abs(variance)) break;
    }
    return variance;
  }

  // Each eigenvector's share of the play, before scaling. Returns whether they are finite.
  bool set_weights(Real variance) {
    const Real* values = tools_->spectrum.values();
    Vector offsets[kMostVectors], tops = splat(-kInfinity);
    for (int v = 0; v < vectors_; ++v) {
      const Vector rate = rates_[v];
      offsets[v] = log_masses_[v] + log(max(rate, splat(kTiny))) - rate * rate * variance;
      tops = max(offsets[v] + rate * tools_->spectrum.top(), tops);
    }
    const Real top = max_of_lanes(tops);
    for (int i = 0; i < shape_.dim; ++i) {
      Vector shares = {};
      for (int v = 0; v < vectors_; ++v) shares += exp(offsets[v] + rates_[v] * values[i] - top);
      reals(weights_.data())[i] = sum_of_lanes(shares);
    }
    return std::isfinite(variance) && std::isfinite(top);
  }

  Real& variance_;
  int vectors_ = 0;
  Vector rates_[kMostVectors], log_masses_[kMostVectors], masses_[kMostVectors];
  Storage sum_, weights_;
  Borrowed<Recomposer> tools_;
};
