#ifndef TESTS_DOUBLE_MESSAGE_H_
#define TESTS_DOUBLE_MESSAGE_H_

// What ranks say to each other. All run the same build, so structs go as is.

#include <cstdint>
#include <string>

#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {

enum class Operation {
  kAllReduce,
  kReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kSend,
  kRecv
};

// What the ranks of an operation must agree on.
struct Signature {
  Operation operation = Operation::kAllReduce;
  uint64_t count = 0;  // As passed to NCCL: for some, that of one rank's share.
  nccl::DataType type = nccl::DataType::kInt8;
  nccl::RedOp op = nccl::RedOp::kSum;
  int root = 0;

  bool operator==(const Signature&) const = default;
};

// Between two ranks, each lane is numbered on its own.
enum class Lane { kCollective, kSend, kRecv };

struct Slot {
  Lane lane = Lane::kCollective;
  uint64_t number = 0;

  auto operator<=>(const Slot&) const = default;
};

struct Header {
  enum class Kind {
    kCheckIn,  // Rank to root.
    kRoster,   // Root to rank.
    kHello,    // The first message between two ranks.
    kPart,     // A rank has started the operation in `slot`; with its input.
    kAck,      // A part has arrived.
    kProbe,    // The sender waits for `slot`; see launch.cc.
    kConnect,  // The sender is at its first launch that involves the receiver.
    kGoodbye,  // The sender has finalized, and its last part has left.
    kGarbage,  // The kernel of `slot` was aborted, and has sent what it had.
    kAborted,  // The sender has called abort.
  };

  Kind kind = Kind::kCheckIn;
  uint64_t token = 0;  // The id's magic, or the probe's name.
  int rank = 0;
  Slot slot;
  Signature signature;
  uint64_t body_bytes = 0;
};

struct Message {
  Header header;
  std::string body;
};

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_MESSAGE_H_
