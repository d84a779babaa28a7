#include "worker/peers.hpp"

#include <fmt/core.h>

namespace baton::worker {

using namespace protocol;

Envelope PendingCalls::begin(Message request, OnReply on_reply) {
  last_id_ = next(last_id_);
  awaited_.emplace(last_id_, std::move(on_reply));
  return Envelope::request(last_id_, std::move(request));
}

void PendingCalls::settle(RequestId id, Message reply) {
  if (auto awaited = awaited_.extract(id)) {
    awaited.mapped()(std::move(reply));
  }
}

void PendingCalls::fail_all(const std::string& reason) {
  for (const auto& [id, on_reply] : std::exchange(awaited_, {})) {
    on_reply(Error{ErrorCode::failed, reason});
  }
}

Peers::Peers(process::Loop& loop, std::string endpoint)
    : endpoint_(std::move(endpoint)), hub_(loop.io(), endpoint_, [this](Peer peer, Envelope envelope) {
        receive(peer, std::move(envelope));
      }) {}

void Peers::expect(Peer peer, Succession succession) {
  hub_.expect(peer, succession);
  callees_.insert_or_assign(peer.role, Callee{peer});
}

void Peers::dismiss(PeerRole role) {
  if (const auto found = callees_.find(role); found != callees_.end()) {
    hub_.dismiss(found->second.peer);
    found->second = Callee{found->second.peer};
  }
}

void Peers::call(PeerRole role, Message body, OnReply on_reply) {
  Callee& callee = callees_.at(role);
  if (auto* asked = std::get_if<OfferWeights>(&body); asked != nullptr && asked->known_revision) {
    *asked->known_revision ^= callee.revision_mask();
  }
  Envelope request = callee.calls.begin(std::move(body), std::move(on_reply));
  if (hub_.has_joined(callee.peer)) {
    hub_.send(callee.peer, request);
  } else {
    callee.unsent.push_back(std::move(request));
  }
}

void Peers::serve(Peer peer, Server server) {
  hub_.expect(peer, Succession::allowed);
  servers_.emplace(peer, std::move(server));
}

void Peers::greet(Callee& callee) {
  if (++callee.hellos > 1) {
    callee.calls.fail_all(fmt::format("{} was replaced by another", name_of(callee.peer)));
  }
  for (const Envelope& request : std::exchange(callee.unsent, {})) {
    hub_.send(callee.peer, request);
  }
}

void Peers::receive(Peer peer, Envelope envelope) {
  const auto callee = callees_.find(peer.role);
  if (!envelope.id) {
    if (envelope.reply_to && callee != callees_.end()) {
      if (auto* offer = std::get_if<Offer>(&envelope.body)) {
        offer->revision ^= callee->second.revision_mask();
      }
      callee->second.calls.settle(*envelope.reply_to, std::move(envelope.body));
    }
    return;
  }
  const OnReply answer = hub_.answerer(peer, *envelope.id);
  if (std::holds_alternative<Hello>(envelope.body)) {
    answer(Ok{});
    if (callee != callees_.end()) {
      greet(callee->second);
    }
  } else if (const auto server = servers_.find(peer); server != servers_.end()) {
    server->second(std::move(envelope.body), answer);
  } else {
    answer(Error{ErrorCode::refused,
                 fmt::format("a worker takes no '{}' from {}", type_of(envelope.body), name_of(peer))});
  }
}

}  // namespace baton::worker
