// Many Hermitian eigenproblems at once, one in each lane.
//
// Householder's reflections make the matrices tridiagonal, and the QL method finds all their
// eigenvalues. Both only record what they did. An eigenvector is built on demand, in O(d^2), by
// applying the record to a unit vector. So the vectors are orthogonal even where eigenvalues tie.
#pragma once

#include <memory>
#include <vector>

#include "numbers.h"

// Each rotation of the QL method waits for the root and the quotient of the one before it. Several
// sets of lanes take turns, so that the processor has other work meanwhile.
constexpr int kSets = 2;
constexpr int kGroup = kSets * kLanes;  // the matrices that are solved together

// Eigenvectors are built in batches, which fill the registers. At large d the records do not fit
// the cache, so several batches share one pass over them.
constexpr int kBatch = 4, kMostBatches = 4;

// Some batches of `Count` vectors. Entry i of vector k of a batch is at `i * Count + k`.
template <class Entry, int Count>
struct Batches {
  static constexpr int kMost = Count < kBatch ? 1 : kMostBatches;

  Entry* entries;
  int dim, wanted;

  int count() const { return kMost == 1 ? 1 : wanted; }
  Entry* operator[](int batch) const { return entries + batch * dim * Count; }
  int size() const { return count() * dim * Count; }
};

inline Vector with_sign_of(Vector size, Vector x) { return x < 0 ? -size : size; }

// Real tridiagonal matrices with entries of at most about 1, for all the sets.
class LaneTridiagonals {
 public:
  explicit LaneTridiagonals(int dim) : dim_(dim), rows_(dim) {}

  // After `diagonalise`, the diagonal holds the eigenvalues in no order, or NaN on failure.
  Vector& diagonal(int set, int i) { return rows_[i].diagonal[set]; }
  Vector& beside(int set, int i) { return rows_[i].beside[set]; }  // at (i, i + 1)

  [[gnu::noinline]] void diagonalise() {
    constexpr int kMostSweeps = 60;  // for one eigenvalue; two are usual
    first_rows_.clear();
    rotations_used_ = 0;
    for (int first = 0, sweeps = 0; first + 1 < dim_;) {
      if (is_split_off(first, sweeps == kMostSweeps)) {
        ++first, sweeps = 0;
      } else {
        sweep(first), ++sweeps;
      }
    }
  }

  // Turns vectors from the basis of the eigenvectors to that of the tridiagonal matrix. Their
  // entries must be 0 below `last_row`.
  template <int Count>
  [[gnu::noinline]] void unrotate(int set, int last_row, Batches<Vector, Count> vectors) const {
    const Rotation* sweep = rotations_[set].get() + rotations_used_;
    for (auto first = first_rows_.rbegin(); first != first_rows_.rend(); ++first) {
      const int length = dim_ - 1 - *first;
      sweep -= length;
      if (*first > last_row) continue;  // this sweep would only turn zeros
      for (int batch = 0; batch < vectors.count(); ++batch) {
        Vector* __restrict row = vectors[batch] + *first * Count, upper[Count];
        for (int k = 0; k < Count; ++k) upper[k] = row[k];
        for (int n = length - 1; n >= 0; --n, row += Count) {
          const Vector cos = sweep[n].cos, sin = sweep[n].sin;
          for (int k = 0; k < Count; ++k) {
            const Vector lower = row[Count + k];
            row[k] = cos * upper[k] + sin * lower;
            upper[k] = -sin * upper[k] + cos * lower;
          }
        }
        for (int k = 0; k < Count; ++k) row[k] = upper[k];
      }
    }
  }

 private:
  struct Row {
    Vector diagonal[kSets], beside[kSets];
  };

  struct Rotation {
    Vector cos, sin;
  };

  // The entry beside row i, which is first set to 0 if it is under the rounding of its neighbours.
  Vector coupling(int set, int i) {
    const Vector neighbours = abs(diagonal(set, i)) + abs(diagonal(set, i + 1));
    Vector& entry = beside(set, i);
    return entry = abs(entry) > kEpsilon * max(neighbours, splat(0.5)) ? entry : Vector{};
  }

  bool is_split_off(int row, bool give_up) {
    Vector largest = {};
    for (int set = 0; set < kSets; ++set) {
      const Vector size = abs(coupling(set, row));
      if (give_up) diagonal(set, row) = size > 0 ? splat(kNaN) : diagonal(set, row);
      largest = max(largest, size);
    }
    return give_up || max_of_lanes(largest) == 0;
  }

  // Wilkinson's shift. A lane that has finished row `first` works on one of the next instead.
  Vector shift_for(int set, int first) {
    constexpr int kRowsAhead = 2;
    Vector upper = diagonal(set, first), lower = diagonal(set, first + 1);
    Vector between = beside(set, first);
    for (int i = first + 1; i <= first + kRowsAhead && i + 1 < dim_; ++i) {
      const auto finished = between == 0;
      upper = finished ? diagonal(set, i) : upper;
      lower = finished ? diagonal(set, i + 1) : lower;
      between = finished ? coupling(set, i) : between;
    }
    const Vector half = (lower - upper) / 2, squared = between * between;
    return upper - squared / (half + with_sign_of(sqrt(half * half + squared + kTiny), half));
  }

  // The first size nearly always suffices. It is not cleared, so unused pages cost nothing.
  [[gnu::noinline]] void grow_records() {
    rotations_capacity_ = 2 * std::max(rotations_capacity_, size_t(dim_) * dim_);
    for (auto& record : rotations_) {
      std::unique_ptr<Rotation[]> larger(new Rotation[rotations_capacity_]);
      std::copy_n(record.get(), rotations_used_, larger.get());
      record = std::move(larger);
    }
  }

  // One QL step with an explicit shift, from the last row up to `first`. Where the entry beside
  // the diagonal is 0 the rotation changes only signs, so lanes may split at different rows.
  void sweep(int first) {
    constexpr Real kLeastPivot = Real(kSingle ? 1e-18 : 1e-150);  // its square is a normal number
    Vector shift[kSets], pivot[kSets];
    Rotation last[kSets], *record[kSets];
    if (rotations_used_ + dim_ > rotations_capacity_) grow_records();
    for (int set = 0; set < kSets; ++set) {
      record[set] = &rotations_[set][rotations_used_];
      shift[set] = shift_for(set, first);
      pivot[set] = diagonal(set, dim_ - 1) - shift[set];
      last[set] = {splat(1), Vector{}};
    }
    first_rows_.push_back(first);
    rotations_used_ += dim_ - 1 - first;

    Row* const top = &rows_[first];
    for (Row* row = &rows_[dim_ - 1]; row-- != top;) {
#pragma GCC unroll 4
      for (int set = 0; set < kSets; ++set) {
        const Vector p = abs(pivot[set]) > kLeastPivot ? pivot[set] : splat(kLeastPivot);
        const Vector e = row->beside[set], d = row->diagonal[set] - shift[set];
        const Vector length = sqrt(p * p + e * e), inverse = 1 / length;
        const Vector cos = p * inverse, sin = e * inverse, turned = last[set].cos * e;
        row[1].beside[set] = last[set].sin * length;
        row[1].diagonal[set] = last[set].cos * p + sin * (cos * turned + sin * d) + shift[set];
        pivot[set] = (p * d - e * turned) * inverse;
        record[set]->cos = last[set].cos = cos, record[set]->sin = last[set].sin = sin;
        ++record[set];
      }
    }
    for (int set = 0; set < kSets; ++set) {
      top->beside[set] = last[set].sin * pivot[set];
      top->diagonal[set] = last[set].cos * pivot[set] + shift[set];
    }
  }

  int dim_;
  std::vector<Row> rows_;
  std::unique_ptr<Rotation[]> rotations_[kSets];
  size_t rotations_used_ = 0, rotations_capacity_ = 0;
  std::vector<int> first_rows_;  // of each sweep
};

// Householder's reduction A = Q T Q^H, for one set of lanes. Q is a product of reflections
// I - v v^H, times a diagonal matrix of phases that makes T real.
template <class Entry>
class LaneReduction {
 public:
  explicit LaneReduction(int dim)
      : dim_(dim),
        matrix_(packed_reals(dim, kPlanesOf<Entry>) / kPlanesOf<Entry>),
        phases_(dim),
        columns_(dim) {}

  // The packed matrix goes here. The reduction leaves the reflections in its place.
  Vector* input() { return reinterpret_cast<Vector*>(matrix_.data()); }

  // Reduces A / unit, and returns the unit: a power of two, or NaN if A is not finite.
  [[gnu::noinline]] Vector reduce(LaneTridiagonals& result, int set) {
    const Vector unit = normalise();
    std::fill(columns_.begin(), columns_.end(), Column{});
    Entry phase = {};
    real_part(phase) = splat(1);
    for (int j = dim_ - 1; j >= 0; --j) {
      Entry* v = &matrix_[packed_index(0, j)];
      const Column last = columns_[j];
      for (int i = 0; i <= j; ++i) v[i] = updated(v[i], columns_[i], last);
      result.diagonal(set, j) = real_part(v[j]);
      phases_[j] = phase;
      if (j == 0) break;
      Entry direction;
      result.beside(set, j - 1) = make_reflection(v, j, direction);
      phase = plus_product(Entry{}, phase, direction);
      if constexpr (kPlanesOf<Entry> == 2) phase = phase * ((3 - real_dot(phase, phase)) / 2);
      reflect(v, j);
    }
    return unit;
  }

  // vectors = Q tridiagonal_vectors
  template <int Count>
  [[gnu::noinline]] void unreflect(Batches<Vector, Count> tridiagonal_vectors,
                                   Batches<Entry, Count> vectors) const {
    for (int batch = 0; batch < vectors.count(); ++batch) {
      for (int i = 0; i < dim_; ++i) {
        for (int k = 0; k < Count; ++k)
          vectors[batch][i * Count + k] = phases_[i] * tridiagonal_vectors[batch][i * Count + k];
      }
    }
    // One pass applies the reflection of column j, and finds the products with the next.
    Entry all_products[Batches<Entry, Count>::kMost][Count] = {};
    for (int j = 1; j < dim_; ++j) {
      const Entry *v = &matrix_[packed_index(0, j)], *next = j + 1 < dim_ ? v + j + 1 : v;
      for (int batch = 0; batch < vectors.count(); ++batch) {
        Entry* __restrict x = vectors[batch], products[Count], sums[Count] = {};
        for (int k = 0; k < Count; ++k) products[k] = all_products[batch][k];
        for (int i = 0; i < j; ++i, x += Count) {
          for (int k = 0; k < Count; ++k) {
            x[k] = plus_product(x[k], v[i], products[k]);
            sums[k] = plus_product(sums[k], conjugate(next[i]), x[k]);
          }
        }
        for (int k = 0; k < Count; ++k)
          all_products[batch][k] = Entry{} - plus_product(sums[k], conjugate(next[j]), x[k]);
      }
    }
  }

 private:
  // A reflection changes A to A + v w^H + w v^H. That is put off until the pass that multiplies
  // A by the next v, so each reflection reads the matrix once. These are the entries of one row.
  struct Column {
    Entry v, w, product;
  };

  static Entry updated(Entry a, const Column& row, const Column& column) {
    return plus_product(plus_product(a, row.v, conjugate(column.w)), row.w, conjugate(column.v));
  }

  // An exact scaling keeps the squares of the entries from overflowing or vanishing.
  Vector normalise() {
    Vector* entries = input();
    const int size = packed_size(dim_) * kPlanesOf<Entry>;
    const Vector largest = largest_size(entries, size);
    const Vector unit = power_of_two_below(min(largest, splat(1 / kTiny))), inverse = 1 / unit;
    for (int i = 0; i < size; ++i) entries[i] *= inverse;
    return unit + 0 * largest;
  }

  // Replaces the first `size` entries of a column by the v that reflects them onto the last one.
  // Returns what is left there, which is that real number times `direction`.
  static Vector make_reflection(Entry* v, int size, Entry& direction) {
    constexpr Real kNegligible = kTiny / (kEpsilon * kEpsilon);  // as a square
    const Entry head = v[size - 1];
    const Vector squared = real_dot(head, head);
    Vector head_size = abs(real_part(head)), tail = {};
    if constexpr (kPlanesOf<Entry> == 1) {
      direction = with_sign_of(splat(1), head);
    } else {
      head_size = sqrt(squared);
      const auto usable = squared > kTiny / kEpsilon;
      direction = head * (usable ? 1 / head_size : Vector{});
      direction.real = usable ? direction.real : splat(1);
    }
    if (size == 1) return v[0] = Entry{}, head_size;
    for (int i = 0; i + 1 < size; ++i) tail += real_dot(v[i], v[i]);
    const auto needed = tail > kNegligible;
    const Vector length = sqrt(tail + squared);
    const Vector scale = needed ? 1 / sqrt(length * (length + head_size)) : Vector{};
    v[size - 1] = head + direction * length;
    for (int i = 0; i < size; ++i) v[i] = v[i] * scale;
    return needed ? -length : head_size;
  }

  // Finishes the last reflection on the leading `size` columns, and prepares that of v.
  void reflect(const Entry* v, int size) {
    constexpr int kWidth = (kVectorBytes == 64 ? 4 : 2) / kPlanesOf<Entry>;  // fits the registers
    const int singles = size % kWidth, strips = size / kWidth;
    for (int i = 0; i < size; ++i) columns_[i].product = Entry{};
    for (int j = 0; j < singles; ++j) update_and_multiply<1>(v, j);
    // The passes go to and fro, so that each starts with the part that is still in the cache.
    for (int n = 0; n < strips; ++n)
      update_and_multiply<kWidth>(v, singles + kWidth * (size % 2 ? n : strips - 1 - n));
    Vector form = {};
    for (int i = 0; i < size; ++i) form += real_dot(v[i], columns_[i].product);
    for (int i = 0; i < size; ++i) {
      columns_[i].v = v[i];
      columns_[i].w = v[i] * (form / 2) - columns_[i].product;
    }
  }

  template <int Width>
  [[gnu::always_inline]] void update_and_multiply(const Entry* __restrict v, int first) {
    Column* __restrict all = columns_.data(), own[Width];
    Entry *column[Width], factor[Width];
    for (int k = 0; k < Width; ++k) {
      column[k] = &matrix_[packed_index(0, first + k)];
      own[k] = all[first + k];
      factor[k] = v[first + k];
    }
    for (int i = 0; i < first; ++i) {
      Column row = all[i];
      const Entry vi = v[i];
#pragma GCC unroll 4
      for (int k = 0; k < Width; ++k) {
        const Entry a = column[k][i] = updated(column[k][i], row, own[k]);
        row.product = plus_product(row.product, a, factor[k]);
        own[k].product = plus_product(own[k].product, conjugate(a), vi);
      }
      all[i].product = row.product;
    }
#pragma GCC unroll 4
    for (int k = 0; k < Width; ++k) {  // the triangle on the diagonal
#pragma GCC unroll 4
      for (int i = 0; i <= k; ++i) {
        const Entry a = column[k][first + i] = updated(column[k][first + i], own[i], own[k]);
        if (i == k) {
          own[k].product = own[k].product + factor[k] * real_part(a);
        } else {
          own[i].product = plus_product(own[i].product, a, factor[k]);
          own[k].product = plus_product(own[k].product, conjugate(a), factor[i]);
        }
      }
    }
    for (int k = 0; k < Width; ++k) all[first + k].product = own[k].product;
  }

  int dim_;
  std::vector<Entry> matrix_, phases_;
  std::vector<Column> columns_;
};
