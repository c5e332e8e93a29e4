// How the ranks of `muster check` compare notes: through the master's store,
// which works whatever the state of the links between them. Each name serves
// once. Every call throws if the job fails.
#ifndef WORKER_CHECK_EXCHANGE_H_
#define WORKER_CHECK_EXCHANGE_H_

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace muster::check {

using Message = nlohmann::json;

// Rank 0 calls `make`, and every caller gets the result.
Message FromRankZero(const std::string& name,
                     const std::function<Message()>& make);

// One rank of each node calls this. Rank 0 gets the messages of all nodes in
// order, and the others none.
std::vector<Message> GatherFromNodes(const std::string& name,
                                     const Message& own);

// The same for all ranks.
std::vector<Message> GatherFromRanks(const std::string& name,
                                     const Message& own);

// What `node` has passed to GatherFromNodes.
Message AwaitNode(const std::string& name, size_t node);

}  // namespace muster::check

#endif  // WORKER_CHECK_EXCHANGE_H_
