#include "worker/peers.hpp"

#include <fmt/core.h>

namespace baton::worker {

using namespace protocol;

Peers::Peers(process::Loop& loop, std::string endpoint, int index)
    : endpoint_(std::move(endpoint)),
      index_(index),
      hub_(loop.io(), endpoint_,
           [this](Peer peer, Envelope envelope) { receive(peer, std::move(envelope)); }) {
  hub_.expect({PeerRole::engine, index});
  hub_.expect({PeerRole::trainer, index});
}

void Peers::call(PeerRole role, Message body, OnReply on_reply) {
  last_id_ = next(last_id_);
  awaited_.emplace(std::pair(role, last_id_), std::move(on_reply));
  Envelope request = Envelope::request(last_id_, std::move(body));
  if (hub_.has_joined({role, index_})) {
    hub_.send({role, index_}, request);
  } else {
    unsent_[role].push_back(std::move(request));
  }
}

void Peers::receive(Peer peer, Envelope envelope) {
  if (envelope.reply_to) {
    if (auto awaited = awaited_.extract({peer.role, *envelope.reply_to})) {
      awaited.mapped()(std::move(envelope.body));
    }
  } else if (envelope.id && std::holds_alternative<Hello>(envelope.body)) {
    hub_.send(peer, Envelope::reply(*envelope.id, Ok{}));
    for (const Envelope& request : std::exchange(unsent_[peer.role], {})) {
      hub_.send(peer, request);
    }
  } else if (envelope.id) {
    const std::string reason =
        fmt::format("a worker takes no '{}' from {}", type_of(envelope.body), name_of(peer));
    hub_.send(peer, Envelope::reply(*envelope.id, Error{ErrorCode::refused, reason}));
  }
}

}  // namespace baton::worker
