#include "protocol/link.hpp"

#include <fmt/core.h>

#include <random>

namespace baton::protocol {

Frames Link::send(const Envelope& envelope) {
  Frames frames = encode(incarnation_, envelope);
  if (envelope.reply_to) {
    unanswered_.erase(*envelope.reply_to);
    replies_.emplace_back(*envelope.reply_to, frames);
    if (replies_.size() > kRememberedReplies) {
      replies_.pop_front();
    }
  }
  return frames;
}

Link::Intake Link::receive(const Frames& frames) {
  auto outcome = decode(frames);
  if (auto* malformed = std::get_if<Malformed>(&outcome)) {
    return {.send_back = error(malformed->id, ErrorCode::malformed, std::move(malformed->reason))};
  }
  auto& [incarnation, envelope] = std::get<Decoded>(outcome);
  if (!peer_incarnation_) {
    peer_incarnation_ = incarnation;
  }
  if (incarnation != *peer_incarnation_) {
    if (!envelope.id) {
      return {};
    }
    return {.send_back = error(envelope.id, ErrorCode::refused, "another incarnation holds this connection")};
  }
  if (envelope.id) {
    if (envelope.id <= newest_request_) {
      return {.send_back = answer_again(*envelope.id)};
    }
    newest_request_ = envelope.id;
    unanswered_.insert(*envelope.id);
  }
  return {.deliver = std::move(envelope)};
}

Frames Link::error(std::optional<RequestId> id, ErrorCode code, std::string message) const {
  return encode(incarnation_, {.body = Error{code, std::move(message)}, .reply_to = id});
}

std::optional<Frames> Link::answer_again(RequestId id) const {
  if (unanswered_.contains(id)) {
    return std::nullopt;
  }
  for (const auto& [answered, frames] : replies_) {
    if (answered == id) {
      return frames;
    }
  }
  return error(id, ErrorCode::refused, fmt::format("request {} is too old to repeat", id));
}

std::string new_incarnation() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

}  // namespace baton::protocol
