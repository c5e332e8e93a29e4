// muster/core.h for C++. Include muster/muster.hpp.
#ifndef MUSTER_CORE_HPP_
#define MUSTER_CORE_HPP_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "muster/muster.h"

namespace muster {

class Error : public std::runtime_error {
 public:
  Error(muster_code code, const char* message)
      : std::runtime_error(message), code_(code) {}

  muster_code code() const { return code_; }

 private:
  muster_code code_;
};

class Work;

// See muster_options.
struct Options {
  muster_group group = MUSTER_WORLD;
  std::optional<std::chrono::milliseconds> timeout = std::nullopt;
  void* stream = nullptr;  // a cudaStream_t
  // Makes the call asynchronous. An Object that it returns is empty until the
  // work has ended. Calls that return any other value ignore this.
  Work* work = nullptr;
  const char* refusal = nullptr;
  bool check = false;
  muster_codec codec = MUSTER_UNCOMPRESSED;
  std::uint64_t max_object_bytes = 0;
  muster_lifetime lifetime = MUSTER_FOR_GENERATION;
};

namespace internal {

inline void Check(muster_code code) {
  if (code != MUSTER_OK) throw Error(code, muster_last_error());
}

class COptions;

}  // namespace internal

// An asynchronous call. Destroying it cancels a call that has not ended.
//
//   muster::Work work;
//   muster::AllReduce(gradient, MUSTER_SUM, {.work = &work});
//   work.Wait();
class Work {
 public:
  Work() = default;
  Work(Work&& other) noexcept { *this = std::move(other); }
  Work& operator=(Work&& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(result_, other.result_);
    return *this;
  }
  ~Work() { muster_work_free(handle_); }

  // Each of these four throws the call's error.
  void Wait() { Ended(muster_work_wait(handle_, -1)); }
  // Whether the call has ended.
  bool WaitFor(std::chrono::milliseconds time) {
    return Ended(
        muster_work_wait(handle_, std::max<std::int64_t>(time.count(), 0)));
  }
  bool Done() { return WaitFor({}); }
  // See muster_work_order_stream.
  void OrderStream(void* stream) {
    Ended(muster_work_order_stream(handle_, stream, -1));
  }

  // Nullopt unless the call has failed.
  std::optional<Error> error() const {
    const muster_code code = muster_work_wait(handle_, 0);
    if (code == MUSTER_OK || code == MUSTER_PENDING) return std::nullopt;
    return Error(code, muster_last_error());
  }

  // Until the call's deadline.
  std::chrono::milliseconds TimeLeft() const {
    return std::chrono::milliseconds(muster_work_time_left_ms(handle_));
  }

 private:
  friend class internal::COptions;

  static bool Ended(muster_code code) {
    if (code == MUSTER_PENDING) return false;
    internal::Check(code);
    return true;
  }

  muster_work* handle_ = nullptr;
  std::shared_ptr<const void> result_;
};

// Owns the bytes of a received object. Copies share them.
class Object {
 public:
  Object()
      : bytes_(new muster_bytes(), [](muster_bytes* bytes) {
          muster_bytes_free(bytes);
          delete bytes;
        }) {}
  explicit Object(muster_bytes owned) : Object() { *bytes_ = owned; }
  explicit Object(std::shared_ptr<muster_bytes> shared)
      : bytes_(std::move(shared)) {}

  std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(bytes_->data), bytes_->size};
  }
  std::string_view view() const {
    return {static_cast<const char*>(bytes_->data), bytes_->size};
  }

  // Where a C call is to put its result.
  const std::shared_ptr<muster_bytes>& place() const { return bytes_; }

 private:
  std::shared_ptr<muster_bytes> bytes_;
};

namespace internal {

// Converts to a C call's options, for the length of that call.
class COptions {
 public:
  // An asynchronous call keeps `result` alive.
  explicit COptions(const Options& options,
                    std::shared_ptr<const void> result = nullptr) {
    options_.size = sizeof options_;
    // In C, zero means the default; here it means a deadline that has passed.
    if (options.timeout) {
      options_.timeout_ms = std::max<std::int64_t>(options.timeout->count(), 1);
    }
    options_.stream = options.stream;
    options_.refusal = options.refusal;
    options_.check = options.check ? 1 : 0;
    options_.codec = options.codec;
    options_.max_object_bytes = options.max_object_bytes;
    options_.lifetime = options.lifetime;
    if (Work* work = options.work) {
      if (work->handle_ != nullptr &&
          muster_work_wait(work->handle_, 0) == MUSTER_PENDING) {
        throw Error(MUSTER_INVALID_ARGUMENT,
                    "This Work is still under way. Give each call its own.");
      }
      *work = Work();
      work->result_ = std::move(result);
      options_.work = &work->handle_;
    }
  }

  operator const muster_options*() const { return &options_; }  // NOLINT

 private:
  muster_options options_ = {};
};

inline Options Synchronous(Options options) {
  options.work = nullptr;
  return options;
}

}  // namespace internal

inline void Init(const Options& options = {}) {
  internal::Check(muster_init(internal::COptions(options)));
}

inline void Finalize(const Options& options = {}) {
  internal::Check(muster_finalize(internal::COptions(options)));
}

// Keeps the process in the job for a scope. If an exception ends the scope, the
// rank leaves as failed. Call Finalize() first to see errors in leaving.
class Session {
 public:
  explicit Session(const Options& options = {}) {
    Init(internal::Synchronous(options));
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (std::uncaught_exceptions() > exceptions_) {
      muster_abandon();
    } else {
      muster_finalize(nullptr);
    }
  }

 private:
  int exceptions_ = std::uncaught_exceptions();
};

inline int Rank() { return muster_rank(); }
inline int WorldSize() { return muster_world_size(); }
inline int LocalRank() { return muster_local_rank(); }
inline int LocalWorldSize() { return muster_local_world_size(); }
inline int Generation() { return muster_generation(); }

inline int Device() {
  int device = -1;
  internal::Check(muster_device(&device));
  return device;
}

inline void Heartbeat() { internal::Check(muster_heartbeat()); }

}  // namespace muster

#endif  // MUSTER_CORE_HPP_
