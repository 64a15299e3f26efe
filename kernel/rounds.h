// A chunk of rounds of any learner: the counters, and what each round paid or why it was rejected.
#pragma once

#include "call.h"
#include "screen.h"

// The inputs are the losses, how many of them to play, a learner's constants, and its state.
// The outputs are the new state, and then the `paid` and the `fault` of each round.
enum RoundsInput { kLosses, kCount, kFirstConstant };
enum CommonState { kPlay, kRounds, kRejected, kFirstPrivate };

inline int32_t saturating_add(int32_t counter, int amount) {
  return int32_t(std::min<int64_t>(int64_t(counter) + amount, INT32_MAX));
}

template <class Learner>
void play_rounds(const Call& call, int64_t stream, Learner& learner) {
  const int length = call.length(kLosses);
  const int count = std::clamp(*call.input<int32_t>(kCount, stream), 0, length);
  const Real* losses = call.input(kLosses, stream);
  Real* paid = call.output(call.outputs() - 2, stream);
  int32_t* faults = call.output<int32_t>(call.outputs() - 1, stream);

  int rejected = 0;
  for (int t = 0; t < count; ++t) {
    faults[t] = learner.play(losses + t * call.shape().reals(), paid[t]);
    if (faults[t] != kNone) paid[t] = kNaN, ++rejected;
  }
  std::fill(paid + count, paid + length, 0);
  std::fill(faults + count, faults + length, kNone);

  learner.write_state();
  for (const auto& [counter, amount] :
       {std::pair{kRounds, count - rejected}, {kRejected, rejected}}) {
    const int32_t before = *call.input<int32_t>(learner.first_state_array() + int(counter), stream);
    *call.output<int32_t>(counter, stream) = saturating_add(before, amount);
  }
}
