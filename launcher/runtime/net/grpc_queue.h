// A completion queue whose tags are callbacks, which run on the loop. Reactors
// would not do: gRPC's callback threads sleep for 100 ms at a time when idle.
#ifndef LAUNCHER_RUNTIME_NET_GRPC_QUEUE_H_
#define LAUNCHER_RUNTIME_NET_GRPC_QUEUE_H_

#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "launcher/base/event/loop.h"

namespace muster {

using Completion = std::function<void(bool ok)>;

inline void* Tag(Completion completion) {
  return new Completion(std::move(completion));
}

inline void PostCompletions(grpc::CompletionQueue& queue, Loop& loop) {
  std::thread([&queue, &loop] {
    void* tag = nullptr;
    bool ok = false;
    while (queue.Next(&tag, &ok)) {
      loop.Post([tag, ok] {
        const std::unique_ptr<Completion> completion(
            static_cast<Completion*>(tag));
        (*completion)(ok);
      });
    }
  }).detach();
}

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_GRPC_QUEUE_H_
