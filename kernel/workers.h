// Independent tasks, shared between the calling thread and helpers from XLA's thread pool.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

// The caller takes tasks too, and waits only for tasks that a helper has already begun. So a busy
// pool costs speed, but cannot deadlock. No result may depend on which worker ran a task.
class Workers {
 public:
  static constexpr int kMost = 64;
  using Schedule = std::function<void(std::function<void()>)>;

  Workers() = default;  // the caller alone
  Workers(int size, Schedule schedule)
      : size_(std::clamp(size, 1, kMost)), schedule_(std::move(schedule)) {}
  Workers(const Workers&) = delete;

  ~Workers() {
    if (queue_) queue_->closed = true;
  }

  int size() const { return size_; }

  // Runs task(index, worker) for each index below `count`. Two tasks that run at the same time
  // have different values of `worker`, below `size()`.
  template <class Task>
  void for_each(int count, Task task) {
    if (size_ == 1 || count == 1) {
      for (int index = 0; index < count; ++index) task(index, 0);
    } else {
      share(count, std::ref(task));
    }
  }

 private:
  // Watches for a few microseconds, and then lets any other thread have the core.
  template <class Condition>
  static void wait_briefly(Condition over) {
    for (int look = 0; look < 4000; ++look) {
      if (over()) return;
    }
    std::this_thread::yield();
  }

  // A helper may start after the call has returned, so the helpers own this jointly.
  struct TaskQueue {
    std::function<void(int, int)> task;
    int count = 0;
    std::atomic<int> unclaimed{0}, unfinished{0};
    std::atomic<bool> closed{false}, failed{false}, active[kMost] = {};
    std::exception_ptr failure;

    bool run_one(int worker) {
      int left = unclaimed;
      while (left > 0 && !unclaimed.compare_exchange_weak(left, left - 1)) continue;
      if (left == 0) return false;
      try {
        task(count - left, worker);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
      --unfinished;
      return true;
    }

    // Waking a thread takes as long as a small round, so a helper stays a while for the next.
    void help(int worker) {
      using Clock = std::chrono::steady_clock;
      constexpr std::chrono::microseconds kPatience(200);
      for (auto last = Clock::now(); !closed && Clock::now() - last < kPatience;) {
        if (!run_one(worker)) {
          wait_briefly([&] { return unclaimed > 0 || closed; });
          continue;
        }
        last = Clock::now();
      }
      active[worker] = false;
    }
  };

  void share(int count, std::function<void(int, int)> task) {
    if (!queue_) queue_ = std::make_shared<TaskQueue>();
    for (int worker = 1; worker < std::min(size_, count); ++worker) {
      if (queue_->active[worker].exchange(true)) continue;
      schedule_([queue = queue_, worker] { queue->help(worker); });
    }
    queue_->task = std::move(task);
    queue_->count = queue_->unfinished = count;
    queue_->unclaimed = count;
    while (queue_->run_one(0)) continue;
    while (queue_->unfinished > 0) wait_briefly([&] { return queue_->unfinished == 0; });
    if (queue_->failed) std::rethrow_exception(queue_->failure);
  }

  int size_ = 1;
  Schedule schedule_;
  std::shared_ptr<TaskQueue> queue_;
};
