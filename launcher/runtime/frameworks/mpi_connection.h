#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_MPI_CONNECTION_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_MPI_CONNECTION_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster {

// The agent's end of one MPI process's connection to its launcher, in PMI-1 or
// PMIx. Both come down to barriers of all ranks, to which each brings data.
class MpiConnection {
 public:
  // No callback may destroy the connection.
  struct Events {
    std::function<void(std::string data)> on_barrier;
    // The process waits for the other ranks, possibly in MPI_Finalize.
    std::function<void()> on_finalizing;
    std::function<void(int code)> on_abort;
    std::function<void(const std::string& text)> on_message;  // for the user
    // After either of these two the process must be killed, since it would
    // ignore an error. on_stuck comes with a problem(). A restart does not cure
    // on_unservable.
    std::function<void()> on_stuck;
    std::function<void(const std::string& why)> on_unservable;
    std::function<void()> on_closed;
  };

  virtual ~MpiConnection() = default;

  // Each barrier is answered, in order, by one of these two.
  virtual void LeaveBarrier(const std::vector<absl::string_view>& data) = 0;
  virtual void FailBarrier(const std::string& problem) = 0;

  // Lets the process get through MPI_Finalize without the others, if it still
  // waits for them. It never goes on without data that they have yet to put.
  virtual void SkipBarrier() = 0;

  // Handles what the process sent just before its exit.
  virtual void Drain() {}

  // Between MPI_Init and MPI_Finalize.
  virtual bool in_session() const = 0;

  // Why the process's calls fail, worded to follow the worker's name. Empty if
  // they do not.
  virtual const std::string& problem() const = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_MPI_CONNECTION_H_
