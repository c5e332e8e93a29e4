#ifndef LAUNCHER_RUNTIME_NET_HEALTH_SERVICE_H_
#define LAUNCHER_RUNTIME_NET_HEALTH_SERVICE_H_

#include <grpcpp/grpcpp.h>

#include "proto/health.grpc.pb.h"

namespace muster {

// gRPC's standard health check. Unlike gRPC's own service it answers from the
// loop, so a master whose loop is stuck does not pass.
class HealthService {
 public:
  grpc::Service* service() { return &service_; }

  // Once the server runs. The queue's tags are those of grpc_queue.h.
  void Begin(grpc::ServerCompletionQueue* queue);

 private:
  void AwaitCheck();
  void AwaitWatch();

  grpc::health::v1::Health::AsyncService service_;
  grpc::ServerCompletionQueue* queue_ = nullptr;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_HEALTH_SERVICE_H_
