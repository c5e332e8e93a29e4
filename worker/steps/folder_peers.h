// How ranks without an agent agree, by the names of empty files in the loop's
// folder. A name appears whole or not at all, and one listing reads them all.
#ifndef WORKER_STEPS_FOLDER_PEERS_H_
#define WORKER_STEPS_FOLDER_PEERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::worker {

class FolderPeers {
 public:
  // What rank 0 has decided.
  struct Welcome {
    uint64_t run = 0;
    uint64_t step = 0;
    uint64_t saved_world_size = 0;
  };

  struct News {
    uint64_t next_step = 0;
    bool stopping = false;
    std::optional<uint64_t> stop_step;  // once all ranks hold
  };

  // Files of an earlier job may be there, so each rank asks under a random name
  // and believes only the answer to that.
  FolderPeers(const std::string& folder, uint32_t rank, uint32_t world_size);
  ~FolderPeers();

  // For rank 0: answers those who have asked, and returns who has yet to
  // confirm. Call until that is nobody.
  absl::StatusOr<std::vector<uint32_t>> Admit(const Welcome& welcome);
  // For the other ranks: call until it gives rank 0's answer.
  absl::StatusOr<std::optional<Welcome>> Join();

  // For rank 0.
  absl::Status Announce(uint64_t next_step);
  absl::Status Hold(uint64_t step);
  News Look() const;

 private:
  std::string RunFolder() const;

  const std::string folder_;
  const uint32_t rank_;
  const uint32_t world_size_;
  const uint64_t loop_;  // counts this process's loops
  const uint64_t nonce_;
  bool asked_ = false;
  uint64_t run_ = 0;
  std::string announced_;
};

}  // namespace muster::worker

#endif  // WORKER_STEPS_FOLDER_PEERS_H_
