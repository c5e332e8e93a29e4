#include "launcher/runtime/node/link_tester.h"

#include <memory>

#include "common/links/measure.h"
#include "common/links/outliers.h"
#include "launcher/base/event/background.h"
#include "launcher/core/diagnosis/link_results.h"

namespace muster {
namespace {

constexpr size_t kBytes = 4 << 20;

LinkFigures Measure(const proto::Address& peer, uint64_t key) {
  const auto measure = [&] {
    return MeasureLink(peer.host(), peer.port(), key, kBytes, kLinkTimeLimit);
  };
  const LinkFigures first = measure();
  return LooksBroken(first) ? BestOf(first, measure()) : first;
}

}  // namespace

void MeasureLinksInBackground(
    Loop& loop, const proto::LinkTest& test,
    const std::function<void(const proto::LinkResults&)>& done) {
  const auto results = std::make_shared<proto::LinkResults>();
  results->set_key(test.key());
  for (const proto::LinkTest::Peer& peer : test.peers()) {
    InBackground(
        loop, [peer, key = test.key()] { return Measure(peer.address(), key); },
        [results, done, node_rank = peer.node_rank(),
         all = test.peers_size()](const LinkFigures& figures) {
          *results->add_links() = ToMessage(node_rank, figures);
          if (results->links_size() == all) done(*results);
        });
  }
}

}  // namespace muster
