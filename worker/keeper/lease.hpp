#pragma once

#include <algorithm>
#include <optional>

#include "protocol/time.hpp"

namespace baton::worker {

/// A keeper's side of its lease. The coordinator counts a whole lease from when it hears a heartbeat. This
/// counts half of one from when that was sent, which leaves the other half for the worker to die in.
class Lease {
 public:
  /// The hello is the first heartbeat.
  Lease(protocol::Duration length, protocol::Instant now)
      : length_(length), sent_(now), expiry_(now + length / 2) {}

  bool has_run_out(protocol::Instant now) const { return now >= expiry_; }
  bool is_heartbeat_due(protocol::Instant now) const { return due_ && now >= *due_; }
  protocol::Instant next_tick() const { return std::min(expiry_, due_.value_or(expiry_)); }

  void on_sent(protocol::Instant now) {
    sent_ = now;
    due_.reset();
  }

  /// An answer that comes too late revives nothing.
  void on_answered(protocol::Instant now) {
    if (!has_run_out(now)) {
      expiry_ = sent_ + length_ / 2;
      due_ = sent_ + length_ / kHeartbeats;
    }
  }

 private:
  static constexpr int kHeartbeats = 16;

  protocol::Duration length_;
  protocol::Instant sent_;
  protocol::Instant expiry_;
  /// Nothing while an answer is awaited.
  std::optional<protocol::Instant> due_;
};

}  // namespace baton::worker
