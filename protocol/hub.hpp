#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "protocol/link.hpp"
#include "protocol/socket.hpp"

namespace baton::protocol {

/// The listening end. A connection is heard once it has said hello as a peer that is expected.
class Hub {
 public:
  /// The receiver also gets each accepted hello, and answers it.
  using Receiver = std::function<void(Peer, Envelope)>;

  Hub(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver);

  void expect(Peer peer) { expected_.insert(peer); }
  bool has_joined(Peer peer) const { return routes_.contains(peer); }

  /// The peer must have joined.
  void send(Peer peer, const Envelope& envelope);

 private:
  struct Connection {
    Peer peer;
    Link link;
  };

  void receive(Frames frames);
  void meet(const std::string& route, const Frames& frames);
  void send_along(const std::string& route, Frames frames);

  std::string incarnation_ = new_incarnation();
  std::set<Peer> expected_;
  std::map<std::string, Connection> connections_;
  std::map<Peer, std::string> routes_;
  Receiver receiver_;
  Socket socket_;
};

/// The connecting end.
class Uplink {
 public:
  using Receiver = std::function<void(Envelope)>;

  Uplink(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver);

  void send(const Envelope& envelope) { socket_.send(link_.send(envelope)); }

 private:
  Link link_{new_incarnation()};
  Socket socket_;
};

}  // namespace baton::protocol
