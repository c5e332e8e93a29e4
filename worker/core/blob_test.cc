#include "worker/core/blob.h"

#include <gtest/gtest.h>
#include <malloc.h>

namespace muster::worker {
namespace {

TEST(BlobTest, ALargeOneIsUsedAgainOnceAndOnlyIfItFits) {
  constexpr size_t kSize = 5 << 20;
  void* first = const_cast<void*>(Blob::Allocate(kSize)->Release().data);
  Recycle(first);
  Blob again = *Blob::Allocate(kSize - 1);
  EXPECT_EQ(again.bytes().data(), first);
  EXPECT_NE(Blob::Allocate(kSize)->bytes().data(), first);
  Recycle(const_cast<void*>(again.Release().data));
  EXPECT_GE(malloc_usable_size(Blob::Allocate(2 * kSize)->bytes().data()),
            2 * kSize);
}

}  // namespace
}  // namespace muster::worker
