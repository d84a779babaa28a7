#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::strike_victims(Phase phase, Version version) {
  // Every rank reaches the phase, and a fault that is listed twice is meant for a second attempt.
  if (faults_.unfired().empty() || !phases_struck_.insert(phase).second) {
    return;
  }
  for (const Fault& fault : faults_.at(phase, version)) {
    const bool runs = fault.victim() == PeerRole::task     ? background_.find(kTask) == nullptr
                      : fault.victim() == PeerRole::engine ? engine_on(fault.worker).is_up()
                                                           : running_workers_.contains(fault.worker);
    if (!is_blow(fault.action) || !runs) {
      continue;
    }
    faults_.mark_fired(fault);
    effects_.emplace_back(fault);
    strike(fault, fault.action == FaultAction::crash ? Blow::kill : Blow::freeze);
    if (fault.action == FaultAction::delay) {
      thaws_.emplace(now_ + from_seconds(fault.seconds), fault);
    }
  }
}

void Core::arm(Waits& waits, Peer peer, Phase phase, Version version) {
  if (Wait* wait = waits.find(peer); wait != nullptr && !wait->tampering) {
    wait->tampering = take_tampering(peer, phase, version);
  }
}

std::optional<FaultAction> Core::take_tampering(Peer peer, Phase phase, Version version) {
  for (const Fault& fault : faults_.at(phase, version)) {
    if (!is_blow(fault.action) && faults_.speaker_of(fault) == peer) {
      faults_.mark_fired(fault);
      effects_.emplace_back(fault);
      return fault.action;
    }
  }
  return std::nullopt;
}

void Core::strike(const Fault& fault, Blow blow) {
  const Peer worker{PeerRole::worker, fault.worker};
  if (fault.victim() == PeerRole::task) {
    effects_.emplace_back(StrikeChild{kTask, blow});
  } else if (fault.victim() == PeerRole::worker) {
    effects_.emplace_back(StrikeChild{worker, blow});
  } else {
    effects_.emplace_back(Send{worker, Envelope::notice(Strike{fault.victim(), blow})});
  }
}

}  // namespace baton::core
