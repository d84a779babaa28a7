#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "protocol/envelope.hpp"
#include "protocol/time.hpp"

namespace baton::core {

/// How long a wait may last, and the job key that says so.
struct Limit {
  protocol::Duration duration;
  std::string_view key;
};

struct Wait {
  /// Such as "in phase copy of version 2".
  std::string purpose;
  Limit limit;
  /// The request whose reply ends the wait, if it is a reply that is awaited.
  std::optional<protocol::RequestId> request;
};

/// Who is awaited, for what and until when. A peer owes one thing at a time.
class Waits {
 public:
  /// Replaces any wait for the same peer.
  void begin(protocol::Peer peer, Wait wait, protocol::Instant now);
  void end(protocol::Peer peer);

  const Wait* find(protocol::Peer peer) const;
  bool empty() const { return waits_.empty(); }
  std::optional<protocol::Instant> next_deadline() const;

  /// A message that names the peers whose time is up; nothing if there is none.
  std::optional<std::string> overdue(protocol::Instant now) const;

 private:
  std::map<protocol::Peer, std::pair<protocol::Instant, Wait>> waits_;
  std::set<std::pair<protocol::Instant, protocol::Peer>> deadlines_;
};

}  // namespace baton::core
