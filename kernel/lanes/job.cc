// The blocks of `jobs.h`: how they are shared among threads.
#include "blocks.h"

void run_lanes(const Request& request) {
  constexpr int kProductsOfRound = 4;  // a rough figure, which only decides when threads are used
  constexpr int kMostWorkers = 8;      // for one stream; each has megabytes of scratch space
  const Call call(request);
  if (call.streams() == 0) return;
  const bool rotations = request.variant & Game::kRotations;
  const Shape shape = rotations ? Shape{4, 1} : call.shape();
  const Game game{bool(request.variant & Game::kHedge), rotations,
                  bool(request.variant & Game::kDiscounted), std::log(shape.dim)};
  const double work = kProductsOfRound * product_cost(shape) * call.length(LaneArrays::kDiscounts) *
                      *call.input<int32_t>(LaneArrays::kCount, 0);
  call.workers(work * call.streams()).for_each(int(call.streams()), [&](int stream, int) {
    Workers workers = call.workers(work, call.streams() == 1 ? kMostWorkers : 1);
    Blocks(call, stream, game, shape, workers).play();
  });
}
