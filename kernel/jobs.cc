// The primitives and the whole rounds of `jobs.h`: how each is shared among threads.
#include "second_order.h"
#include "shared_squint.h"
#include "slope.h"

namespace {

// The time of each job, in products. These rough figures only decide when threads are used.
constexpr int kExponential = 6, kDecomposition = 40;

// Cuts the matrices of a call into slices for task(first, count), each a multiple of `group` long.
template <class Task>
void for_each_slice(const Call& call, int products_each, int group, Task task) {
  constexpr double kWorkOfSlice = 5e5;
  const double cost = products_each * product_cost(call.shape());
  const int64_t all = call.streams(), slice = round_up(int(kWorkOfSlice / cost) + 1, group);
  call.workers(cost * all).for_each(int((all + slice - 1) / slice), [&](int index, int) {
    task(index * slice, int(std::min(slice, all - index * slice)));
  });
}

void run_decompose(const Request& request) {
  const Call call(request);
  for_each_slice(call, kDecomposition, 1, [&](int64_t first, int count) {
    decompose_all(call.shape(), count, call.input(0, first), call.output(0, first),
                  call.output(1, first));
  });
}

void run_gibbs(const Request& request) {
  const Call call(request);
  const int group = Exponentiator::group_size(call.shape());
  for_each_slice(call, kExponential, group, [&](int64_t first, int count) {
    gibbs_states(call.shape(), Polynomials(request.polynomials).general, count,
                 call.input(0, first), call.output(0, first), call.output(1, first));
  });
}

void run_slope(const Request& request) {
  const Call call(request);
  const Polynomials polynomials(request.polynomials);
  for_each_slice(call, 3 * kExponential, 1, [&](int64_t first, int count) {
    for (int64_t k = first; k < first + count; ++k) {
      Borrowed<Slope> slope(call.shape());
      if (!(*slope)(call.input(0, k), call.input(1, k), polynomials.general, call.output(0, k)))
        slope.discard();
    }
  });
}

void run_second_order(const Request& request) {
  const Call call(request);
  const double exponential = kExponential * product_cost(call.shape());
  const double work = exponential * call.length(SecondOrder::kRates) * call.length(kLosses);
  call.workers(work * call.streams()).for_each(int(call.streams()), [&](int stream, int) {
    // Several streams have a thread each. A single one shares out its rates, from d = 16 up.
    constexpr double kExponentialPerWorker = 12'500;
    Workers workers =
        call.workers(work, call.streams() == 1 ? exponential / kExponentialPerWorker : 1);
    SecondOrder learner(call, stream, Polynomials(request.polynomials).general, workers);
    play_rounds(call, stream, learner);
  });
}

template <class Learner>
void run_hedge(const Call& call, const Polynomials& polynomials) {
  const int matrices = Learner::matrices(call);
  const double round = 2 * kExponential * product_cost(call.shape()) * matrices;
  const double work = round * call.length(kLosses);
  call.workers(work * call.streams()).for_each(int(call.streams()), [&](int stream, int) {
    // Several streams have a thread each. A single one shares out its matrices, or large products.
    constexpr double kMatricesPerWorker = 2e5, kProductPerWorker = 1e6;
    const double most =
        matrices > 1 ? round / kMatricesPerWorker : product_cost(call.shape()) / kProductPerWorker;
    Workers workers = call.workers(work, call.streams() == 1 ? std::min(most, 8.0) : 1);
    Learner learner(call, stream, polynomials, workers);
    play_rounds(call, stream, learner);
  });
}

void run_hedge(const Request& request) {
  const Call call(request);
  const Polynomials polynomials(request.polynomials);
  switch (request.variant & HedgeRounds::kLearner) {
    case HedgeRounds::kHedge:
      return run_hedge<Hedge>(call, polynomials);
    case HedgeRounds::kAdaHedge:
      return run_hedge<AdaHedge>(call, polynomials);
    case HedgeRounds::kOptimistic:
      return run_hedge<Optimistic>(call, polynomials);
    case HedgeRounds::kTracking:
      return run_hedge<Tracking>(call, polynomials);
    case HedgeRounds::kSharedSquint:
      return run_hedge<SharedSquint>(call, polynomials);
  }
}

}  // namespace

void matrix_online_run(const Request& request) {
  switch (request.job) {
    case Job::kDecompose:
      return run_decompose(request);
    case Job::kGibbs:
      return run_gibbs(request);
    case Job::kSlope:
      return run_slope(request);
    case Job::kSecondOrder:
      return run_second_order(request);
    case Job::kHedge:
      return run_hedge(request);
    case Job::kLanes:
      return run_lanes(request);
  }
}
