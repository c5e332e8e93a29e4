#include <gtest/gtest.h>

#include <iostream>

#include "common/environment.h"
#include "tests/simulator/simulation.h"

namespace muster::simulator {
namespace {

TEST(PlantedBugTest, IsFoundWithin20000SeedsAndReplays) {
  const std::string expected = CurrentEnvironment().at("BROKEN_GUARANTEE");
  for (uint64_t seed = 1; seed <= 20000; ++seed) {
    const std::string violation = Simulate(seed).violation;
    if (violation.find(expected) == std::string::npos) continue;
    std::cout << "seed " << seed << ": " << violation << '\n';
    EXPECT_EQ(Simulate(seed).violation, violation);
    return;
  }
  FAIL() << "no seed broke '" << expected << "'";
}

}  // namespace
}  // namespace muster::simulator
