#include "worker/collectives/call_signature.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster::worker {
namespace {

TEST(CallSignatureTest, TheFingerprintAndTheComparisonAgree) {
  const std::vector<int> ranks = {7, 2, 4};
  const CallSignature a = {.text = "a"};
  const struct {
    std::vector<CallSignature> signatures;
    const char* error;
  } cases[] = {
      {{a, a, a}, ""},
      {{{"b"}, a, a}, "rank 7 called b; ranks 2,4 called a."},
      {{a, a, {"b"}}, "rank 4 called b; ranks 2,7 called a."},
      {{a, {"", "no\ninput"}, a}, "On rank 2: no\ninput"},
      {{{"", "no"}, {"", "no"}, {"", "no"}}, "On rank 7: no"},
      {{{"a", "", {{1, 5}, {2, 0}}}, {"a", "", {}, {{0, 5}}}, a}, ""},
      {{{"a", "", {{1, 5}}}, {"a", "", {}, {{0, 6}}}, a},
       "rank 7 sends 5 elements to rank 2, which expects 6."},
      {{a, a, {"a", "", {}, {{1, 6}}}},
       "rank 2 sends 0 elements to rank 4, which expects 6."},
  };
  for (const auto& [signatures, error] : cases) {
    uint64_t sum = 0;
    std::vector<std::string> serialized;
    for (size_t i = 0; i < ranks.size(); ++i) {
      sum += Fingerprint(signatures[i], GroupMembers(1, ranks, ranks[i]));
      serialized.push_back(Serialize(signatures[i]));
    }
    const absl::Status compared =
        Compare(serialized, GroupMembers(1, ranks, 2));
    EXPECT_EQ(sum == 0, *error == '\0') << error;
    EXPECT_EQ(compared.ok(), *error == '\0') << compared;
    EXPECT_THAT(std::string(compared.message()), testing::HasSubstr(error));
  }
}

}  // namespace
}  // namespace muster::worker
