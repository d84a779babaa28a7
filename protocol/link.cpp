#include "protocol/link.hpp"

#include <fmt/core.h>

#include <random>

namespace baton::protocol {

void Link::note_sent(const Envelope& envelope, std::size_t bytes) {
  if (!envelope.reply_to) {
    return;
  }
  unanswered_.erase(*envelope.reply_to);
  if (bytes > kRememberedBytes) {
    return;
  }
  replies_.push_back({envelope, bytes});
  remembered_bytes_ += bytes;
  while (replies_.size() > kRememberedReplies || remembered_bytes_ > kRememberedBytes) {
    remembered_bytes_ -= replies_.front().bytes;
    replies_.pop_front();
  }
}

Link::Intake Link::receive(Decoded message) {
  auto& [incarnation, envelope] = message;
  if (!peer_incarnation_) {
    peer_incarnation_ = incarnation;
  }
  if (incarnation != *peer_incarnation_) {
    return {.send_back = refusal(envelope, "another incarnation holds this connection")};
  }
  if (envelope.id) {
    if (envelope.id <= newest_request_) {
      return {.send_back = answer_again(*envelope.id)};
    }
    newest_request_ = envelope.id;
    if (unanswered_.size() == kMaxUnanswered) {
      return {.send_back = refusal(envelope, fmt::format("{} requests await an answer", kMaxUnanswered))};
    }
    unanswered_.insert(*envelope.id);
  }
  return {.deliver = std::move(envelope)};
}

std::optional<Envelope> Link::answer_again(RequestId id) const {
  if (unanswered_.contains(id)) {
    return std::nullopt;
  }
  for (const Reply& reply : replies_) {
    if (reply.envelope.reply_to == id) {
      return reply.envelope;
    }
  }
  return Envelope::reply(id, Error{ErrorCode::refused, fmt::format("request {} is too old to repeat", id)});
}

std::optional<Envelope> refusal(const Envelope& envelope, std::string reason) {
  if (!envelope.id) {
    return std::nullopt;
  }
  return Envelope::reply(*envelope.id, Error{ErrorCode::refused, std::move(reason)});
}

std::string new_incarnation() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

}  // namespace baton::protocol
