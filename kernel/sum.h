// Kahan's running sum of matrices: the counterpart of `Sum` in `_linalg/sums.py`.
#pragma once

#include "matrix.h"

template <class T>
void add_compensated(T& total, T& excess, T term) {
  const T corrected = term - excess, before = total;
  total = before + corrected;
  excess = (total - before) - corrected;
}

struct Sum {
  Sum(Shape shape, const Real* total_array, const Real* excess_array)
      : total(shape), excess(shape) {
    total.read(total_array);
    excess.read(excess_array);
  }

  // this = discount (this + term)
  void add(const Matrix& term, Real discount) {
    for (int i = 0, size = total.size(); i < size; ++i) {
      Vector sum = total[i], rounding = excess[i];
      add_compensated(sum, rounding, term[i]);
      total[i] = discount * sum, excess[i] = discount * rounding;
    }
  }

  void write(Real* total_array, Real* excess_array) const {
    total.write(total_array);
    excess.write(excess_array);
  }

  Matrix total, excess;
};

// Sets `regret` to tr(WL) I - L, and returns tr(WL). The mean eigenvalue of L is split off first,
// so that rounding in tr W cannot bias a long sum.
inline Real pay(const Matrix& play, const Matrix& loss, Matrix& regret) {
  const Real mean = trace(loss) / loss.dim();
  assign(regret, [&](int i) { return -loss[i]; });
  shift(regret, mean);
  const Real above_mean = -inner(play, regret);
  shift(regret, above_mean);
  return mean + above_mean;
}
