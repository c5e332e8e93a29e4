// OneFlow reads torchrun's variables. Its ranks reach each other by gRPC. On
// nodes of different sizes it hangs in its import.
#include "launcher/runtime/frameworks/framework.h"

namespace muster {

const Framework kOneFlow = {.name = "oneflow",
                            .variables = BypassGrpcProxy,
                            .binds_master_port = true,
                            .wants_layout = true,
                            .needs_ipv4 = true,
                            .needs_equal_nodes = true};

}  // namespace muster
