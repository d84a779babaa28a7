#include "protocol/hub.hpp"

namespace baton::protocol {

Hub::Hub(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver, const Limits& limits)
    : receiver_(std::move(receiver)),
      port_(io, Socket::Kind::listening_router, {endpoint}, limits,
            [this](const Route& route, Decoded message) { receive(route, std::move(message)); }) {}

void Hub::send(Peer peer, const Envelope& envelope) {
  const auto route = roster_.route_of(peer);
  if (!route) {
    return;
  }
  const Port::Sent sent = port_.send(*route, envelope);
  if (sent.error && envelope.id) {
    port_.defer([this, peer, error = *sent.error, visit = roster_.visit_of(peer)] {
      if (roster_.visit_of(peer) == visit) {
        receiver_(peer, error);
      }
    });
  } else {
    roster_.send(peer, sent.error ? *sent.error : envelope, sent.bytes);
  }
}

std::function<void(Message)> Hub::answerer(Peer peer, RequestId id) {
  return [this, peer, id, visit = roster_.visit_of(peer)](Message reply) {
    if (roster_.visit_of(peer) == visit) {
      send(peer, Envelope::reply(id, std::move(reply)));
    }
  };
}

void Hub::receive(const Route& route, Decoded message) {
  auto [from, envelope, answer] = roster_.receive(route, std::move(message));
  if (answer) {
    port_.send(route, *answer);
  }
  if (envelope) {
    receiver_(from, std::move(*envelope));
  }
}

Uplink::Uplink(boost::asio::io_context& io, const Endpoint& endpoint, Receiver receiver, const Limits& limits)
    : receiver_(std::move(receiver)),
      port_(io, Socket::Kind::connecting_dealer, endpoint, limits,
            [this](const Route& /*route*/, Decoded message) { receive(std::move(message)); }) {}

void Uplink::send(const Envelope& envelope) {
  const Port::Sent sent = port_.send({}, envelope);
  if (sent.error && envelope.id) {
    port_.defer([this, error = *sent.error] { receiver_(error); });
  } else {
    link_.note_sent(sent.error ? *sent.error : envelope, sent.bytes);
  }
}

void Uplink::receive(Decoded message) {
  auto [envelope, answer] = link_.receive(std::move(message));
  if (answer) {
    port_.send({}, *answer);
  }
  if (envelope) {
    receiver_(std::move(*envelope));
  }
}

}  // namespace baton::protocol
