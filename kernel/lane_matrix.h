// Tiny matrices side by side, one in each lane. A row of one would leave most of a vector empty.
#pragma once

#include "matrix.h"

// It has the operations of `Matrix`, with a vector wherever that has a number.
class LaneMatrix : public Storage {
 public:
  static constexpr int kSide = 4;  // smaller matrices are padded with zeros

  explicit LaneMatrix(Shape shape) : Storage(shape.planes * kSide * kSide), shape_(shape) {}

  int dim() const { return shape_.dim; }
  int planes() const { return shape_.planes; }
  Vector& at(int p, int i, int j) { return data()[(p * kSide + i) * kSide + j]; }
  const Vector& at(int p, int i, int j) const { return data()[(p * kSide + i) * kSide + j]; }

  // Takes lane k from `members[k]`. The lanes from `count` on are zero.
  void gather(const Matrix* const* members, int count) {
    for (int p = 0; p < planes(); ++p) {
      for (int i = 0; i < kSide * kColumns; ++i) {
        Vector block[kLanes];
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k)
          block[k] = k < count ? (*members[k])[p * kSide * kColumns + i] : Vector{};
        transpose(block);
#pragma GCC unroll 4
        for (int j = 0; j < kUsed; ++j) data()[p * kSide * kSide + i * kUsed + j] = block[j];
      }
    }
  }

  void scatter(Matrix* const* members, int count) const {
    for (int p = 0; p < planes(); ++p) {
      for (int i = 0; i < kSide * kColumns; ++i) {
        Vector block[kLanes];
#pragma GCC unroll 16
        for (int j = 0; j < kLanes; ++j)
          block[j] = j < kUsed ? data()[p * kSide * kSide + i * kUsed + j] : Vector{};
        transpose(block);
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) {
          if (k < count) (*members[k])[p * kSide * kColumns + i] = block[k];
        }
      }
    }
  }

 private:
  // In a `Matrix` of this size: the entries in each vector, and the vectors in a row.
  static constexpr int kUsed = std::min(kSide, kLanes), kColumns = kSide / kUsed;

  Shape shape_;
};

inline Vector inner(const LaneMatrix& a, const LaneMatrix& b) {
  return sum_of_products(a, b, a.size());
}

inline Vector largest_entry(const LaneMatrix& a) { return largest_magnitudes(a, a.size()); }

inline Vector trace(const LaneMatrix& a) {
  return (a.at(0, 0, 0) + a.at(0, 1, 1)) + (a.at(0, 2, 2) + a.at(0, 3, 3));
}

inline void shift(LaneMatrix& a, Vector amount) {
  for (int i = 0; i < a.dim(); ++i) a.at(0, i, i) += amount;
}

// c = scale a^H b, which must be Hermitian.
inline void multiply(const LaneMatrix& a, const LaneMatrix& b, LaneMatrix& c,
                     Vector scale = splat(1)) {
  constexpr int n = LaneMatrix::kSide;
  const Vector *left = a.data(), *right = b.data();
  Vector* __restrict out = c.data();
  const auto dot = [&](int from_a, int from_b, int i, int j) {
    const Vector *x = left + from_a * n * n + i, *y = right + from_b * n * n + j;
    return x[0] * y[0] + x[n] * y[n] + x[2 * n] * y[2 * n] + x[3 * n] * y[3 * n];
  };
  if (c.planes() == 1) {
#pragma GCC unroll 4
    for (int i = 0; i < n; ++i) {
#pragma GCC unroll 4
      for (int j = i; j < n; ++j) out[i * n + j] = out[j * n + i] = scale * dot(0, 0, i, j);
    }
    return;
  }
  for (int i = 0; i < n; ++i) {
    for (int j = i; j < n; ++j) {
      out[i * n + j] = out[j * n + i] = scale * (dot(0, 0, i, j) + dot(1, 1, i, j));
      const Vector imaginary = i == j ? Vector{} : scale * (dot(0, 1, i, j) - dot(1, 0, i, j));
      out[(n + i) * n + j] = imaginary, out[(n + j) * n + i] = -imaginary;
    }
  }
}
