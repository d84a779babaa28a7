#pragma once

#include <deque>
#include <set>
#include <string>
#include <utility>

#include "protocol/envelope.hpp"

namespace baton::protocol {

/// One end of a connection. It lets each request through once, and only from the incarnation it met first.
class Link {
 public:
  static constexpr std::size_t kRememberedReplies = 16;

  struct Intake {
    std::optional<Envelope> deliver;
    std::optional<Frames> send_back;
  };

  explicit Link(std::string incarnation) : incarnation_(std::move(incarnation)) {}

  Frames send(const Envelope& envelope);
  Intake receive(const Frames& frames);

 private:
  Frames error(std::optional<RequestId> id, ErrorCode code, std::string message) const;
  std::optional<Frames> answer_again(RequestId id) const;

  std::string incarnation_;
  std::optional<std::string> peer_incarnation_;
  std::optional<RequestId> newest_request_;
  std::set<RequestId> unanswered_;
  std::deque<std::pair<RequestId, Frames>> replies_;
};

/// A name for this run of this process.
std::string new_incarnation();

}  // namespace baton::protocol
