#include <utility>

#include "launcher/runtime/net/streams.h"

namespace muster {
namespace {

template <typename Incoming, typename Outgoing>
class LocalStream : public Stream<Incoming, Outgoing> {
 public:
  using OwnHandlers = typename Stream<Incoming, Outgoing>::Handlers;
  using PeerHandlers = typename Stream<Outgoing, Incoming>::Handlers;

  LocalStream(Loop& loop, std::shared_ptr<OwnHandlers> own,
              std::weak_ptr<PeerHandlers> peer)
      : loop_(loop), own_(std::move(own)), peer_(std::move(peer)) {}

  ~LocalStream() override {
    loop_.Post([peer = peer_] {
      if (const auto handlers = peer.lock()) handlers->on_closed();
    });
  }

  void Start(OwnHandlers handlers) override { *own_ = std::move(handlers); }

  void Send(const Outgoing& message) override {
    loop_.Post([peer = peer_, message] {
      if (const auto handlers = peer.lock()) handlers->on_message(message);
    });
  }

 private:
  Loop& loop_;
  std::shared_ptr<OwnHandlers> own_;
  std::weak_ptr<PeerHandlers> peer_;
};

}  // namespace

LocalStreams OpenLocalStreams(Loop& loop) {
  using proto::AgentMessage;
  using proto::MasterMessage;
  const auto agent = std::make_shared<StreamToMaster::Handlers>();
  const auto master = std::make_shared<StreamToAgent::Handlers>();
  return {std::make_unique<LocalStream<MasterMessage, AgentMessage>>(
              loop, agent, master),
          std::make_unique<LocalStream<AgentMessage, MasterMessage>>(
              loop, master, agent)};
}

}  // namespace muster
