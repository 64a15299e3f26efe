// Memory for matrices, reused from call to call.
#pragma once

#include <memory>
#include <new>
#include <vector>

#include "vector.h"

// An array of vectors, zero at first. `step` makes one call a round, and fresh memory would cost
// more than a small round. So each thread keeps some freed arrays.
class Storage {
 public:
  enum Filling { kZeros, kUnset };

  explicit Storage(int size, Filling filling = kZeros) : size_(size) {
    std::vector<Block>& kept = spares();
    if (!kept.empty()) {
      block_ = std::move(kept.back());
      kept.pop_back();
    }
    if (block_.capacity < size || kSanitizing) {
      block_ = {std::unique_ptr<Vector, Free>(
                    static_cast<Vector*>(operator new(size * sizeof(Vector), kAlignment))),
                size};
    }
    if (filling == kZeros) clear();
  }

  Storage(Storage&&) = default;
  Storage& operator=(Storage&&) = default;

  ~Storage() {
    if (!block_.memory || block_.capacity > kLargestSpare) return;
    std::vector<Block>& kept = spares();
    if (kept.size() < kMostSpares) kept.push_back(std::move(block_));
  }

  int size() const { return size_; }
  Vector* data() { return block_.memory.get(); }
  const Vector* data() const { return block_.memory.get(); }
  Vector& operator[](int i) { return data()[i]; }
  const Vector& operator[](int i) const { return data()[i]; }
  void clear() { std::memset(data(), 0, size_ * sizeof(Vector)); }

 private:
  static constexpr int kLargestSpare = 600'000 / kVectorBytes, kMostSpares = 80;
  static constexpr std::align_val_t kAlignment{64};  // a cache line

  // A spare array that is too large would hide an overrun from AddressSanitizer.
#ifdef KERNEL_SANITIZE
  static constexpr bool kSanitizing = true;
#else
  static constexpr bool kSanitizing = false;
#endif

  struct Free {
    void operator()(Vector* memory) const { operator delete(memory, kAlignment); }
  };

  struct Block {
    std::unique_ptr<Vector, Free> memory;
    int capacity = 0;
  };

  static std::vector<Block>& spares() {
    thread_local std::vector<Block> kept;
    return kept;
  }

  int size_;
  Block block_;
};

// A tool with matrices of one shape as its scratch space, on loan from this thread. Making it anew
// would take a good part of a round. A large one is not kept.
template <class Tool>
class Borrowed {
 public:
  template <class Shape>
  explicit Borrowed(Shape shape) : slot_(slot()), tool_(std::move(slot_)) {
    if (!tool_ || !(tool_->shape() == shape)) tool_ = std::make_unique<Tool>(shape);
  }

  ~Borrowed() {
    constexpr size_t kMostBytes = 1 << 20;  // of one matrix
    if (tool_ && tool_->shape().reals() * sizeof(Real) <= kMostBytes) slot_ = std::move(tool_);
  }

  Tool& operator*() const { return *tool_; }
  Tool* operator->() const { return tool_.get(); }

  // For a tool that may have NaN in the padding of its matrices.
  void discard() { tool_.reset(); }

 private:
  static std::unique_ptr<Tool>& slot() {
    // When a thread ends, the tool frees its arrays. The list of spares must be older, to be there.
    thread_local const Storage older(1);
    thread_local std::unique_ptr<Tool> kept;
    return kept;
  }

  std::unique_ptr<Tool>& slot_;
  std::unique_ptr<Tool> tool_;
};
