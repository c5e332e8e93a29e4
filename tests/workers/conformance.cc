#include "tests/workers/conformance.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "muster/muster.hpp"
#include "worker/check/array.h"

namespace muster::tests {
namespace {

using check::Array;

// Converts with the compiler's arithmetic, not the library's.
struct Type {
  muster_dtype dtype;
  size_t size;
  double epsilon;  // 0 for whole numbers
  void (*store)(double value, std::byte* to);
  double (*load)(const std::byte* from);
};

template <typename T>
Type TypeOf(muster_dtype dtype, double epsilon = 0) {
  return {dtype, sizeof(T), epsilon,
          [](double value, std::byte* to) {
            const auto element = static_cast<T>(value);
            std::memcpy(to, &element, sizeof element);
          },
          [](const std::byte* from) {
            T element;
            std::memcpy(&element, from, sizeof element);
            return static_cast<double>(element);
          }};
}

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value)
      : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator double() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  uint16_t bits;
};

std::vector<Type> AllTypes() {
  return {
      TypeOf<_Float16>(MUSTER_FLOAT16, 0x1p-10),
      TypeOf<BFloat16>(MUSTER_BFLOAT16, 0x1p-7),
      TypeOf<float>(MUSTER_FLOAT32, 0x1p-23),
      TypeOf<double>(MUSTER_FLOAT64, 0x1p-52),
      TypeOf<int8_t>(MUSTER_INT8),
      TypeOf<uint8_t>(MUSTER_UINT8),
      TypeOf<int32_t>(MUSTER_INT32),
      TypeOf<int64_t>(MUSTER_INT64),
      TypeOf<uint8_t>(MUSTER_BOOL),
  };
}

// Small enough for a product of four to be exact in every type.
double Value(const Type& type, int rank, size_t i) {
  const auto mixed = static_cast<int>((i >> rank) % 1009 + i % 5 * rank);
  if (type.dtype == MUSTER_BOOL) return mixed % 2;
  if (type.dtype == MUSTER_UINT8) return mixed % 4;
  return (mixed % 7 - 3) * (type.epsilon == 0 ? 1 : 0.5);
}

double Reduced(const Type& type, muster_op op, size_t i) {
  double result = Value(type, 0, i);
  for (int rank = 1; rank < WorldSize(); ++rank) {
    const double value = Value(type, rank, i);
    result = op == MUSTER_PRODUCT ? result * value
             : op == MUSTER_MIN   ? std::min(result, value)
             : op == MUSTER_MAX   ? std::max(result, value)
                                  : result + value;
  }
  if (type.dtype == MUSTER_BOOL) return result == 0 ? 0 : 1;
  if (op == MUSTER_AVERAGE) result /= WorldSize();
  return type.epsilon == 0 ? std::trunc(result) : result;
}

std::string Text(int rank, size_t size) {
  std::string text(size, '\0');
  for (size_t i = 0; i < size; ++i) text[i] = static_cast<char>(i % 251 + rank);
  return text;
}

class Suite {
 public:
  explicit Suite(muster_memory memory) : memory_(memory) {}

  int Run() {
    for (const Type& type : AllTypes()) {
      for (const muster_op op : {MUSTER_SUM, MUSTER_AVERAGE, MUSTER_PRODUCT,
                                 MUSTER_MIN, MUSTER_MAX}) {
        if (type.dtype == MUSTER_BOOL && op == MUSTER_AVERAGE) continue;
        for (const size_t count : {0, 1, 1001}) TestAllReduce(type, op, count);
      }
      for (int src = 0; src < WorldSize(); ++src) {
        for (const size_t count : {0, 257}) {
          TestBroadcast(type, src, count);
          TestScatter(type, src, count);
        }
      }
    }
    // Several of Gloo's segments.
    TestAllReduce(TypeOf<int64_t>(MUSTER_INT64), MUSTER_SUM, 1'000'003);
    TestLimitsOfTypes();
    for (int src = 0; src < WorldSize(); ++src) {
      TestScatterOntoInput(src);
      TestScatterObject(src, {0, 1, 70'001, 5});
      TestScatterObject(src, {3, 0, 0, 9});
      TestScatterObject(src, {0, 0, 0, 0});
      TestBadObjects(src);
    }
    // Several rounds of staging, for one rank more than for another.
    TestScatterObject(0, {7, 35'000'001, 12'000'000, 0});
    if (memory_ == MUSTER_GPU) TestHostPointerAsGpu();
    Barrier();
    return compared_;
  }

 private:
  using Values = std::function<double(size_t)>;

  void Expect(bool correct, const std::string& what) {
    if (!correct) throw std::runtime_error("wrong result: " + what);
    ++compared_;
  }

  // On a GPU the copy is left under way, for the collective to wait for.
  Array Filled(const Type& type, size_t count, const Values& values) {
    std::vector<std::byte> bytes(count * type.size);
    for (size_t i = 0; i < count; ++i) {
      type.store(values(i), &bytes[i * type.size]);
    }
    Array array(memory_, bytes.size());
    array.Write(bytes);
    return array;
  }

  void ExpectValues(Array& array, const Type& type, const Values& values,
                    const std::string& what, double tolerance = 0) {
    const auto bytes = array.Read();
    for (size_t i = 0; i < bytes.size() / type.size; ++i) {
      const double got = type.load(&bytes[i * type.size]);
      if (std::abs(got - values(i)) <= tolerance) continue;
      Expect(false, absl::StrCat(what, ", type ", type.dtype, ": element ", i,
                                 " is ", got, ", not ", values(i)));
    }
    ++compared_;
  }

  void TestAllReduce(const Type& type, muster_op op, size_t count) {
    const Values own = [&, rank = Rank()](size_t i) {
      return Value(type, rank, i);
    };
    const Values reduced = [&](size_t i) { return Reduced(type, op, i); };
    const double tolerance = op == MUSTER_AVERAGE ? 4 * type.epsilon : 0;
    const std::string what = absl::StrCat("all-reduce ", op);

    Array input = Filled(type, count, own);
    Array output(memory_, count * type.size);
    const Options options = {.stream = input.stream()};
    AllReduce(input.As(type.dtype), output.As(type.dtype), op, options);
    ExpectValues(output, type, reduced, what, tolerance);
    ExpectValues(input, type, own, "input of " + what);
    AllReduce(input.As(type.dtype), op, options);
    ExpectValues(input, type, reduced, what + " in place", tolerance);
  }

  void TestLimitsOfTypes() {
    const auto test = [&](const Type& type, muster_op op, double each,
                          double want, double tolerance) {
      Array array = Filled(type, 1, [&](size_t) { return each; });
      AllReduce(array.As(type.dtype), op, {.stream = array.stream()});
      ExpectValues(
          array, type, [&](size_t) { return want; }, "limit", tolerance);
    };
    test(TypeOf<_Float16>(MUSTER_FLOAT16), MUSTER_AVERAGE, 60000, 60000, 128);
    test(TypeOf<int8_t>(MUSTER_INT8), MUSTER_SUM, 100,
         static_cast<int8_t>(100 * WorldSize()), 0);
    test(TypeOf<int64_t>(MUSTER_INT64), MUSTER_SUM, 0x1p40,
         0x1p40 * WorldSize(), 0);
  }

  void TestBroadcast(const Type& type, int src, size_t count) {
    Array array =
        Filled(type, count, [&](size_t i) { return Value(type, Rank(), i); });
    Broadcast(array.As(type.dtype), src, {.stream = array.stream()});
    ExpectValues(
        array, type, [&](size_t i) { return Value(type, src, i); },
        "broadcast");
  }

  void TestScatter(const Type& type, int src, size_t count) {
    Array input = Filled(type, count * WorldSize(),
                         [&](size_t i) { return Value(type, Rank(), i); });
    Array output(memory_, count * type.size);
    Scatter(Rank() == src ? input.As(type.dtype) : Buffer(),
            output.As(type.dtype), src, {.stream = input.stream()});
    ExpectValues(
        output, type,
        [&](size_t i) { return Value(type, src, Rank() * count + i); },
        "scatter");
  }

  // The output lies within the input: on each part, and across each boundary.
  void TestScatterOntoInput(int src) {
    constexpr size_t kCount = 3000;
    const Type type = TypeOf<int32_t>(MUSTER_INT32);
    const size_t total = kCount * WorldSize();
    for (size_t start = 0; start + kCount <= total; start += kCount / 2) {
      Array array =
          Filled(type, total, [](size_t i) { return 100'000.0 * Rank() + i; });
      Scatter(array.As(type.dtype),
              {array.data() + start * type.size, kCount, type.dtype, memory_},
              src, {.stream = array.stream()});
      const Values want = [&](size_t i) {
        if (i < start || i >= start + kCount) return 100'000.0 * Rank() + i;
        return 100'000.0 * src + Rank() * kCount + (i - start);
      };
      ExpectValues(array, type, want, "scatter onto its input");
    }
  }

  void TestScatterObject(int src, const std::vector<size_t>& sizes) {
    std::vector<std::string> objects = {"ignored"};
    if (Rank() == src) {
      objects.clear();
      for (int rank = 0; rank < WorldSize(); ++rank) {
        objects.push_back(Text(rank, sizes.at(rank)));
      }
    }
    Expect(ScatterObject(objects, src, memory_).view() ==
               Text(Rank(), sizes.at(Rank())),
           "object scatter");
  }

  void ExpectRefusal(const std::string& part,
                     const std::function<void()>& call) {
    std::string message = "no error";
    try {
      call();
    } catch (const Error& error) {
      if (error.code() != MUSTER_INVALID_ARGUMENT) throw;
      message = error.what();
    }
    Expect(message.find(part) != std::string::npos,
           absl::StrCat("'", message, "' lacks '", part, "'"));
  }

  void TestBadObjects(int src) {
    const std::vector<std::string> objects(WorldSize() + (Rank() == src));
    ExpectRefusal(absl::StrCat("rank ", src, ": It passed ", WorldSize() + 1),
                  [&] { ScatterObject(objects, src, memory_); });
  }

  void TestHostPointerAsGpu() {
    float value = 0;
    ExpectRefusal("not in GPU memory", [&] { AllReduce(OnGpu(&value, 1)); });
  }

  const muster_memory memory_;
  int compared_ = 0;
};

}  // namespace

int RunConformance(muster_memory memory) { return Suite(memory).Run(); }

}  // namespace muster::tests
