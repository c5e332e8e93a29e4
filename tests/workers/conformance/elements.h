// The element types, and the values that tests expect. None of this uses the
// library's arithmetic.
#ifndef TESTS_WORKERS_CONFORMANCE_ELEMENTS_H_
#define TESTS_WORKERS_CONFORMANCE_ELEMENTS_H_

#include <cstddef>
#include <span>
#include <vector>

#include "muster/muster.h"

namespace muster::conformance {

// Holds every value of every type.
using Value = long double;
using Values = std::vector<Value>;

struct Type {
  muster_dtype dtype;
  const char* name;
  size_t size;
  double epsilon;                             // 0 for whole numbers
  void (*store)(Value value, std::byte* to);  // Whole numbers wrap around.
  Value (*load)(const std::byte* from);
};

std::span<const Type> AllTypes();
const Type& TypeOf(muster_dtype dtype);

// Data to move. It differs with both numbers and along its length.
Values Pattern(muster_dtype dtype, int from, int to, size_t count);

// What the rank at `position` gives to a reduction. For up to 40 ranks, sums
// and products are exact in any order. Other `part`s have other values.
Values Terms(muster_dtype dtype, int position, int part, size_t count);

// The reduction of the Terms of `ranks` ranks.
Values Reduced(muster_dtype dtype, muster_op op, int ranks, int part,
               size_t count);

Values Joined(const std::vector<Values>& parts);

}  // namespace muster::conformance

#endif  // TESTS_WORKERS_CONFORMANCE_ELEMENTS_H_
