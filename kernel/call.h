// One call from XLA as a job sees it: the arrays of each stream, and the threads that it may use.
#pragma once

#include "jobs.h"
#include "matrix.h"
#include "workers.h"

// `vmap` puts its axes before those of every array. An input that is the same along such an axis
// has length 1 there. One position on these axes is a stream.
class Call {
 public:
  explicit Call(const Request& request)
      : request_(request), shape_{output_length(0), request.is_complex ? 2 : 1} {
    for (int axis = 0; axis < request.batch_rank; ++axis) streams_ *= request.outputs[0].axes[axis];
  }

  Shape shape() const { return shape_; }
  int64_t streams() const { return streams_; }
  int32_t variant() const { return request_.variant; }
  int outputs() const { return request_.output_count; }

  // The length of an input's first axis after those of `vmap`.
  int length(int index) const { return int(request_.inputs[index].axes[request_.batch_rank]); }

  template <class T = Real>
  const T* input(int index, int64_t stream) const {
    return static_cast<const T*>(part(request_.inputs[index], stream));
  }

  template <class T = Real>
  T* output(int index, int64_t stream) const {
    return static_cast<T*>(part(request_.outputs[index], stream));
  }

  // Output `index`, which starts as a copy of input `from`. Often the two are one array.
  template <class T = Real>
  T* updated(int index, int from, int64_t stream) const {
    T* array = output<T>(index, stream);
    const T* old = input<T>(from, stream);
    if (array != old && request_.outputs[index].bytes)
      std::memcpy(array, old, request_.outputs[index].bytes / streams_);
    return array;
  }

  // Other threads join only for work that takes much longer than waking them.
  Workers workers(double multiply_adds, double most = Workers::kMost) const {
    constexpr double kWorthSharing = 1.5e6;
    if (multiply_adds < kWorthSharing || most < 2) return Workers();
    return Workers(int(std::min(double(request_.threads), most)), request_.schedule);
  }

 private:
  int output_length(int index) const {
    return int(request_.outputs[index].axes[request_.batch_rank]);
  }

  void* part(const Array& array, int64_t stream) const {
    return stream == 0 ? array.data : later_part(array, stream);
  }

  [[gnu::noinline]] void* later_part(const Array& array, int64_t stream) const {
    int64_t position = 0, parts = 1;
    for (int axis = request_.batch_rank - 1; axis >= 0; --axis) {
      const int64_t full = request_.outputs[0].axes[axis], own = array.axes[axis];
      position += stream % full % own * parts;
      parts *= own;
      stream /= full;
    }
    return static_cast<char*>(array.data) + array.bytes / parts * position;
  }

  const Request& request_;
  Shape shape_;
  int64_t streams_ = 1;
};

// Roughly the time of one product, in multiply-adds. Below d = 8 it is mostly overhead.
inline double product_cost(Shape shape) {
  const double dim = shape.dim;
  return (dim * dim * dim + 256) * shape.planes * shape.planes * (kSingle ? 1 : 2);
}
