#ifndef LAUNCHER_SCHEDULERS_SLURM_SLURM_ADDRESS_H_
#define LAUNCHER_SCHEDULERS_SLURM_SLURM_ADDRESS_H_

#include <optional>
#include <string>

#include "common/environment.h"

namespace muster {

// What to dial for a node: its name if that resolves, else the address that
// scontrol or slurm.conf has for it, else its name again. The caller must have
// one thread.
std::string AddressOfSlurmNode(const std::string& node,
                               const Environment& environment);

// The node's NodeAddr or NodeHostname in the text of slurm.conf, or in that of
// `scontrol --oneliner show node`. Included files are relative to `folder`.
std::optional<std::string> FindNodeAddress(const std::string& node,
                                           const std::string& text,
                                           const std::string& folder);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_SLURM_ADDRESS_H_
