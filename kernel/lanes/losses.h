// The losses of a block, checked and packed, for both families.
#pragma once

#include <vector>

#include "../screen.h"
#include "numbers.h"

// What is kept of a loss beside its packed matrix, from which the mean eigenvalue is taken out.
struct LossSummary {
  Real mean;
  Real size, centred_size;  // its largest entry, with and without the mean
  Fault fault;
};

// The checks of `screen.h`, with a loss in each lane. Each thread needs its own.
template <class Entry>
class LaneScreen {
 public:
  explicit LaneScreen(int dim)
      : dim_(dim), full_(dim * dim + dim), packed_(packed_reals(dim, kPlanes) / kPlanes) {}

  // Reads the first `kLanes` of `count` losses in a JAX array, and writes `kLanes` results. Without
  // a range, only `range.tolerance` counts, and it is relative to the size of the loss.
  [[gnu::noinline]] void operator()(Range range, bool has_range, const Real* given, int count,
                                    Real* packed, LossSummary* summaries) {
    const int size = dim_ * dim_ * kPlanes;
    const Real* losses[kLanes];
    for (int k = 0; k < kLanes; ++k) losses[k] = given + size_t(std::min(k, count - 1)) * size;
    Vector* entries = reinterpret_cast<Vector*>(full_.data());
    gather(losses, size, entries, count >= 2 * kLanes ? given + size_t(kLanes) * size : nullptr);
    Vector largest = largest_size(entries, size);
    const Bits finite = largest < kInfinity;
    if (has_range) {
      for (int i = 0; i < dim_; ++i) real_part(full_[i * dim_ + i]) -= range.origin;
      const Real inverse = 1 / range.width;
      for (int i = 0; i < size; ++i) entries[i] *= inverse;
      largest = splat(1);
    }

    // These three are squares, in a unit that keeps them from overflowing or vanishing.
    const Vector unit = power_of_two_below(min(largest, splat(1 / kTiny))), inverse = 1 / unit;
    Vector skew = {}, off_diagonal = {};
    for (int j = 0; j < dim_; ++j) {
      for (int i = 0; i <= j; ++i) {
        const Entry upper = full_[i * dim_ + j] * splat(0.5);
        const Entry lower = conjugate(full_[j * dim_ + i]) * splat(0.5);
        const Entry both = packed_[packed_index(i, j)] = upper + lower;
        const Entry difference = (upper - lower) * inverse, scaled = both * inverse;
        skew = max(real_dot(difference, difference), skew);
        if (i < j) off_diagonal = max(real_dot(scaled, scaled), off_diagonal);
      }
    }
    off_diagonal = sqrt(off_diagonal) * unit;
    const Vector sizes = max(off_diagonal, largest_on_diagonal());
    const Vector tolerance = range.tolerance * (has_range ? splat(1) : sizes * inverse);
    Bits faults = has_range ? ~in_range(range) & Integer(kOutOfRange) : Bits{};
    faults = 4 * skew <= tolerance * tolerance ? faults : Bits{} + Integer(kNotHermitian);
    faults = finite ? faults : Bits{} + Integer(kNotFinite);

    const Vector means = centre(), centred_sizes = max(off_diagonal, largest_on_diagonal());
    scatter(reinterpret_cast<Vector*>(packed_.data()), packed_reals(dim_, kPlanes), packed);
    for (int k = 0; k < kLanes; ++k)
      summaries[k] = {means[k], sizes[k], centred_sizes[k], Fault(faults[k])};
  }

 private:
  static constexpr int kPlanes = kPlanesOf<Entry>;

  Vector& diagonal(int i) { return real_part(packed_[packed_index(i, i)]); }

  Vector largest_on_diagonal() {
    Vector largest = {};
    for (int i = 0; i < dim_; ++i) largest = max(abs(diagonal(i)), largest);
    return largest;
  }

  // The second pass takes out the rounding of the first, so a multiple of I becomes exactly 0.
  Vector centre() {
    Vector mean = {}, rest = {};
    const Real share = Real(1) / dim_;
    for (int i = 0; i < dim_; ++i) mean += share * diagonal(i);
    for (int i = 0; i < dim_; ++i) rest += diagonal(i) -= mean;
    rest /= Real(dim_);
    for (int i = 0; i < dim_; ++i) diagonal(i) -= rest;
    return mean + rest;
  }

  // The spectrum of L lies between two ends if L - low I and high I - L both have a Cholesky
  // factor R. The two factors take the place of the full matrix, with 1 / R_jj on the diagonal.
  Bits in_range(Range range) {
    const Real slack = Real(1.5) * range.tolerance;
    const Real shifts[2] = {slack - range.bottom, slack + range.bottom + 1};
    Entry* const factors = full_.data();  // the two are interleaved
    Bits positive = ~Bits{};
    for (int j = 0; j < dim_; ++j) {
      Entry* column = factors + 2 * packed_index(0, j);
      for (int i = 0; i <= j; ++i) {
        const Entry *earlier = factors + 2 * packed_index(0, i), a = packed_[packed_index(i, j)];
        Entry sums[4] = {};
        int k = 0;
        for (; k + 4 <= 2 * i; k += 4) {
          for (int n = 0; n < 4; ++n)
            sums[n] = plus_product(sums[n], conjugate(earlier[k + n]), column[k + n]);
        }
        for (int end = 0; end < 2; ++end) {
          if (i % 2)
            sums[end] = plus_product(sums[end], conjugate(earlier[k + end]), column[k + end]);
          const Entry rest = (end == 0 ? a : Entry{} - a) - (sums[end] + sums[end + 2]);
          if (i < j) {
            column[2 * i + end] = rest * real_part(earlier[2 * i + end]);
          } else {
            const Vector pivot = real_part(rest) + shifts[end];
            positive &= pivot > 0;
            real_part(column[2 * j + end]) = 1 / sqrt(abs(pivot));
          }
        }
      }
    }
    return positive;
  }

  int dim_;
  std::vector<Entry> full_, packed_;
};

// Davenport's matrix K of a 3 x 3 matrix M, packed. For the rotation R of a unit quaternion q,
// <R, M> = q^T K q. So learning a rotation is learning a 4 x 4 density matrix, with the loss -K.
template <class T>
void to_davenport(const T* m, T sign, T* k) {
  const T entries[10] = {m[0] + m[4] + m[8], m[7] - m[5],        m[0] - m[4] - m[8], m[2] - m[6],
                         m[1] + m[3],        m[4] - m[0] - m[8], m[3] - m[1],        m[2] + m[6],
                         m[5] + m[7],        m[8] - m[0] - m[4]};
  for (int i = 0; i < 10; ++i) k[i] = sign * entries[i];
}

// The reverse. A multiple of I in K is ignored.
inline void from_davenport(const double* k, double* m) {
  m[0] = ((k[0] + k[2]) - (k[5] + k[9])) / 4;
  m[4] = ((k[0] + k[5]) - (k[2] + k[9])) / 4;
  m[8] = ((k[0] + k[9]) - (k[2] + k[5])) / 4;
  m[7] = (k[8] + k[1]) / 2, m[5] = (k[8] - k[1]) / 2;
  m[2] = (k[7] + k[3]) / 2, m[6] = (k[7] - k[3]) / 2;
  m[3] = (k[4] + k[6]) / 2, m[1] = (k[4] - k[6]) / 2;
}
