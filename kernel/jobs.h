// The jobs that Python can ask for. Nothing here depends on the instruction set or the precision,
// so `bindings.cc` can take a request from XLA and pass it to any build.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#define EXPORT extern "C" __attribute__((visibility("default")))

enum class Job {
  kDecompose,    // each of a stack of matrices
  kGibbs,        // likewise
  kSlope,        // likewise
  kSecondOrder,  // whole rounds, one after another
  kHedge,        // likewise
  kLanes         // blocks of rounds, with a round in each vector lane
};

struct Array {
  void* data;
  size_t bytes;
  const int64_t* axes;
};

// The arrays of one call, and XLA's threads. The first output is one matrix for each stream.
struct Request {
  static constexpr int kMostArrays = 24;

  Job job;
  int32_t variant;            // each job says what this means
  const double* polynomials;  // the numbers of `Polynomials`
  Array inputs[kMostArrays], outputs[kMostArrays];
  int output_count;
  int batch_rank;  // how many axes `vmap` has put before those of every array
  bool is_complex;
  int threads;
  std::function<void(std::function<void()>)> schedule;
};

// All that a build exports.
EXPORT void matrix_online_run(const Request& request);

void run_lanes(const Request& request);
