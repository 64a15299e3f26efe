// The sum S of the regret matrices, as a block keeps it, and as the state does.
//
// A play moves S only by a multiple of I. So S = discount (A + offset I), where A sums the negated
// centred losses and the offset sums what was paid for them. A is known before any round is played.
#pragma once

#include "losses.h"

using PackedSum = Compensated<Doubles>;  // a packed matrix is an array of these

// after = discount^count before - sum_r discount^(count - 1 - r) losses[r]. The two may be one.
inline void advance(const PackedSum* before, int vectors, double discount,
                    const Real* const* losses, int count, PackedSum* after) {
  double decay = 1;
  for (int r = 0; r < count; ++r) decay *= discount;
  for (int i = 0; i < vectors; ++i) {
    Doubles terms = {};
    for (int r = 0; r < count; ++r)
      terms = discount * terms - load_widened(losses[r] + i * kDoubles);
    PackedSum sum = before[i];
    sum.scale(decay);
    sum.add(terms);
    after[i] = sum;
  }
}

// Calls visit(i, upper, lower, sign) for each real i of a packed matrix. In a JAX array it lies at
// `upper`, and `sign` times it at `lower`.
template <class Visit>
void for_each_packed(Shape shape, Visit visit) {
  for (int j = 0, n = 0; j < shape.dim; ++j) {
    for (int i = 0; i <= j; ++i) {
      for (int p = 0; p < shape.planes; ++p, ++n) {
        visit(n, (i * shape.dim + j) * shape.planes + p, (j * shape.dim + i) * shape.planes + p,
              1 - 2 * p);
      }
    }
  }
}

// Moves S between the state's arrays, which hold one for each copy, and the form above. For
// rotations the state has the correlation C and the gains g, and S = K(C) - g I.
class SumFormat {
 public:
  SumFormat(Shape shape, bool rotations, SumArrays matrices, SumArrays gains)
      : shape_(shape), rotations_(rotations), matrices_(matrices), gains_(gains) {}

  // Sets A, and returns the offset.
  Compensated<double> read(int index, double discount, PackedSum* a) const {
    Compensated<double> offset;
    if (rotations_) {
      double parts[2][9], packed[2][10];
      for (int half = 0; half < 2; ++half) {
        std::copy_n((half ? matrices_.excess : matrices_.total) + 9 * index, 9, parts[half]);
        to_davenport(parts[half], 1 / discount, packed[half]);
      }
      for (int n = 0; n < 10; ++n) set(a, n, {packed[0][n], packed[1][n]});
      offset = gains_[index];
      offset.scale(-1 / discount);
      return offset;
    }
    for_each_packed(shape_, [&](int n, int upper, int, int) {
      auto entry = matrices_[index * shape_.reals() + upper];
      entry.scale(1 / discount);
      set(a, n, entry);
    });
    offset.total = mean_eigenvalue(a);
    shift(a, {-offset.total, 0});
    return offset;
  }

  // It uses A as scratch space.
  void write(PackedSum* a, Compensated<double> offset, double discount, int index) const {
    if (rotations_) {
      double packed[2][10], parts[2][9];
      for (int n = 0; n < 10; ++n) packed[0][n] = get(a, n).total, packed[1][n] = get(a, n).excess;
      for (int half = 0; half < 2; ++half) from_davenport(packed[half], parts[half]);
      for (int n = 0; n < 9; ++n)
        matrices_.set(9 * index + n, {discount * parts[0][n], discount * parts[1][n]});
      offset.add(mean_eigenvalue(a));  // only rounding
      offset.scale(-discount);
      gains_.set(index, offset);
      return;
    }
    shift(a, offset);
    for_each_packed(shape_, [&](int n, int upper, int lower, int sign) {
      auto entry = get(a, n);
      entry.scale(discount);
      matrices_.set(index * shape_.reals() + upper, entry);
      entry.scale(sign);
      matrices_.set(index * shape_.reals() + lower, entry);
    });
  }

 private:
  static Compensated<double> get(const PackedSum* a, int n) {
    return {a[n / kDoubles].total[n % kDoubles], a[n / kDoubles].excess[n % kDoubles]};
  }

  static void set(PackedSum* a, int n, Compensated<double> entry) {
    a[n / kDoubles].total[n % kDoubles] = entry.total;
    a[n / kDoubles].excess[n % kDoubles] = entry.excess;
  }

  int diagonal(int i) const { return packed_index(i, i) * shape_.planes; }

  double mean_eigenvalue(const PackedSum* a) const {
    double mean = 0;
    for (int i = 0; i < shape_.dim; ++i) mean += get(a, diagonal(i)).value() / shape_.dim;
    return mean;
  }

  void shift(PackedSum* a, Compensated<double> amount) const {
    for (int i = 0; i < shape_.dim; ++i) {
      auto entry = get(a, diagonal(i));
      entry.add(amount.total);
      entry.excess += amount.excess;
      set(a, diagonal(i), entry);
    }
  }

  Shape shape_;
  bool rotations_;
  SumArrays matrices_, gains_;
};
