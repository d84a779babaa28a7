#include "protocol/hub.hpp"

namespace baton::protocol {
namespace {

Envelope complaint(Malformed malformed) {
  return {.body = Error{ErrorCode::malformed, std::move(malformed.reason)}, .reply_to = malformed.id};
}

std::size_t bytes_in(const Frames& frames) {
  std::size_t bytes = 0;
  for (const std::string& frame : frames) {
    bytes += frame.size();
  }
  return bytes;
}

}  // namespace

Hub::Hub(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver)
    : receiver_(std::move(receiver)),
      socket_(io, Socket::Kind::listening_router, endpoint,
              [this](Frames frames) { receive(std::move(frames)); }) {}

void Hub::send(Peer peer, const Envelope& envelope) {
  Frames frames = encode(incarnation_, envelope);
  if (const auto route = roster_.send(peer, envelope, bytes_in(frames))) {
    send_along(*route, std::move(frames));
  }
}

std::function<void(Message)> Hub::answerer(Peer peer, RequestId id) {
  return [this, peer, id, visit = roster_.visit_of(peer)](Message reply) {
    if (roster_.visit_of(peer) == visit) {
      send(peer, Envelope::reply(id, std::move(reply)));
    }
  };
}

void Hub::receive(Frames frames) {
  const Route route = std::move(frames.front());
  frames.erase(frames.begin());
  auto outcome = decode(frames);
  if (auto* malformed = std::get_if<Malformed>(&outcome)) {
    send_along(route, encode(incarnation_, complaint(std::move(*malformed))));
    return;
  }
  auto [from, envelope, answer] = roster_.receive(route, std::get<Decoded>(std::move(outcome)));
  if (answer) {
    send_along(route, encode(incarnation_, *answer));
  }
  if (envelope) {
    receiver_(from, std::move(*envelope));
  }
}

void Hub::send_along(const Route& route, Frames frames) {
  frames.insert(frames.begin(), route);
  socket_.send(frames);
}

Uplink::Uplink(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver)
    : socket_(io, Socket::Kind::connecting_dealer, endpoint,
              [this, receiver = std::move(receiver)](const Frames& frames) {
                auto outcome = decode(frames);
                if (auto* malformed = std::get_if<Malformed>(&outcome)) {
                  socket_.send(encode(incarnation_, complaint(std::move(*malformed))));
                  return;
                }
                auto [envelope, answer] = link_.receive(std::get<Decoded>(std::move(outcome)));
                if (answer) {
                  socket_.send(encode(incarnation_, *answer));
                }
                if (envelope) {
                  receiver(std::move(*envelope));
                }
              }) {}

void Uplink::send(const Envelope& envelope) {
  const Frames frames = encode(incarnation_, envelope);
  link_.note_sent(envelope, bytes_in(frames));
  socket_.send(frames);
}

}  // namespace baton::protocol
