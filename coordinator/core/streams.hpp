#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/core/waits.hpp"

namespace baton::core {

enum class ErrandId : std::uint64_t {};

/// The requests for rollouts, of which a peer has many at once. It is late when it answers none of them
/// within the tightest of their limits, counted from its last answer.
class Streams {
 public:
  struct Call {
    ErrandId errand;
    std::string purpose;
    Limit limit;
    /// What a rehearsed fault is to do to the answer.
    std::optional<protocol::FaultAction> tampering;
  };

  void begin(protocol::Peer peer, protocol::RequestId id, Call call, protocol::Instant now);
  const Call* find(protocol::Peer peer, protocol::RequestId id) const;
  /// The one whose limit counts.
  std::optional<protocol::RequestId> most_urgent(protocol::Peer peer) const;
  bool is_tampered_with(protocol::Peer peer) const;

  /// The peer has shown that it is getting on.
  void renew(protocol::Peer peer, protocol::Instant now);
  void end(protocol::Peer peer, protocol::RequestId id, protocol::Instant now);
  void cancel(protocol::Peer peer, const std::set<ErrandId>& errands, protocol::Instant now);
  void end_all(protocol::Peer peer);

  const Waits& waits() const { return waits_; }

 private:
  struct Stream {
    std::map<protocol::RequestId, Call> calls;
    std::set<std::pair<protocol::Duration, protocol::RequestId>> by_urgency;
    int tampered = 0;
  };

  std::map<protocol::Peer, Stream> streams_;
  Waits waits_;
};

}  // namespace baton::core
