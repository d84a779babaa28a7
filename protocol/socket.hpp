#pragma once

#include <functional>
#include <memory>
#include <string>

#include "protocol/envelope.hpp"

namespace boost::asio {
class io_context;
}

namespace baton::protocol {

/// A ZeroMQ socket driven by an Asio loop, and used from that loop's thread alone.
class Socket {
 public:
  enum class Kind { listening_router, connecting_dealer };
  using Receiver = std::function<void(Frames)>;

  Socket(boost::asio::io_context& io, Kind kind, const std::string& endpoint, Receiver receiver);
  ~Socket();

  /// Never blocks. A router drops what a peer has no room for, and the wait for that peer then expires.
  void send(const Frames& frames);

 private:
  class Pump;
  std::shared_ptr<Pump> pump_;
};

}  // namespace baton::protocol
