#pragma once

#include <optional>
#include <vector>

#include "coordinator/core/placement.hpp"
#include "protocol/envelope.hpp"

namespace baton::core {

/// The job's rehearsed faults that have yet to fire. A worker's lifecycle fires those within its own phases.
/// The core fires the rest: with a signal to the victim, or on the victim's answer.
class Faults {
 public:
  Faults(std::vector<protocol::Fault> all, const std::vector<protocol::Fault>& fired,
         const Placement& placement);

  std::vector<protocol::Fault> for_worker(int device) const;
  /// Those that the core fires there, the first for each victim.
  std::vector<protocol::Fault> at(protocol::Phase phase, protocol::Version version) const;
  /// False if it is not among the unfired.
  bool mark_fired(const protocol::Fault& fault);

  /// The peer whose answers stand for the victim's.
  protocol::Peer speaker_of(const protocol::Fault& fault) const;
  const std::vector<protocol::Fault>& unfired() const { return unfired_; }
  bool fires_in_worker(const protocol::Fault& fault) const;

 private:
  std::vector<protocol::Fault> unfired_;
  Placement placement_;
};

/// Whether the action is a signal, and does not concern an answer.
bool is_blow(protocol::FaultAction action);

/// What the action leaves of a message; nothing if it is lost.
std::optional<protocol::Message> tampered(protocol::Message message, protocol::FaultAction action);

}  // namespace baton::core
