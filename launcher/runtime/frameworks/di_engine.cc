// DI-engine reads torchrun's variables, unless it finds Slurm's, which count
// nodes rather than workers.
#include "launcher/runtime/frameworks/framework.h"

namespace muster {

constexpr const char* kHidden[] = {"SLURM_LOCALID", "SLURM_PROCID",
                                   "SLURM_NTASKS"};

const Framework kDiEngine = {.name = "di-engine", .hidden_prefixes = kHidden};

}  // namespace muster
