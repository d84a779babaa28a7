#include "protocol/hub.hpp"

#include <fmt/core.h>

namespace baton::protocol {

Hub::Hub(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver)
    : receiver_(std::move(receiver)),
      socket_(io, Socket::Kind::listening_router, endpoint,
              [this](Frames frames) { receive(std::move(frames)); }) {}

void Hub::send(Peer peer, const Envelope& envelope) {
  const std::string& route = routes_.at(peer);
  send_along(route, connections_.at(route).link.send(envelope));
}

void Hub::receive(Frames frames) {
  const std::string route = std::move(frames.front());
  frames.erase(frames.begin());
  const auto found = connections_.find(route);
  if (found == connections_.end()) {
    meet(route, frames);
    return;
  }
  auto [envelope, answer] = found->second.link.receive(frames);
  if (answer) {
    send_along(route, std::move(*answer));
  }
  if (envelope) {
    receiver_(found->second.peer, std::move(*envelope));
  }
}

void Hub::meet(const std::string& route, const Frames& frames) {
  Link link(incarnation_);
  auto [envelope, answer] = link.receive(frames);
  if (answer) {
    send_along(route, std::move(*answer));
  }
  if (!envelope || !envelope->id) {
    return;
  }
  const auto refuse = [&, id = *envelope->id](std::string reason) {
    send_along(route, link.send(Envelope::reply(id, Error{ErrorCode::refused, std::move(reason)})));
  };
  const auto* hello = std::get_if<Hello>(&envelope->body);
  if (hello == nullptr) {
    refuse("the first request on a connection must be hello");
    return;
  }
  const Peer peer{hello->role, hello->index};
  if (expected_.erase(peer) == 0) {
    refuse(fmt::format("{} {}", name_of(peer), has_joined(peer) ? "has joined already" : "is not expected"));
    return;
  }
  connections_.emplace(route, Connection{peer, std::move(link)});
  routes_.emplace(peer, route);
  receiver_(peer, std::move(*envelope));
}

void Hub::send_along(const std::string& route, Frames frames) {
  frames.insert(frames.begin(), route);
  socket_.send(frames);
}

Uplink::Uplink(boost::asio::io_context& io, const std::string& endpoint, Receiver receiver)
    : socket_(io, Socket::Kind::connecting_dealer, endpoint,
              [this, receiver = std::move(receiver)](const Frames& frames) {
                auto [envelope, answer] = link_.receive(frames);
                if (answer) {
                  socket_.send(*answer);
                }
                if (envelope) {
                  receiver(std::move(*envelope));
                }
              }) {}

}  // namespace baton::protocol
