#pragma once

#include <deque>
#include <set>
#include <string>

#include "protocol/envelope.hpp"

namespace baton::protocol {

/// One end of a connection. It lets each request through once, and only from the incarnation it met first.
class Link {
 public:
  static constexpr std::size_t kRememberedReplies = 16;
  static constexpr std::size_t kRememberedBytes = std::size_t{64} << 20U;
  static constexpr std::size_t kMaxUnanswered = 4096;

  struct Intake {
    std::optional<Envelope> deliver;
    std::optional<Envelope> send_back;
  };

  /// Call it with all that goes out, but for a `send_back`. `bytes` is the size on the wire.
  void note_sent(const Envelope& envelope, std::size_t bytes = 0);
  Intake receive(Decoded message);

 private:
  struct Reply {
    Envelope envelope;
    std::size_t bytes;
  };

  std::optional<Envelope> answer_again(RequestId id) const;

  std::optional<std::string> peer_incarnation_;
  std::optional<RequestId> newest_request_;
  std::set<RequestId> unanswered_;
  std::deque<Reply> replies_;
  std::size_t remembered_bytes_ = 0;
};

/// The answer to a request that is not let through. A reply or a notice gets none.
std::optional<Envelope> refusal(const Envelope& envelope, std::string reason);

/// A name for this run of this process.
std::string new_incarnation();

}  // namespace baton::protocol
