#include "common/environment.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <utility>

namespace muster {
namespace {

TEST(CurrentEnvironmentTest, IsEmptyOnceCleared) {
  // As clearenv() does.
  char** const former = std::exchange(environ, nullptr);
  const Environment cleared = CurrentEnvironment();
  environ = former;
  EXPECT_EQ(cleared, Environment());
}

}  // namespace
}  // namespace muster
