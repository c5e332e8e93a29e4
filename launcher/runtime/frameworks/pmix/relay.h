#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_RELAY_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_RELAY_H_

#include <functional>
#include <optional>
#include <string>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"

namespace muster {

// Copies bytes between a client and libpmix, which takes no socket from its
// host. Never closes the client's: Open MPI 5 would go on alone.
//
// libpmix tells its host of a fence only once all local ranks are there, and
// cannot let one go early. For that alone, this knows the header of its
// messages, which all versions share. Whatever looks different is only copied.
class PmixRelay {
 public:
  struct Events {
    std::function<void()> on_finalizing;
    std::function<void()> on_client_gone;  // may destroy the relay
    std::function<void()> on_refused;
  };

  PmixRelay(Loop& loop, UniqueFd client, UniqueFd library, Events events);

  // If the client still waits in MPI_Finalize, cuts it off from the library and
  // answers all its requests with nothing, which it takes for harmless errors.
  bool Release();

 private:
  void FromClient();
  void FromLibrary();
  bool IsFinalizing() const;
  void AnswerWithNothing();

  UniqueFd client_;
  UniqueFd library_;
  Events events_;
  FdWatch client_watch_;
  std::optional<FdWatch> library_watch_;
  // The start of what the client has sent since the last reply; all of it once
  // `released_`.
  std::string unanswered_;
  int fences_ = 0;
  bool released_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_RELAY_H_
