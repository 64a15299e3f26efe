// The primitives and the whole rounds of `jobs.h`: how each is shared among threads.
#include "adahedge.h"
#include "second_order.h"

namespace {

// The time of each job, in products. These rough figures only decide when threads are used.
constexpr int kExponential = 6, kDecomposition = 40;

Polynomial polynomial_from(const double* numbers) {
  Real p[10];
  std::copy_n(numbers, 10, p);
  return {p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9]};
}

// Cuts the matrices of a call into slices for job(first, count), each a multiple of `group` long.
template <class Job>
void for_each_slice(const Call& call, int products_each, int group, Job job) {
  constexpr double kWorkOfSlice = 5e5;
  const double cost = products_each * product_cost(call.shape());
  const int64_t all = call.streams(), slice = round_up(int(kWorkOfSlice / cost) + 1, group);
  call.workers(cost * all).for_each(int((all + slice - 1) / slice), [&](int index, int) {
    job(index * slice, int(std::min(slice, all - index * slice)));
  });
}

}  // namespace

void run_decompose(const Request& request) {
  const Call call(request);
  for_each_slice(call, kDecomposition, 1, [&](int64_t first, int count) {
    decompose_all(call.shape(), count, call.input(0, first), call.output(0, first),
                  call.output(1, first));
  });
}

void run_gibbs(const Request& request, const double* polynomial) {
  const Call call(request);
  const int group = Exponentiator::group_size(call.shape());
  for_each_slice(call, kExponential, group, [&](int64_t first, int count) {
    gibbs_states(call.shape(), polynomial_from(polynomial), count, call.input(0, first),
                 call.output(0, first), call.output(1, first));
  });
}

void run_second_order(const Request& request, const double* polynomial, bool iprod) {
  const Call call(request);
  const double exponential = kExponential * product_cost(call.shape());
  const double work = exponential * call.length(SecondOrder::kRates) * call.length(kLosses);
  call.workers(work * call.streams()).for_each(int(call.streams()), [&](int stream, int) {
    // Several streams have a thread each. A single one shares out its rates, from d = 16 up.
    constexpr double kExponentialPerWorker = 12'500;
    Workers workers =
        call.workers(work, call.streams() == 1 ? exponential / kExponentialPerWorker : 1);
    SecondOrder learner(call, stream, iprod, polynomial_from(polynomial), workers);
    play_rounds(call, stream, learner);
  });
}

void run_adahedge(const Request& request, bool prior, bool discounted) {
  const Call call(request);
  const double work = kDecomposition * product_cost(call.shape()) * call.length(kLosses);
  call.workers(work * call.streams()).for_each(int(call.streams()), [&](int stream, int) {
    AdaHedge learner(call, stream, prior, discounted);
    play_rounds(call, stream, learner);
  });
}
