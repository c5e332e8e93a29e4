#include "tests/workers/conformance/suite.h"

#include <algorithm>
#include <numeric>

#include "tests/workers/conformance/array.h"

namespace muster::conformance {

muster_memory& Memory() {
  static muster_memory memory = MUSTER_HOST;
  return memory;
}

testing::AssertionResult Gave(muster_code code, muster_code wanted,
                              const std::string& text) {
  const std::string message = code == MUSTER_OK ? "" : muster_last_error();
  if (code == wanted && message.find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "got code " << code << " '" << message << "', wanted code "
         << wanted << " '" << text << "'";
}

muster_options CallOptions() {
  return {.size = sizeof(muster_options), .stream = MainStream()};
}

const muster_options* Works::Next(void* stream) {
  options_ = {.size = sizeof options_,
              .stream = stream,
              .work = &works_.emplace_back()};
  return &options_;
}

void Works::Finish() {
  for (; !works_.empty(); works_.pop_back()) {
    EXPECT_OK(muster_work_wait(last(), -1));
    muster_work_free(last());
  }
}

int Team::position() const {
  const auto found = std::ranges::find(ranks, muster_rank());
  return found == ranks.end() ? -1 : static_cast<int>(found - ranks.begin());
}

Team World() {
  Team world = {MUSTER_WORLD, std::vector<int>(muster_world_size())};
  std::iota(world.ranks.begin(), world.ranks.end(), 0);
  return world;
}

Team NewTeam(const std::vector<int>& ranks) {
  Team team = {0, ranks};
  EXPECT_OK(muster_group_new(ranks.data(), ranks.size(), &team.group));
  return team;
}

}  // namespace muster::conformance
