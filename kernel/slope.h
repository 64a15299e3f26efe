// The derivative of a Gibbs state: the exponential's own products, on matrices that carry a
// tangent.
#pragma once

#include "exponential.h"

// A matrix, followed in memory by its tangent. So a sum or a multiple takes both along.
struct DualMatrix : Matrix {
  explicit DualMatrix(Shape shape) : Matrix(shape, 2) {}

  int half() const { return size() / 2; }
};

inline Real inner(const DualMatrix& a, const DualMatrix& b) {
  return sum_of_lanes(sum_of_products(a, b, a.half()));
}

inline Real largest_entry(const DualMatrix& a) {
  return max_of_lanes(largest_magnitudes(a, a.half()));
}

inline void multiply(const DualMatrix& a, const DualMatrix& b, DualMatrix& c, Real scale,
                     bool hermitian = true, Share share = {}) {
  const int planes = c.planes();
  multiply_terms(a, b, c, {0, 0, 0, false}, scale, hermitian, share);
  multiply_terms(a, b, c, {planes, 0, planes, false}, scale, hermitian, share);
  multiply_terms(a, b, c, {0, planes, planes, true}, scale, hermitian, share);
  for (const int first : {0, planes}) complete_hermitian(c, first, share);
}

class Slope {
 public:
  explicit Slope(Shape shape) : a_(shape), part_(shape), scratch_(shape), exponential_(shape) {}

  Shape shape() const { return part_.shape(); }

  // How the Gibbs state of `exponent` moves with `direction`. All three are JAX arrays. Returns
  // whether the result is finite.
  bool operator()(const Real* exponent, const Real* direction, const Polynomial& polynomial,
                  Real* motion) {
    const int half = a_.half();
    part_.read(exponent);
    std::copy_n(part_.data(), half, a_.data());
    part_.read(direction);
    adjoint(part_, scratch_);
    for (int i = 0; i < half; ++i) a_[half + i] = (part_[i] + scratch_[i]) / 2;

    exponential_(a_, polynomial);  // it takes the trace that it divides by for a constant
    std::copy_n(a_.data() + half, half, part_.data());
    const Real growth = trace(part_);
    assign(part_, [&](int i) { return part_[i] - growth * a_[i]; });
    part_.write(motion);
    return is_finite(part_);
  }

 private:
  DualMatrix a_;
  Matrix part_, scratch_;
  Exponential<DualMatrix> exponential_;
};
