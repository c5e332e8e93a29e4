#ifndef TESTS_DOUBLE_COMMUNICATOR_H_
#define TESTS_DOUBLE_COMMUNICATOR_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/double/message.h"
#include "tests/double/network.h"
#include "tests/double/streams.h"
#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {

struct Peer {
  std::unique_ptr<Link> link;        // Null for the rank itself.
  std::map<Slot, Message> parts;     // Received and not yet used.
  std::map<Lane, uint64_t> started;  // How many parts we have sent.
  // Small sends that have ended here. Each leaves once its recv is posted.
  std::deque<Message> buffered;
  int unacknowledged = 0;
  bool on_this_node = false;
  bool asked_to_connect = false;
  bool connected = false;
  bool said_goodbye = false;  // We to it.
  bool finalized = false;
  bool aborted = false;

  bool gone() const { return link != nullptr && link->closed(); }
};

// One rank's end of a communicator.
struct Communicator {
  int rank = 0;
  int size = 0;
  int device = 0;
  bool blocking = true;

  bool joined = false;
  bool finalized = false;
  bool flushed = false;   // It is finalized, and its kernels have ended.
  bool released = false;  // Destroy or abort has been called.
  bool freed = false;     // That call has returned.
  nccl::Result error = nccl::Result::kSuccess;

  // Set in state 7: tries to complete the call that was deferred.
  std::function<bool()> deferred;
  int polls_left = 0;
  // The thread that made the call that was deferred.
  std::thread::id deferred_by;
  // Where init was told to put the handle.
  const nccl::Comm* handle_place = nullptr;
  // The thread whose open group or blocking call involves it, if any.
  std::thread::id user;

  std::vector<Peer> peers;    // By rank.
  std::set<Stream*> streams;  // That it has launched on.
  Clock work;                 // All that it has launched.

  bool failed() const { return error != nccl::Result::kSuccess; }

  // These keep the first error, and return it.
  nccl::Result Fail(nccl::Result result, const std::string& why);
  nccl::Result FailForMisuse(nccl::Result result, const std::string& why);
  // Error 6 or nothing, as DOUBLE_PEER_DEATH says.
  void LosePeer(const std::string& who);

  // Ends a call whose work is done once `finish` returns true. Blocks until
  // then, or enters state 7, in which only Poll tries `finish`.
  nccl::Result Complete(std::function<bool()> finish);
  nccl::Result Poll();

  // Waits as NCCL's proxy thread does: until the node's other ranks have
  // finalized, aborted or died, and, if it is `flushed`, until its buffered
  // sends have arrived. Then frees it.
  void Release();
  void Free();
};

// Never deleted, so no handle is used twice.
Communicator& CreateCommunicator();

// Reports a freed or unknown handle and returns null.
Communicator* FindCommunicator(nccl::Comm handle);

// The text for ncclGetLastError.
std::string& LastError();

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_COMMUNICATOR_H_
