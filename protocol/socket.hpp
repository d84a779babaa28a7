#pragma once

#include <functional>
#include <memory>
#include <string>

#include "protocol/envelope.hpp"
#include "protocol/keys.hpp"

namespace boost::asio {
class io_context;
}

namespace baton::protocol {

struct Backlog {
  std::size_t messages = 0;
  std::size_t bytes = 0;
};

std::size_t bytes_in(const Frames& frames);

/// A ZeroMQ socket driven by an Asio loop, and used from that loop's thread alone. A route names one
/// of a router's connections, and is empty on a dealer.
class Socket {
 public:
  enum class Kind { listening_router, connecting_dealer };
  using Receiver = std::function<void(const std::string& route, Frames)>;

  Socket(boost::asio::io_context& io, Kind kind, const Endpoint& endpoint, Receiver receiver);
  ~Socket();

  /// Has a router listen there too, and returns the endpoint with its port filled in. One with keys comes
  /// last. Throws std::runtime_error, naming the endpoint, if it cannot be had, or is TCP and has no keys.
  std::string listen(const Endpoint& endpoint);

  /// Never blocks, and queues without limit. It is dropped only if a router's peer has disconnected.
  void send(const std::string& route, Frames frames);
  /// What has been sent along the route, and is still in this process.
  Backlog backlog(const std::string& route) const;

  /// Runs the work from the loop, unless the socket is gone by then.
  void defer(std::function<void()> work);

 private:
  class Pump;
  std::shared_ptr<Pump> pump_;
};

}  // namespace baton::protocol
