#include "launcher/observe/verdict_text.h"

#include <gtest/gtest.h>

#include <string>

namespace muster {
namespace {

std::string TextFor(const std::string& job_id) {
  proto::Verdict verdict;
  verdict.set_job_id(job_id);
  verdict.set_cause(proto::Verdict::NOT_FORMED);
  verdict.set_final(true);
  return VerdictText(verdict);
}

TEST(VerdictTextTest, ShortensAGeneratedId) {
  EXPECT_EQ(TextFor("7f3a1c2e-0b1d-4e5f-8a9b-0123456789ab"),
            "job 7f3a1c2e could not form");
}

TEST(VerdictTextTest, KeepsAnIdThatIsOnlyAsLongAsAGeneratedOne) {
  EXPECT_EQ(TextFor("training-of-the-large-model-number-7"),
            "job training-of-the-large-model-number-7 could not form");
}

}  // namespace
}  // namespace muster
