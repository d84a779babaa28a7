#pragma once

#include <functional>
#include <string>

#include "protocol/roster.hpp"
#include "protocol/socket.hpp"

namespace baton::protocol {

/// The listening end: a Roster on a socket.
class Hub {
 public:
  /// The receiver also gets each accepted hello, and answers it.
  using Receiver = std::function<void(Peer, Envelope)>;

  Hub(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver);

  void expect(Peer peer, Succession succession = Succession::refused) { roster_.expect(peer, succession); }
  void dismiss(Peer peer) { roster_.dismiss(peer); }
  bool has_joined(Peer peer) const { return roster_.has_joined(peer); }

  /// Dropped if the peer has not joined.
  void send(Peer peer, const Envelope& envelope);
  /// Make it when the request arrives. It answers the incarnation that asked, or nobody if that is gone.
  std::function<void(Message)> answerer(Peer peer, RequestId id);

 private:
  void receive(Frames frames);
  void send_along(const Route& route, Frames frames);

  std::string incarnation_ = new_incarnation();
  Roster roster_;
  Receiver receiver_;
  Socket socket_;
};

/// The connecting end.
class Uplink {
 public:
  using Receiver = std::function<void(Envelope)>;

  Uplink(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver);

  void send(const Envelope& envelope);

 private:
  std::string incarnation_ = new_incarnation();
  Link link_;
  Socket socket_;
};

}  // namespace baton::protocol
