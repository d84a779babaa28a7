#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "process/loop.hpp"
#include "protocol/hub.hpp"

namespace baton::worker {

using OnReply = std::function<void(protocol::Message)>;

/// The requests to one peer that await a reply. The lifecycle holds their deadlines.
class PendingCalls {
 public:
  protocol::Envelope begin(protocol::Message request, OnReply on_reply);
  void settle(protocol::RequestId id, protocol::Message reply);
  void fail_all(const std::string& reason);

 private:
  protocol::RequestId last_id_{};
  std::map<protocol::RequestId, OnReply> awaited_;
};

/// Those who connect to a worker: its engine and its trainer, which it calls, and workers, which it serves.
class Peers {
 public:
  using Server = std::function<void(protocol::Message request, const OnReply& answer)>;

  Peers(process::Loop& loop, std::string endpoint);

  const std::string& endpoint() const { return endpoint_; }
  /// For workers on other hosts. Returns the endpoint with its port filled in.
  std::string listen(const protocol::Endpoint& endpoint) { return hub_.listen(endpoint); }

  /// At most one of each role.
  void expect(protocol::Peer peer, protocol::Succession succession = protocol::Succession::refused);
  /// Stops hearing the peer. No call to it is answered, until `expect` has made room for the next.
  void dismiss(protocol::PeerRole role);
  /// A call to a peer that has not said hello yet waits for it.
  void call(protocol::PeerRole role, protocol::Message body, OnReply on_reply);

  /// The peer may come back as a new incarnation, which gets no answer that was meant for the old one.
  void serve(protocol::Peer peer, Server server);

 private:
  struct Callee {
    protocol::Peer peer;
    PendingCalls calls;
    std::vector<protocol::Envelope> unsent;
    std::uint64_t hellos = 0;

    /// Successive trainers may give one number to different lists of tensors. Under this mask, one's
    /// revisions do not pass for another's.
    std::uint64_t revision_mask() const { return hellos > 1 ? hellos * 0x9E3779B97F4A7C15U : 0; }
  };

  void greet(Callee& callee);
  void receive(protocol::Peer peer, protocol::Envelope envelope);

  std::string endpoint_;
  std::map<protocol::PeerRole, Callee> callees_;
  std::map<protocol::Peer, Server> servers_;
  protocol::Hub hub_;
};

}  // namespace baton::worker
