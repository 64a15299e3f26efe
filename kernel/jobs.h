// The jobs that Python can ask for. `bindings.cc` takes them from XLA. Nothing here depends on the
// instruction set or the precision, so that file is compiled once for all the libraries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct Array {
  void* data;
  size_t bytes;
  const int64_t* axes;
};

// The arrays of one call, and XLA's threads. The first output is one matrix for each stream.
struct Request {
  static constexpr int kMostArrays = 20;

  Array inputs[kMostArrays], outputs[kMostArrays];
  int output_count;
  int batch_rank;  // how many axes `vmap` has put before those of every array
  bool is_complex;
  int threads;
  std::function<void(std::function<void()>)> schedule;
};

// Primitives over a stack of matrices. `polynomial` holds the numbers of a `Polynomial`.
void run_decompose(const Request& request);
void run_gibbs(const Request& request, const double* polynomial);

// Whole rounds, one after another.
void run_second_order(const Request& request, const double* polynomial, bool iprod);
void run_adahedge(const Request& request, bool prior, bool discounted);

// Blocks of rounds, with a round in each vector lane.
void run_lanes(const Request& request, int32_t rule, bool rotations, bool discounted);
