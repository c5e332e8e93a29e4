#include "tests/double/streams.h"

#include <algorithm>
#include <list>
#include <utility>

#include "tests/double/capture.h"
#include "tests/double/devices.h"
#include "tests/double/report.h"

namespace muster::doubles {
namespace {

constexpr int kMaxDelayMicros = 500;

struct State {
  std::list<Stream> streams;  // Never erased, so no handle is used twice.
  std::map<int, Stream*> legacy;
  Clock observed;
  std::list<std::pair<Position, std::function<void()>>> actions;
};

State& TheState() {
  static State* const state = [] {
    AtCleanExit([] {
      for (const Stream& stream : TheState().streams) {
        if (stream.user_owned) ReportLeak("a stream");
      }
    });
    return new State;
  }();
  return *state;
}

Stream* DefaultStream(std::map<int, Stream*>& by_device, Stream::Kind kind) {
  Stream*& stream = by_device[CurrentDevice()];
  if (stream == nullptr) {
    stream = CreateStream(CurrentDevice(), kind);
    stream->user_owned = false;
  }
  return stream;
}

// Returns whether the stream has run dry.
bool Advance(Stream& stream) {
  while (!stream.queue.empty()) {
    Stream::Queued& next = stream.queue.front();
    if (!Finished(next.after)) return false;
    if (!next.start) {
      next.start =
          Now() + std::chrono::microseconds(Random(1, kMaxDelayMicros));
    }
    if (Now() < *next.start) {
      WakeAt(*next.start);
      return false;
    }
    if (!next.work.step({&stream, stream.finished + 1})) return false;
    stream.queue.pop_front();
    ++stream.finished;
    Wake();
  }
  return true;
}

bool NeedsPeers(const Clock& clock) {
  for (const auto& [stream, last] : clock) {
    for (uint64_t i = 0; stream->finished + i < last; ++i) {
      const Work& work = stream->queue[i].work;
      if (work.needs_peers && work.needs_peers()) return true;
    }
  }
  return false;
}

}  // namespace

void Merge(Clock& into, const Clock& other) {
  for (const auto& [stream, index] : other) {
    into[stream] = std::max(into[stream], index);
  }
}

bool Contains(const Clock& clock, Position position) {
  const auto found = clock.find(position.stream);
  return found != clock.end() && found->second >= position.index;
}

Stream* CreateStream(int device, Stream::Kind kind) {
  return &TheState().streams.emplace_back(
      Stream{.device = device, .kind = kind, .user_owned = true});
}

Stream* FindStream(cuda::Stream handle) {
  const auto value = reinterpret_cast<uintptr_t>(handle);
  if (value == 0 || value == cuda::kStreamLegacy) {
    return DefaultStream(TheState().legacy, Stream::Kind::kLegacy);
  }
  if (value == cuda::kStreamPerThread) {
    thread_local std::map<int, Stream*> per_thread;
    return DefaultStream(per_thread, Stream::Kind::kBlocking);
  }
  for (Stream& stream : TheState().streams) {
    if (static_cast<void*>(&stream) == handle && stream.user_owned) {
      return &stream;
    }
  }
  return nullptr;
}

Stream* UsableStream(cuda::Stream handle) {
  Stream* stream = FindStream(handle);
  if (stream == nullptr) return Reject(nullptr, "destroyed or unknown stream");
  if (TouchesCapture(*stream)) {
    InvalidateCapture();
    return nullptr;
  }
  if (stream->pending_launches > 0) {
    return Reject(nullptr,
                  "stream used before ncclCommGetAsyncError gave success");
  }
  return stream;
}

Clock Predecessors(Stream& stream) {
  using enum Stream::Kind;
  Clock clock = stream.clock;
  Merge(clock, TheState().observed);
  for (const Stream& other : TheState().streams) {
    if (other.device == stream.device &&
        ((stream.kind == kLegacy && other.kind == kBlocking) ||
         (stream.kind == kBlocking && other.kind == kLegacy))) {
      Merge(clock, other.clock);
    }
  }
  return clock;
}

Position Enqueue(Stream& stream, Work work, const Clock& also_after) {
  Clock after = Predecessors(stream);
  Merge(after, also_after);
  stream.clock = after;
  const uint64_t index = ++stream.clock[&stream];
  if (work.needs_peers) stream.collectives.insert(index);
  if (stream.queue.empty()) Spawn([&stream] { return Advance(stream); });
  stream.queue.push_back({std::move(work), std::move(after)});
  return {&stream, index};
}

bool Finished(const Clock& clock) {
  return std::ranges::all_of(clock, [](const auto& entry) {
    return entry.first->finished >= entry.second;
  });
}

void Observe(const Clock& clock) {
  Merge(TheState().observed, clock);
  auto& actions = TheState().actions;
  for (auto action = actions.begin(); action != actions.end();) {
    if (Observed(action->first)) {
      action->second();
      action = actions.erase(action);
    } else {
      ++action;
    }
  }
}

bool Observed(Position position) {
  return Contains(TheState().observed, position);
}

void WhenObserved(Position position, std::function<void()> action) {
  TheState().actions.emplace_back(position, std::move(action));
}

bool HasOpenCollective(const Clock& clock) {
  return std::ranges::any_of(clock, [](const auto& entry) {
    const auto& [stream, last] = entry;
    const auto after = stream->collectives.upper_bound(last);
    return after != stream->collectives.begin() &&
           !Observed({stream, *std::prev(after)});
  });
}

bool HasOpenCollective(int device) {
  return std::ranges::any_of(TheState().streams, [&](const Stream& stream) {
    return stream.device == device &&
           (stream.pending_launches > 0 || HasOpenCollective(stream.clock));
  });
}

void DrainAborted() {
  for (Stream& stream : TheState().streams) {
    if (!stream.aborted || NeedsPeers(stream.clock)) continue;
    stream.aborted = false;
    const Clock clock = stream.clock;
    Await([&] { return Finished(clock); });
    Observe(clock);
  }
}

}  // namespace muster::doubles
