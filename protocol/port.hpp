#pragma once

#include <functional>
#include <string>

#include "protocol/socket.hpp"

namespace baton::protocol {

/// Beside those in envelope.hpp. A batch of 8,192 samples of 32,768 tokens is 3 GiB in 32,769 frames.
struct Limits {
  std::size_t frames = std::size_t{1} << 20U;
  std::size_t message_bytes = std::size_t{16} << 30U;
  /// What has been sent to one peer, and has not left this process.
  Backlog backlog{.messages = 8192, .bytes = std::size_t{32} << 30U};
};

/// A socket that carries envelopes, and keeps both directions within the limits.
class Port {
 public:
  /// What is malformed is answered with an error, and does not come here.
  using Receiver = std::function<void(const std::string& route, Decoded)>;

  struct Sent {
    std::size_t bytes = 0;
    /// Set if a limit held the envelope back. It has gone out in the place of a reply or a notice. For a
    /// request, it is the answer.
    std::optional<Envelope> error;
  };

  Port(boost::asio::io_context& io, Socket::Kind kind, const Endpoint& endpoint, const Limits& limits,
       Receiver receiver);

  std::string listen(const Endpoint& endpoint) { return socket_.listen(endpoint); }
  Sent send(const std::string& route, const Envelope& envelope);
  void defer(std::function<void()> work) { socket_.defer(std::move(work)); }

 private:
  void receive(const std::string& route, Frames frames);

  std::string incarnation_;
  Limits limits_;
  Receiver receiver_;
  Socket socket_;
};

}  // namespace baton::protocol
