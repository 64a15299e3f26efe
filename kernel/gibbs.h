// Gibbs states exp(A) / tr exp(A), and their mixtures: the counterpart of `_linalg/gibbs.py`.
#pragma once

#include <optional>

#include "exponential.h"
#include "workers.h"

constexpr int kMostRates = 64;  // as in `Grid`

// Exponentiates a few matrices at a time: one in each lane if they are tiny, or else one.
class Exponentiator {
 public:
  Exponentiator(Shape shape, const Polynomial& polynomial) : polynomial_(polynomial) {
    if (shape.dim <= LaneMatrix::kSide) {
      lanes_.emplace(shape);
      in_lanes_.emplace(shape);
    } else {
      in_rows_.emplace(shape);
    }
  }

  static int group_size(Shape shape) { return shape.dim <= LaneMatrix::kSide ? kLanes : 1; }

  // Replaces each A by its Gibbs state, and writes each ln tr exp(A).
  void operator()(Matrix* const* group, int count, Real* log_partitions) {
    if (in_rows_) {
      *log_partitions = (*in_rows_)(*group[0], polynomial_);
      return;
    }
    lanes_->gather(group, count);
    const Vector found = (*in_lanes_)(*lanes_, polynomial_);
    lanes_->scatter(group, count);
    for (int k = 0; k < count; ++k) log_partitions[k] = found[k];
  }

 private:
  Polynomial polynomial_;
  std::optional<LaneMatrix> lanes_;
  std::optional<Exponential<LaneMatrix>> in_lanes_;
  std::optional<Exponential<Matrix>> in_rows_;
};

// The density matrix proportional to sum_k weight_k exp(A_k).
class Mixture {
 public:
  Mixture(Shape shape, int terms, const Real* log_weights, const Polynomial& polynomial,
          Workers& workers)
      : shape_(shape),
        terms_(terms),
        log_weights_(log_weights),
        polynomial_(polynomial),
        workers_(workers),
        states_(matrices(terms, shape)),
        sum_(shape),
        exponentiators_(workers.size()) {}

  // `exponent(k, matrix)` writes A_k. `log_partitions` comes in as upper bounds on ln tr exp(A_k).
  // A term that they prove to be under the rounding of the sum is skipped, and keeps its bound.
  template <class Exponent>
  void operator()(Exponent exponent, Real* log_partitions, Matrix& mixture) {
    const auto log_term = [&](int k) { return log_weights_[k] + log_partitions[k]; };
    bool known[kMostRates] = {};
    int order[kMostRates], done = 0;

    // The first pass goes by the largest bound. If that was loose, a second takes more terms.
    Real top = -kInfinity;
    for (int k = 0; k < terms_; ++k) top = max(log_term(k), top);
    for (;;) {
      const int first = done;
      for (int k = 0; k < terms_; ++k) {
        if (known[k] || log_term(k) < top + std::log(kEpsilon)) continue;
        known[k] = true;
        order[done++] = k;
      }
      if (done == first) break;
      Real found[kMostRates];
      exponentiate(exponent, order + first, done - first, found);
      for (int n = first; n < done; ++n) log_partitions[order[n]] = found[n - first];
      top = -kInfinity;
      for (int n = 0; n < done; ++n) top = max(log_term(order[n]), top);
    }

    Real weights[kMostRates] = {};
    const Vector* states[kMostRates];
    for (int n = 0; n < done; ++n)
      weights[n] = log_term(order[n]) - top, states[n] = states_[order[n]].data();
    for (int n = 0; n < done; n += kLanes) store(weights + n, exp(load(weights + n)));
    for (int i = 0; i < sum_.size(); i += 4) {
      Vector sums[4] = {};
      for (int n = 0; n < done; ++n) {
        for (int j = 0; j < 4; ++j) sums[j] += weights[n] * states[n][i + j];
      }
      for (int j = 0; j < 4; ++j) sum_[i + j] = sums[j];
    }
    unit_trace(sum_, mixture);
  }

 private:
  template <class Exponent>
  void exponentiate(Exponent exponent, const int* terms, int count, Real* log_partitions) {
    const int size = Exponentiator::group_size(shape_);
    workers_.for_each((count + size - 1) / size, [&](int index, int worker) {
      Matrix* group[kLanes] = {};
      const int first = index * size, members = std::min(size, count - first);
      for (int n = 0; n < members; ++n) {
        group[n] = &states_[terms[first + n]];
        exponent(terms[first + n], *group[n]);
      }
      if (!exponentiators_[worker])
        exponentiators_[worker] = std::make_unique<Exponentiator>(shape_, polynomial_);
      (*exponentiators_[worker])(group, members, log_partitions + first);
    });
  }

  Shape shape_;
  int terms_;
  const Real* log_weights_;
  Polynomial polynomial_;
  Workers& workers_;
  std::vector<Matrix> states_;
  Matrix sum_;
  std::vector<std::unique_ptr<Exponentiator>> exponentiators_;  // one for each worker
};

// The Gibbs state and the log-partition of each of `count` Hermitian matrices in a JAX array.
inline void gibbs_states(Shape shape, const Polynomial& polynomial, int count,
                         const Real* exponents, Real* states, Real* log_partitions) {
  const int size = std::min(count, Exponentiator::group_size(shape));
  std::optional<Exponentiator> exponentiate;
  std::vector<Matrix> members = matrices(size, shape);
  Matrix state(shape), *group[kLanes] = {};
  for (int k = 0; k < size; ++k) group[k] = &members[k];

  for (int first = 0; first < count; first += size) {
    const int present = std::min(size, count - first);
    for (int k = 0; k < present; ++k) members[k].read(exponents + (first + k) * shape.reals());
    if (!exponentiate) exponentiate.emplace(shape, polynomial);
    (*exponentiate)(group, present, log_partitions + first);
    for (int k = 0; k < present; ++k) {
      unit_trace(members[k], state);
      state.write(states + (first + k) * shape.reals());
      if (std::isfinite(log_partitions[first + k])) continue;
      // NaN has spread to the padding, from where it would reach the next matrix.
      members[k].clear();
      exponentiate.reset();
    }
  }
}
