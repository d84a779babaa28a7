#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "coordinator/job/job.hpp"
#include "protocol/envelope.hpp"
#include "protocol/time.hpp"

namespace baton::core {

/// How long a wait may last, and the job key that says so.
struct Limit {
  protocol::Duration duration;
  std::string_view key;
};

/// A process that keeps a deadline of its own gets this much longer, as it can say more about the cause.
inline constexpr protocol::Duration kGrace = std::chrono::seconds(2);

inline Limit startup_limit_of(const job::Job& job) {
  return {job.cluster.startup_timeout, "cluster.startup_timeout"};
}
inline Limit worker_limit_of(const job::Job& job) {
  return {job.update.timeout + kGrace, "update.timeout and a margin"};
}

/// A process that is stuck in a driver can outlive SIGKILL, and its device is then of no more use.
inline constexpr Limit kKillLimit{std::chrono::seconds(60), "a fixed limit"};
/// For a trainer to see the error and run its own handlers.
inline constexpr Limit kHaltLimit{std::chrono::seconds(5), "halt"};
/// A rank that has raised can hang on its way out, while its peers are still in a collective.
inline constexpr Limit kExitLimit{std::chrono::seconds(30), "a fixed limit"};

struct Wait {
  enum class Kind : std::uint8_t {
    /// Its purpose says when, as "at start-up" does.
    work,
    /// Its purpose says what for, as "to connect" does, and reads well only after "waited for".
    errand,
    /// The peer is gone, and what is awaited is word that another was killed first.
    word_of_a_kill
  };

  /// Such as "in phase copy of version 2".
  std::string purpose;
  Limit limit;
  /// The request whose reply ends the wait, if it is a reply that is awaited.
  std::optional<protocol::RequestId> request;
  /// The last that a worker said it had started.
  std::optional<protocol::Phase> phase;
  /// What a rehearsed fault is to do to the answer.
  std::optional<protocol::FaultAction> tampering;
  protocol::Instant since;
  Kind kind = Kind::work;

  protocol::Instant deadline() const { return since + limit.duration; }
};

inline Wait errand(std::string purpose, Limit limit) {
  return {.purpose = std::move(purpose), .limit = limit, .kind = Wait::Kind::errand};
}

/// Who is awaited, for what and until when. A peer owes one thing at a time.
class Waits {
 public:
  /// Replaces any wait for the same peer.
  void begin(protocol::Peer peer, Wait wait, protocol::Instant now);
  /// The peer has moved on to another phase, which has the whole limit again.
  void renew(protocol::Peer peer, protocol::Phase phase, std::string purpose, protocol::Instant now);
  void end(protocol::Peer peer);
  void end_all_but(protocol::PeerRole role);

  const Wait* find(protocol::Peer peer) const;
  Wait* find(protocol::Peer peer);
  const std::map<protocol::Peer, Wait>& all() const { return waits_; }
  bool empty() const { return waits_.empty(); }
  std::optional<protocol::Instant> next_deadline() const;

  std::optional<protocol::Peer> first_overdue(protocol::Instant now) const;
  /// Names the peers whose time is up.
  std::string describe_overdue(protocol::Instant now) const;

 private:
  std::map<protocol::Peer, Wait> waits_;
  std::set<std::pair<protocol::Instant, protocol::Peer>> deadlines_;
};

}  // namespace baton::core
