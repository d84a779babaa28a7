#include "coordinator/core/streams.hpp"

#include <vector>

namespace baton::core {

using namespace protocol;

void Streams::begin(Peer peer, RequestId id, Call call, Instant now) {
  Stream& stream = streams_[peer];
  stream.tampered += call.tampering ? 1 : 0;
  stream.by_urgency.emplace(call.limit.duration, id);
  stream.calls.emplace(id, std::move(call));
  if (most_urgent(peer) == id) {
    renew(peer, now);
  }
}

const Streams::Call* Streams::find(Peer peer, RequestId id) const {
  const auto stream = streams_.find(peer);
  if (stream == streams_.end()) {
    return nullptr;
  }
  const auto call = stream->second.calls.find(id);
  return call == stream->second.calls.end() ? nullptr : &call->second;
}

std::optional<RequestId> Streams::most_urgent(Peer peer) const {
  const auto stream = streams_.find(peer);
  return stream == streams_.end() ? std::nullopt : std::optional(stream->second.by_urgency.begin()->second);
}

bool Streams::is_tampered_with(Peer peer) const {
  const auto stream = streams_.find(peer);
  return stream != streams_.end() && stream->second.tampered > 0;
}

void Streams::end(Peer peer, RequestId id, Instant now) {
  Stream& stream = streams_.at(peer);
  const Call call = std::move(stream.calls.extract(id).mapped());
  stream.by_urgency.erase({call.limit.duration, id});
  stream.tampered -= call.tampering ? 1 : 0;
  stream.calls.empty() ? end_all(peer) : renew(peer, now);
}

void Streams::cancel(Peer peer, const std::set<ErrandId>& errands, Instant now) {
  std::vector<RequestId> requests;
  if (const auto stream = streams_.find(peer); stream != streams_.end()) {
    for (const auto& [id, call] : stream->second.calls) {
      if (errands.contains(call.errand)) {
        requests.push_back(id);
      }
    }
  }
  for (const RequestId id : requests) {
    end(peer, id, now);
  }
}

void Streams::end_all(Peer peer) {
  streams_.erase(peer);
  waits_.end(peer);
}

void Streams::renew(Peer peer, Instant now) {
  if (const auto id = most_urgent(peer)) {
    const Call& call = *find(peer, *id);
    waits_.begin(peer, {call.purpose, call.limit}, now);
  }
}

}  // namespace baton::core
