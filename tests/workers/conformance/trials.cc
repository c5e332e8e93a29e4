#include "tests/workers/conformance/trials.h"

#include <array>

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/elements.h"

namespace muster::conformance {
namespace {

// How many elements the rank at one position has for that at another.
size_t Count(const Case& c, int from, int to) {
  if (c.layout != Layout::kUnequalParts) return c.count;
  const std::array<size_t, 5> counts = {c.count, 0, 1, 3 * c.count + 2, 40};
  return counts[(2 * from + to) % counts.size()];
}

Values Part(const Case& c, int from, int to) {
  return Pattern(c.dtype, from, to, Count(c, from, to));
}

std::vector<Values> ForEachRank(const Case& c,
                                const std::function<Values(int)>& make) {
  std::vector<Values> parts;
  for (int i = 0; i < c.team.size(); ++i) parts.push_back(make(i));
  return parts;
}

// A part for each rank, laid out as the case says.
class Parts {
 public:
  enum class Role { kInput, kOutput };

  // An input starts out with `values`, and an output must end up with them.
  Parts(const Case& c, Role role, const std::function<Values(int)>& values)
      : values_(ForEachRank(c, values)) {
    if (c.layout == Layout::kOneBuffer) values_ = {Joined(values_)};
    for (const Values& part : values_) {
      arrays_.push_back(role == Role::kInput
                            ? Array(c.dtype, part)
                            : Array::Blank(c.dtype, part.size()));
    }
  }

  // A temporary, since even an asynchronous call must not need it for longer.
  std::vector<muster_buffer> buffers() const {
    std::vector<muster_buffer> buffers;
    for (const Array& array : arrays_) buffers.push_back(*array.get());
    return buffers;
  }
  size_t size() const { return arrays_.size(); }

  void ExpectValues() const {
    for (size_t i = 0; i < size(); ++i) {
      EXPECT_TRUE(arrays_[i].Holds(values_[i])) << "in part " << i;
    }
  }

 private:
  std::vector<Values> values_;
  std::vector<Array> arrays_;
};

using enum Parts::Role;

// An average is rounded once for each rank.
double Tolerance(const Case& c) {
  if (c.op != MUSTER_AVERAGE) return 0;
  return 2 * c.team.size() * TypeOf(c.dtype).epsilon;
}

}  // namespace

void Case::Run(
    const std::function<muster_code(const muster_options*)>& call) const {
  muster_work* work = nullptr;
  muster_options options = CallOptions();
  options.work = asynchronous ? &work : nullptr;
  options.check = check ? 1 : 0;
  options.codec = codec;
  EXPECT_OK(call(&options));
  if (!asynchronous) return;
  ASSERT_NE(work, nullptr);
  EXPECT_OK(muster_work_wait(work, -1));
  muster_work_free(work);
}

std::ostream& operator<<(std::ostream& out, const Case& c) {
  return out << "ranks " << testing::PrintToString(c.team.ranks) << ", root "
             << c.root_rank() << ", " << c.count << " of "
             << TypeOf(c.dtype).name << ", op " << c.op << ", layout "
             << static_cast<int>(c.layout) << ", codec " << c.codec;
}

void TryAllReduce(const Case& c) {
  SCOPED_TRACE(c);
  const Values terms = Terms(c.dtype, c.team.position(), 0, c.count);
  const Values reduced = Reduced(c.dtype, c.op, c.team.size(), 0, c.count);
  const Array input(c.dtype, terms);
  const Array apart = Array::Blank(c.dtype, c.count);
  // The second call also shows that the first left its input alone.
  for (const Array* output : {&apart, &input}) {
    c.Run([&](const muster_options* options) {
      return muster_all_reduce(c.team.group, input.get(), output->get(), c.op,
                               options);
    });
    EXPECT_TRUE(output->Holds(reduced, Tolerance(c)));
  }
}

void TryReduce(const Case& c) {
  SCOPED_TRACE(c);
  const Values terms = Terms(c.dtype, c.team.position(), 0, c.count);
  const Values reduced = Reduced(c.dtype, c.op, c.team.size(), 0, c.count);
  const Array input(c.dtype, terms);
  const Array apart = Array::Blank(c.dtype, c.count);
  for (const Array* output : {&apart, &input}) {
    const bool omitted = !c.on_root() && output == &apart;
    c.Run([&](const muster_options* options) {
      return muster_reduce(c.team.group, input.get(),
                           omitted ? nullptr : output->get(), c.op,
                           c.root_rank(), options);
    });
    EXPECT_TRUE(c.on_root() ? output->Holds(reduced, Tolerance(c))
                            : input.Holds(terms));
  }
}

void TryReduceScatter(const Case& c) {
  SCOPED_TRACE(c);
  const int self = c.team.position();
  const Parts inputs(c, kInput, [&](int to) {
    return Terms(c.dtype, self, to, Count(c, 0, to));
  });
  const size_t count = Count(c, 0, self);
  const Array output = Array::Blank(c.dtype, count);
  c.Run([&](const muster_options* options) {
    return muster_reduce_scatter(c.team.group, inputs.buffers().data(),
                                 inputs.size(), output.get(), c.op, options);
  });
  EXPECT_TRUE(output.Holds(Reduced(c.dtype, c.op, c.team.size(), self, count),
                           Tolerance(c)));
  inputs.ExpectValues();
}

void TryBroadcast(const Case& c) {
  SCOPED_TRACE(c);
  const Array array(c.dtype, Pattern(c.dtype, c.team.position(), 0, c.count));
  c.Run([&](const muster_options* options) {
    return muster_broadcast(c.team.group, array.get(), c.root_rank(), options);
  });
  EXPECT_TRUE(array.Holds(Pattern(c.dtype, c.root, 0, c.count)));
}

void TryScatter(const Case& c) {
  SCOPED_TRACE(c);
  const Parts inputs(c, kInput, [&](int to) { return Part(c, c.root, to); });
  const Values wanted = Part(c, c.root, c.team.position());
  const Array output = Array::Blank(c.dtype, wanted.size());
  c.Run([&](const muster_options* options) {
    return muster_scatter(
        c.team.group, c.on_root() ? inputs.buffers().data() : nullptr,
        c.on_root() ? inputs.size() : 0, output.get(), c.root_rank(), options);
  });
  EXPECT_TRUE(output.Holds(wanted));
  if (c.on_root()) inputs.ExpectValues();
}

void TryGather(const Case& c) {
  SCOPED_TRACE(c);
  const Array input(c.dtype, Part(c, c.team.position(), c.root));
  const Parts outputs(c, kOutput,
                      [&](int from) { return Part(c, from, c.root); });
  c.Run([&](const muster_options* options) {
    return muster_gather(c.team.group, input.get(),
                         c.on_root() ? outputs.buffers().data() : nullptr,
                         c.on_root() ? outputs.size() : 0, c.root_rank(),
                         options);
  });
  if (c.on_root()) outputs.ExpectValues();
}

void TryAllGather(const Case& c) {
  SCOPED_TRACE(c);
  const Array input(c.dtype, Part(c, c.team.position(), c.root));
  const Parts outputs(c, kOutput,
                      [&](int from) { return Part(c, from, c.root); });
  c.Run([&](const muster_options* options) {
    return muster_all_gather(c.team.group, input.get(),
                             outputs.buffers().data(), outputs.size(), options);
  });
  outputs.ExpectValues();
}

void TryAllToAll(const Case& c) {
  SCOPED_TRACE(c);
  const int self = c.team.position();
  const Parts inputs(c, kInput, [&](int to) { return Part(c, self, to); });
  const Parts outputs(c, kOutput,
                      [&](int from) { return Part(c, from, self); });
  c.Run([&](const muster_options* options) {
    return muster_all_to_all(c.team.group, inputs.buffers().data(),
                             inputs.size(), outputs.buffers().data(),
                             outputs.size(), options);
  });
  outputs.ExpectValues();
  inputs.ExpectValues();
}

void TryReductions(const Case& c) {
  TryAllReduce(c);
  TryReduce(c);
  TryReduceScatter(c);
}

void TryMoves(const Case& c) {
  TryBroadcast(c);
  TryScatter(c);
  TryGather(c);
  TryAllGather(c);
  TryAllToAll(c);
}

void TryEverything(Case c) {
  for (const Layout layout : {Layout::kOneBuffer, Layout::kUnequalParts}) {
    c.layout = layout;
    TryReductions(c);
    TryMoves(c);
  }
  TryObjects(c);
  c.Run([&](const muster_options* options) {
    return muster_barrier(c.team.group, options);
  });
}

}  // namespace muster::conformance
