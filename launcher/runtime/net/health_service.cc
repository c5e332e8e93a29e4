#include "launcher/runtime/net/health_service.h"

#include <memory>

#include "launcher/runtime/net/grpc_queue.h"

namespace muster {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

template <typename Writer>
struct HealthCall {
  HealthCheckResponse Answer() const {
    const bool ours = request.service().empty() ||
                      request.service() == "muster.proto.MasterService";
    HealthCheckResponse response;
    response.set_status(ours ? HealthCheckResponse::SERVING
                             : HealthCheckResponse::SERVICE_UNKNOWN);
    return response;
  }

  grpc::ServerContext context;
  HealthCheckRequest request;
  Writer writer{&context};
};

}  // namespace

void HealthService::Begin(grpc::ServerCompletionQueue* queue) {
  queue_ = queue;
  AwaitCheck();
  AwaitWatch();
}

void HealthService::AwaitCheck() {
  const auto call = std::make_shared<
      HealthCall<grpc::ServerAsyncResponseWriter<HealthCheckResponse>>>();
  service_.RequestCheck(
      &call->context, &call->request, &call->writer, queue_, queue_,
      Tag([this, call](bool ok) {
        if (!ok) return;
        AwaitCheck();
        const HealthCheckResponse answer = call->Answer();
        call->writer.Finish(
            answer,
            answer.status() == HealthCheckResponse::SERVING
                ? grpc::Status::OK
                : grpc::Status(grpc::StatusCode::NOT_FOUND, "no such service"),
            Tag([call](bool) {}));
      }));
}

// The status never changes, so the call only has to stay open.
void HealthService::AwaitWatch() {
  const auto call = std::make_shared<
      HealthCall<grpc::ServerAsyncWriter<HealthCheckResponse>>>();
  call->context.AsyncNotifyWhenDone(Tag([call](bool) {}));
  service_.RequestWatch(&call->context, &call->request, &call->writer, queue_,
                        queue_, Tag([this, call](bool ok) {
                          if (!ok) return;
                          AwaitWatch();
                          call->writer.Write(call->Answer(),
                                             Tag([call](bool) {}));
                        }));
}

}  // namespace muster
