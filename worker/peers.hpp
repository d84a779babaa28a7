#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "process/loop.hpp"
#include "protocol/hub.hpp"

namespace baton::worker {

/// The worker's calls to the engine and the trainer on its device. The lifecycle holds their deadlines.
class Peers {
 public:
  using OnReply = std::function<void(protocol::Message)>;

  Peers(process::Loop& loop, std::string endpoint, int index);

  const std::string& endpoint() const { return endpoint_; }

  /// A call to a peer that has not said hello yet waits for it.
  void call(protocol::PeerRole role, protocol::Message body, OnReply on_reply);

 private:
  void receive(protocol::Peer peer, protocol::Envelope envelope);

  std::string endpoint_;
  int index_;
  protocol::RequestId last_id_{};
  std::map<std::pair<protocol::PeerRole, protocol::RequestId>, OnReply> awaited_;
  std::map<protocol::PeerRole, std::vector<protocol::Envelope>> unsent_;
  protocol::Hub hub_;
};

}  // namespace baton::worker
