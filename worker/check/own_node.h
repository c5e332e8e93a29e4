// What a worker of `muster check` knows of its node.
#ifndef WORKER_CHECK_OWN_NODE_H_
#define WORKER_CHECK_OWN_NODE_H_

#include <cstddef>
#include <string>

namespace muster::check {

// Each throws if no launcher has started this process.
size_t NodeRank();
size_t NodeCount();

// As the list of hosts has it, or Slurm, or else the machine itself.
std::string OwnHost();

// Whether all nodes print on one console, through ssh.
bool HasFrontEnd();

// Where other nodes reach this one: on the interface that $GLOO_SOCKET_IFNAME
// names, or else at the node's address.
std::string OwnAddress();

// Prints a line of progress on stderr.
void Say(const std::string& line);

}  // namespace muster::check

#endif  // WORKER_CHECK_OWN_NODE_H_
