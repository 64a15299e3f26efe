// AdaHedge's mixability gap: the counterpart of `mixability_gap` in `_rules/gaps.py`, which
// explains the formulas.
#pragma once

#include "elementary.h"
#include "spectrum.h"

// A gap below this may be nothing but the rounding in a loss of this size.
template <class T>
T rounding_level(T loss_size) {
  return 50 * kEpsilon * loss_size;
}

// Whether a number is not 0, but so near it that subnormal terms would matter beside it.
inline bool is_too_small(double size) { return size > 0 && size < kTiny / Real(1e-5); }

// The eigenvalues of a Gibbs state, and their logarithms. The padding is 0 in both.
struct Shares {
  explicit Shares(Shape shape) : logs(Layout(shape.dim).columns), values(logs.size()) {}

  // A logarithm is kept above -limit.
  void set(const Spectrum& spectrum, Real temperature, Real limit) {
    const auto present = [&](int j) {
      return lane_numbers() < spectrum.vectors.dim() - j * kLanes;
    };
    Vector sums = {};
    for (int j = 0; j < logs.size(); ++j) {
      logs[j] = max((spectrum.value_vectors[j] - spectrum.top()) / temperature, splat(-limit));
      values[j] = present(j) ? exp(min(logs[j], Vector{})) : Vector{};
      sums += values[j];
    }
    const Real total = sum_of_lanes(sums), log_total = log(total);
    for (int j = 0; j < logs.size(); ++j) {
      logs[j] = present(j) ? logs[j] - log_total : Vector{};
      values[j] /= total;
    }
  }

  Storage logs, values;
};

class MixabilityGap {
 public:
  explicit MixabilityGap(Shape shape)
      : p_(shape), q_(shape), overlaps_(shape), regret_(shape), terms_(shape) {}

  // The gap of a round that adds `regret` to the matrix with the spectrum `before`.
  Real operator()(const Spectrum& before, const Spectrum& after, const Matrix& regret,
                  Real temperature) {
    multiply(before.vectors, after.vectors, overlaps_, 1, false);
    multiply(regret, after.vectors, terms_, 1, false);
    multiply(before.vectors, terms_, regret_, 1, false);

    const Real limit = 1 / sqrt(kTiny);
    p_.set(before, temperature, limit);
    temperature = max(temperature, (after.top() - after.values()[0]) / limit);
    q_.set(after, temperature, kInfinity);

    Vector sums = {};
    for_each_entry([&](int i, Vector x, Real p, Vector q) {
      const Vector near = min(abs(x), splat(1));
      terms_[i] = abs(x) > 1 ? q - p * (1 + x) : p * exp_curvature(x < 0 ? -near : near);
      sums += squared([&](int at) { return overlaps_[at]; }, i) * terms_[i] * near * near;
    });
    const Real from_overlaps = sum_of_lanes(sums);

    // A step far above the temperature brings its own rounding; then the overlaps are the better.
    Vector too_long = sums = Vector{};
    for_each_entry([&](int i, Vector x, Real, Vector) {
      const auto step = [&](int at) { return regret_[at] / temperature; };
      const auto move = [&](int at) { return step(at) - from_overlaps * overlaps_[at]; };
      too_long = squared(step, i) < Real(1e4) ? too_long : splat(1);
      sums += squared(move, i) / max(x * x, splat(1)) * terms_[i];
    });
    return temperature * (max_of_lanes(too_long) > 0 ? from_overlaps : sum_of_lanes(sums));
  }

 private:
  // visit(i, x, p, q) for each vector i of the real plane, where x_jk = ln q_k - ln p_j.
  template <class Visit>
  void for_each_entry(Visit visit) const {
    const Layout& layout = terms_.layout();
    for (int row = 0; row < layout.dim; ++row) {
      const Real log_p = p_.logs[row / kLanes][row % kLanes],
                 p = p_.values[row / kLanes][row % kLanes];
      for (int j = 0; j < layout.columns; ++j)
        visit(row * layout.pitch + j, q_.logs[j] - log_p, p, q_.values[j]);
    }
  }

  // |z|^2 at vector i, where part(at) is one plane of z.
  template <class Part>
  Vector squared(Part part, int i) const {
    const Vector real = part(i),
                 imaginary = terms_.planes() == 2 ? part(terms_.size() / 2 + i) : Vector{};
    return real * real + imaginary * imaginary;
  }

  Shares p_, q_;
  Matrix overlaps_, regret_;  // I and R, between the old eigenvectors and the new
  Matrix terms_;              // p (e^x - 1 - x) / min(x^2, 1)
};
