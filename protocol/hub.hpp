#pragma once

#include <functional>
#include <string>

#include "protocol/port.hpp"
#include "protocol/roster.hpp"

namespace baton::protocol {

/// The listening end: a Roster on a Port.
class Hub {
 public:
  /// The receiver also gets each accepted hello, and answers it.
  using Receiver = std::function<void(Peer, Envelope)>;

  Hub(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver, const Limits& limits = {});

  /// As Socket::listen.
  std::string listen(const Endpoint& endpoint) { return port_.listen(endpoint); }

  void expect(Peer peer, Succession succession = Succession::refused) { roster_.expect(peer, succession); }
  void dismiss(Peer peer) { roster_.dismiss(peer); }
  bool has_joined(Peer peer) const { return roster_.has_joined(peer); }

  /// Dropped if the peer has not joined. A request over a limit is answered with an error, as if by the peer.
  void send(Peer peer, const Envelope& envelope);
  /// Make it when the request arrives. It answers the incarnation that asked, or nobody if that is gone.
  std::function<void(Message)> answerer(Peer peer, RequestId id);

 private:
  void receive(const Route& route, Decoded message);

  Roster roster_;
  Receiver receiver_;
  Port port_;
};

/// The connecting end.
class Uplink {
 public:
  using Receiver = std::function<void(Envelope)>;

  Uplink(boost::asio::io_context& io, const Endpoint& endpoint, Receiver receiver, const Limits& limits = {});

  /// A request over a limit is answered with an error, as if by the peer.
  void send(const Envelope& envelope);

 private:
  void receive(Decoded message);

  Link link_;
  Receiver receiver_;
  Port port_;
};

}  // namespace baton::protocol
