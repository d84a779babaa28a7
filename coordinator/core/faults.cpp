#include "coordinator/core/faults.hpp"

#include <algorithm>

namespace baton::core {
namespace {

using namespace protocol;

Message garbled(Message message) {
  if (auto* done = std::get_if<Samples>(&message); done != nullptr && !done->samples.empty()) {
    std::ranges::fill(done->samples.back().versions, -1);
  } else if (auto* taken = std::get_if<Prompts>(&message)) {
    taken->prompts.clear();
  } else if (auto* scores = std::get_if<Scores>(&message)) {
    scores->rewards.clear();
  } else if (auto* publish = std::get_if<Publish>(&message)) {
    publish->version = next(publish->version);
  } else {
    return Flush{};
  }
  return message;
}

}  // namespace

Faults::Faults(std::vector<Fault> all, const std::vector<Fault>& fired, const Placement& placement)
    : unfired_(std::move(all)), placement_(placement) {
  for (const Fault& fault : fired) {
    mark_fired(fault);
  }
}

std::vector<Fault> Faults::for_worker(int device) const {
  std::vector<Fault> faults;
  std::ranges::copy_if(unfired_, std::back_inserter(faults),
                       [&](const Fault& fault) { return fault.worker == device && fires_in_worker(fault); });
  return faults;
}

std::vector<Fault> Faults::at(Phase phase, Version version) const {
  std::vector<Fault> faults;
  for (const Fault& fault : unfired_) {
    const auto has_its_victim = [&](const Fault& other) {
      return other.victim() == fault.victim() && other.worker == fault.worker;
    };
    if (fault.at == phase && fault.version == version && !fires_in_worker(fault) &&
        std::ranges::none_of(faults, has_its_victim)) {
      faults.push_back(fault);
    }
  }
  return faults;
}

bool Faults::mark_fired(const Fault& fault) {
  const auto found = std::ranges::find(unfired_, fault);
  if (found == unfired_.end()) {
    return false;
  }
  unfired_.erase(found);
  return true;
}

Peer Faults::speaker_of(const Fault& fault) const {
  switch (fault.victim()) {
    case PeerRole::task:
      return {PeerRole::task};
    case PeerRole::trainer:
      return {PeerRole::trainer, placement_.trainer_on(fault.worker).value()};
    default:
      return {PeerRole::worker, fault.worker};
  }
}

bool Faults::fires_in_worker(const Fault& fault) const {
  if (fault.at > Phase::wake || fault.victim() == PeerRole::task || !placement_.has_engine(fault.worker)) {
    return false;
  }
  if (fault.victim() == PeerRole::trainer) {
    return fault.at == Phase::copy && !is_blow(fault.action);
  }
  const bool on_bytes = fault.action == FaultAction::corrupt || fault.action == FaultAction::drop;
  return !on_bytes || fault.at == Phase::copy || fault.at == Phase::finalize;
}

bool is_blow(FaultAction action) {
  return action == FaultAction::crash || action == FaultAction::hang || action == FaultAction::delay;
}

std::optional<Message> tampered(Message message, FaultAction action) {
  if (action == FaultAction::drop) {
    return std::nullopt;
  }
  return action == FaultAction::corrupt ? garbled(std::move(message))
                                        : Error{ErrorCode::failed, "the job's faults asked for this failure"};
}

}  // namespace baton::core
