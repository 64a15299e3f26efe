// K copies of AdaHedge over a chunk, with a round in each lane. `../README.md` gives the idea.
//
// The chunk is played block by block. Each block goes through these steps, of which the threads
// share all but the last:
//   1. Check and pack the losses, and leave out the invalid ones.
//   2. Find each copy's sum at the start of each group of rounds.
//   3. Decompose all the sums, down to a depth that is guessed from the temperature.
//   4. Run each copy's recursion. If the guess was too shallow, go back to 3 for that copy.
//   5. Mix the copies, and keep the rounds up to the first that must be rejected.
// The blocks do not depend on the number of threads, so neither does any result.
#pragma once

#include <tuple>

#include "../rounds.h"
#include "recursion.h"
#include "sums.h"

// The arrays of a call, in the order of `_rules/lanes.py`. One that a learner lacks is empty, and
// a sum is two arrays. The outputs are the new state, the number of accepted rounds, and what
// became of each round.
struct LaneArrays {
  enum Input { kLosses, kCount, kRange, kDiscounts, kLogPrior, kRates, kWeights, kFaults, kState };
  enum StateArray {
    kSums = kFirstPrivate,  // the S of each copy, and last that of their mixture
    kGains = kSums + 2,
    kGaps = kGains + 2,
    kLargestLosses = kGaps + 2,
    kLedger,
    kAccepted = kLedger + Ledger::kArrays,
    kPaid,
    kFaultsFound
  };
};

// A tool for real matrices or for complex ones. It is made when it is first used.
template <template <class> class Tool>
class RealOrComplex {
 public:
  template <class... Arguments>
  void operator()(Shape shape, Arguments&&... arguments) {
    if (shape.planes == 1) {
      if (!real_) real_ = std::make_unique<Tool<Vector>>(shape.dim);
      (*real_)(arguments...);
    } else {
      if (!complex_) complex_ = std::make_unique<Tool<Complex<Vector>>>(shape.dim);
      (*complex_)(arguments...);
    }
  }

 private:
  std::unique_ptr<Tool<Vector>> real_;
  std::unique_ptr<Tool<Complex<Vector>>> complex_;
};

// One stream of one call.
class Blocks : LaneArrays {
 public:
  Blocks(const Call& call, int64_t stream, Game game, Shape shape, Workers& workers)
      : call_(call),
        stream_(stream),
        game_(game),
        shape_(shape),
        workers_(workers),
        copy_count_(call.length(kDiscounts)),
        sum_count_(copy_count_ + is_mixture()),
        reals_(packed_reals(shape.dim, shape.planes)),
        vectors_(reals_ / kDoubles),
        count_(std::clamp(*call.input<int32_t>(kCount, stream), 0, call.length(kLosses))),
        rows_(std::min(most_groups() * kGroup, round_up(count_ + 1, kGroup))),
        groups_(rows_ / kGroup),
        format_(shape, game.rotations, sum_arrays(kSums), sum_arrays(kGains)),
        packed_(new Real[size_t(rows_) * reals_]),
        zero_(reals_),
        log_prior_(reals_),
        summaries_(rows_),
        positions_(rows_),
        losses_(rows_),
        rates_(rows_, 1),
        starts_(size_t(sum_count_) * groups_ * vectors_),
        depths_(copy_count_),
        screens_(workers.size()),
        solvers_(workers.size()),
        paid_(call.output(kPaid, stream)),
        faults_(call.output<int32_t>(kFaultsFound, stream)) {
    read_state();
  }

  void play() {
    // After a rejection the rest of a block is wasted, so the next blocks are short.
    for (int next = 0, rows = rows_; next < count_;) {
      const int end = std::min(next + rows - 1, count_);
      const int rounds = screen(next, end);
      const int accepted = rounds > 0 ? solve(rounds) : 0;
      next = accepted == rounds ? end : positions_[accepted] + 1;
      rows = accepted == rounds ? std::min(2 * rows, rows_) : kGroup;
    }
    const int length = call_.length(kLosses);
    std::fill(paid_ + count_, paid_ + length, 0);
    std::fill(faults_ + count_, faults_ + length, kNone);
    write_state();
  }

 private:
  bool is_mixture() const { return copy_count_ > 1; }
  Real* state(int index) const { return call_.updated(index, kState + index, stream_); }
  SumArrays sum_arrays(int index) const { return {state(index), state(index + 1)}; }
  int32_t counter(int index) const { return *call_.input<int32_t>(kState + index, stream_); }
  double rounds_so_far() const { return double(counter(kRounds)) + accepted_; }
  double discount(int k) const { return k < copy_count_ ? copies_[k].discount() : 1; }

  // Sum k at the start of a group.
  PackedSum* start(int k, int group) { return &starts_[(size_t(k) * groups_ + group) * vectors_]; }

  // A block should be long enough to outweigh the meetings of the threads, and short enough to stay
  // in the cache. For large matrices, it only has to give each thread a group.
  int most_groups() const {
    const size_t bytes = kGroup * (reals_ * sizeof(Real) + 16 * copy_count_ * shape_.dim);
    const int fewest = std::clamp(int((1 << 23) / bytes), 4, 16);
    return std::max(std::min(int((1 << 19) / bytes), 1024 / kGroup), fewest);
  }

  // How many of something to give a thread at once, if each takes about `cost` multiply-adds.
  static int batch_for(double cost) { return int(20'000 / cost) + 1; }

  // Step 1, for the rounds from `begin` up to `end` of the chunk. Returns how many are valid.
  int screen(int begin, int end) {
    const int batch = kLanes * (3 + batch_for(10.0 * kLanes * shape_.reals()));
    workers_.for_each((end - begin + batch - 1) / batch, [&](int index, int worker) {
      for (int t = index * batch; t < std::min((index + 1) * batch, end - begin); t += kLanes)
        pack(begin + t, t, worker);
    });
    int rounds = 0;
    for (int t = 0; t < end - begin; ++t) {
      faults_[begin + t] = summaries_[t].fault;
      if (summaries_[t].fault != kNone) {
        paid_[begin + t] = kNaN;
        continue;
      }
      summaries_[rounds] = summaries_[t], positions_[rounds] = begin + t;
      losses_[rounds++] = &packed_[size_t(t) * reals_];
    }
    std::fill(losses_.begin() + rounds, losses_.begin() + round_up(rounds + 1, kGroup),
              zero_.data());
    return rounds;
  }

  // Puts the `kLanes` losses from `from` on into the rows from `row` on.
  void pack(int from, int row, int worker) {
    const Real* given = call_.input(kLosses, stream_) + from * call_.shape().reals();
    Real* packed = &packed_[size_t(row) * reals_];
    if (game_.rotations) {  // JAX has checked the pairs, and summed each round's
      const Real* weights = call_.input(kWeights, stream_) + from;
      const int32_t* faults = call_.input<int32_t>(kFaults, stream_) + from;
      const int count = std::min(kLanes, count_ - from);
      std::fill_n(packed, count * reals_, 0);
      for (int t = 0; t < count; ++t) {
        to_davenport<Real>(given + 9 * t, -1, packed + t * reals_);
        summaries_[row + t] = {weights[t], weights[t], 0, Fault(faults[t])};
      }
      return;
    }
    screens_[worker](shape_, range_, game_.is_hedge, given, count_ - from, packed,
                     &summaries_[row]);
  }

  // Steps 2 to 5. Returns how many rounds were accepted; the one after those was rejected.
  int solve(int rounds) {
    const int groups = rounds / kGroup + 1;  // there is one more sum than rounds
    workers_.for_each(sum_count_, [&](int k, int) {
      if (game_.rotations && discount(k) < 1) copies_[k].foresee_sizes(summaries_.data(), rounds);
      for (int group = 1; group < groups; ++group)
        add_losses(k, group - 1, kGroup, start(k, group));
    });
    if (game_.is_hedge) {
      std::copy_n(call_.input(kRates, stream_) + accepted_, rounds + 1, rates_.begin());
      copies_[0].first_paid =
          accepted_ == 0 ? paid_by_given_play(losses_[0]) : std::optional<double>();
    }

    std::vector<int> unfinished(copy_count_);
    for (int k = 0; k < copy_count_; ++k) {
      unfinished[k] = k, copies_[k].played = 0;
      depths_[k] = guess_depth(copies_[k], rounds);
    }
    while (!unfinished.empty()) {
      // A table is read fastest by the core that wrote it. So threads share out whole copies if
      // there are enough of them, and otherwise the groups.
      const int count = int(unfinished.size()), tasks = std::min(count, workers_.size());
      const bool by_copies = count >= 3 * workers_.size();
      if (!by_copies) decompose_by_groups(unfinished, groups);
      workers_.for_each(tasks, [&](int task, int worker) {
        std::vector<int> own;
        for (int n = task; n < count; n += tasks) own.push_back(unfinished[n]);
        for (size_t n = 0; by_copies && n < own.size(); ++n) decompose(own[n], 0, groups, worker);
        recur(own, rounds);
      });
      for (const int k : unfinished) depths_[k] = kUnbounded;
      const auto finished = [&](int k) { return copies_[k].stop != Recursion::kTooShallow; };
      unfinished.erase(std::remove_if(unfinished.begin(), unfinished.end(), finished),
                       unfinished.end());
    }
    return accept(rounds);
  }

  // Step 4. A round of one copy is a long chain of dependent operations, so several copies go
  // through the rounds side by side.
  void recur(std::vector<int> going, int rounds) {
    const auto stops = [&](int k) {
      const bool is_longest = k == copy_count_ - 1;
      return !copies_[k].play_round(summaries_.data(), rates_.data(), rounds, is_longest);
    };
    while (!going.empty())
      going.erase(std::remove_if(going.begin(), going.end(), stops), going.end());
  }

  // The state may come from a Hedge with another rate, and its play stands for the first round.
  double paid_by_given_play(const Real* loss) const {
    const Real* play = call_.input(kState + int(kPlay), stream_);
    double paid = 0;
    for_each_packed(shape_, [&](int n, int upper, int lower, int) {
      paid += (upper == lower ? 1.0 : 2.0) * play[upper] * loss[n];
    });
    return paid;
  }

  // `after` becomes sum k, `count` rounds into a group.
  void add_losses(int k, int group, int count, PackedSum* after) {
    const int first = group * kGroup;
    const Real* const* losses = &losses_[first];
    const PackedSum* before = start(k, group);
    const auto floor = [&](int t) {
      return rounding_level(copies_[k].standings[first + t + 1].largest_loss);
    };
    bool is_silent = false;
    for (int t = 0; t < count && game_.rotations && discount(k) < 1; ++t)
      is_silent |= summaries_[first + t].size <= floor(t);
    if (!is_silent) return advance(before, vectors_, discount(k), losses, count, after);

    // In a long run of weights 0, a sum of rotations stops shrinking once it is too small to
    // matter. If it underflowed, the estimate of the rotation would be lost.
    for (int t = 0; t < count; ++t, before = after) {
      double size = 0;
      for (int i = 0; i < vectors_; ++i)
        size = std::max({size, max_of_lanes(before[i].total), max_of_lanes(-before[i].total)});
      const bool matters = size > kEpsilon * floor(t);
      advance(before, vectors_, matters ? discount(k) : 1, losses + t, 1, after);
    }
  }

  // Delta grows like the root of the number of rounds, and a short memory makes it swing.
  double guess_depth(const Recursion& copy, int rounds) const {
    if (game_.is_hedge) return game_.reach();
    const double gaps = copy.standings[0].gaps / copy.discount();
    if (gaps == 0 || rounds_so_far() == 0) return kUnbounded;
    const double growth = std::sqrt(1 + rounds / rounds_so_far());
    const double swing = 3 * std::sqrt(std::max(1 - copy.discount(), 0.0));
    return game_.reach() * gaps / game_.capacity * (1.05 * growth + swing);
  }

  void decompose_by_groups(const std::vector<int>& copies, int groups) {
    const int batch = batch_for(kGroup * 10.0 * product_cost(shape_) / 16);
    const int batches = (groups + batch - 1) / batch;
    workers_.for_each(int(copies.size()) * batches, [&](int index, int worker) {
      const int first = index % batches * batch;
      decompose(copies[index / batches], first, std::min(first + batch, groups), worker);
    });
  }

  // Step 3, for those of the groups from `begin` up to `end` that copy k has not yet played.
  void decompose(int k, int begin, int end, int worker) {
    for (int group = std::max(begin, copies_[k].played / kGroup); group < end; ++group)
      decompose_group(k, group, solvers_[worker]);
  }

  void decompose_group(int k, int group, RealOrComplex<GroupSolver>& solver) {
    const int row = group * kGroup;
    const Real* log_prior = game_.is_hedge ? log_prior_.data() : nullptr;
    const GroupOfSums sums{start(k, group), discount(k), &losses_[row],
                           depths_[k],      log_prior,   &rates_[row]};
    solver(shape_, sums, copies_[k].sums, row);
  }

  // Step 5.
  int accept(int rounds) {
    int accepted = rounds;
    Fault fault = kNone;
    for (const Recursion& copy : copies_) {
      if (copy.stop == Recursion::kFault && copy.played <= accepted)
        accepted = copy.played, fault = copy.fault;
    }
    if (is_mixture()) {
      const auto before = std::pair(ledger_, mixture_offset_);
      if (const int mixed = mix(accepted); mixed < accepted) {
        std::tie(ledger_, mixture_offset_) = before;
        accepted = mix(mixed), fault = kOverflow;
      }
    } else {
      for (int t = 0; t < accepted; ++t) pay(t, copies_[0].standings[t + 1].paid);
    }
    if (accepted < rounds)
      paid_[positions_[accepted]] = kNaN, faults_[positions_[accepted]] = fault;
    if (accepted == 0) return 0;

    for (int k = 0; k < sum_count_; ++k)
      add_losses(k, accepted / kGroup, accepted % kGroup, start(k, 0));
    for (Recursion& copy : copies_) copy.standings[0] = copy.standings[accepted];
    accepted_ += accepted;
    return accepted;
  }

  // Returns how many rounds the ledger took before it overflowed.
  int mix(int rounds) {
    const double first = rounds_so_far() + 1;
    for (int t = 0; t < rounds; ++t) {
      const double size =
          game_.rotations ? copies_[0].standings[t + 1].largest_loss : summaries_[t].centred_size;
      Ledger::Copy copies[Ledger::kMostCopies];
      for (int k = 0; k < copy_count_; ++k) copies[k] = copies_[k].for_ledger(t);
      const double paid = ledger_.paid(copies);
      mixture_offset_.add(paid);
      if (!ledger_.play(copies, size, first + t) || !fits(mixture_offset_.total)) return t;
      pay(t, paid);
    }
    return rounds;
  }

  void pay(int t, double for_centred_loss) {
    paid_[positions_[t]] =
        Real(range_.origin + range_.width * (summaries_[t].mean + for_centred_loss));
  }

  void read_state() {
    range_ = *call_.input<Range>(kRange, stream_);
    const Real* log_prior = call_.input(kLogPrior, stream_);
    if (game_.is_hedge)
      for_each_packed(shape_, [&](int n, int at, int, int) { log_prior_[n] = log_prior[at]; });
    state(kPlay);  // Python forms the new one
    gaps_ = sum_arrays(kGaps), largest_losses_ = state(kLargestLosses);
    copies_.reserve(copy_count_);
    for (int k = 0; k < copy_count_; ++k) {
      const double discount = call_.input(kDiscounts, stream_)[k];
      Standing& now = copies_.emplace_back(game_, discount, shape_.dim, rows_).standings[0] = {};
      now.offset = format_.read(k, discount, start(k, 0));
      if (!game_.is_hedge) now.signed_gaps = now.gaps = gaps_[k].value();
      if (game_.discounted) now.largest_loss = largest_losses_[k];
    }
    if (!is_mixture()) return;
    mixture_offset_ = format_.read(copy_count_, 1, start(copy_count_, 0));
    ledger_.read(copy_count_, [&](int index) { return state(kLedger + index); });
  }

  void write_state() {
    *call_.output<int32_t>(kRounds, stream_) = saturating_add(counter(kRounds), accepted_);
    *call_.output<int32_t>(kRejected, stream_) =
        saturating_add(counter(kRejected), count_ - accepted_);
    *call_.output<int32_t>(kAccepted, stream_) = accepted_;
    for (int k = 0; k < copy_count_; ++k) {
      const Standing& now = copies_[k].standings[0];
      format_.write(start(k, 0), now.offset, discount(k), k);
      if (!game_.is_hedge) gaps_.set(k, {now.gaps, 0});
      if (game_.discounted) largest_losses_[k] = Real(now.largest_loss);
    }
    if (!is_mixture()) return;
    format_.write(start(copy_count_, 0), mixture_offset_, 1, copy_count_);
    ledger_.write();
  }

  const Call& call_;
  int64_t stream_;
  Game game_;
  Shape shape_;  // 4 x 4 for rotations
  Workers& workers_;
  int copy_count_, sum_count_;
  int reals_, vectors_;  // in a packed loss, and in a packed sum
  int count_;            // of the losses to play
  int rows_, groups_;    // the most in a block
  int accepted_ = 0;
  Range range_;
  SumFormat format_;
  SumArrays gaps_;
  Real* largest_losses_;

  std::unique_ptr<Real[]> packed_;
  std::vector<Real> zero_, log_prior_;
  // For each valid round of the block.
  std::vector<LossSummary> summaries_;
  std::vector<int> positions_;  // in the chunk
  std::vector<const Real*> losses_;
  std::vector<double> rates_;  // Hedge's

  std::vector<PackedSum> starts_;
  std::vector<Recursion> copies_;
  std::vector<double> depths_;
  Ledger ledger_;
  Compensated<double> mixture_offset_;
  std::vector<RealOrComplex<LaneScreen>> screens_;  // one for each worker
  std::vector<RealOrComplex<GroupSolver>> solvers_;
  Real* paid_;
  int32_t* faults_;
};
