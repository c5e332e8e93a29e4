#include "common/cuda_libraries.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

TEST(NcclVersionTextTest, ReadsBothKindsOfCode) {
  EXPECT_EQ(NcclVersionText(2804), "2.8.4");
  EXPECT_EQ(NcclVersionText(20906), "2.9.6");
  EXPECT_EQ(NcclVersionText(21803), "2.18.3");
}

}  // namespace
}  // namespace muster
