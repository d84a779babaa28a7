#pragma once

#include "protocol/link.hpp"
#include "tests/simulation/world.hpp"

namespace baton::simulation {

/// A process with a connection to the coordinator. Both directions keep their order unless a mishap says not.
class Client : public Process {
 public:
  /// It says hello when it has started up.
  Client(World& world, protocol::Peer peer, Span start_up);

  const std::string& incarnation() const { return incarnation_; }
  protocol::Hello hello() const;

  void send_to_client(protocol::Envelope envelope);
  /// Its first and last messages reach the coordinator again.
  void echo();

 protected:
  virtual void on_request(protocol::RequestId id, protocol::Message request) = 0;
  /// Once for each `ask`, and for the hello.
  virtual void on_reply(const protocol::Message& /*reply*/) {}
  virtual void on_notice(const protocol::Message& /*notice*/) {}

  void ask(protocol::Message request);
  void reply(protocol::RequestId id, protocol::Message body);
  void send(protocol::Envelope envelope);

 private:
  void receive(protocol::Envelope envelope);
  void transmit(Site direction, protocol::Envelope envelope);
  void arrive(Site direction, protocol::Instant due, protocol::Envelope envelope);

  std::string incarnation_;
  protocol::Link link_;
  protocol::RequestId last_request_{};
  bool awaits_reply_ = false;
  std::optional<protocol::Envelope> last_sent_;
  /// By direction.
  std::array<protocol::Instant, 2> last_arrivals_;
};

}  // namespace baton::simulation
