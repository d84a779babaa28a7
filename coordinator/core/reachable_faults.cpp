#include "coordinator/core/reachable_faults.hpp"

#include <fmt/core.h>

#include "coordinator/core/faults.hpp"
#include "coordinator/job/faults.hpp"

namespace baton::core {
namespace {

using protocol::Fault;
using protocol::PeerRole;
using protocol::Phase;

std::optional<std::string_view> why_not_in_a_service(const Fault& fault, const Placement& placement) {
  const bool strikes_an_engine = fault.victim() == PeerRole::worker || fault.victim() == PeerRole::engine;
  if (Faults({}, {}, placement).fires_in_worker(fault) ||
      (fault.at == Phase::generate && strikes_an_engine && fault.action != protocol::FaultAction::delay)) {
    return std::nullopt;
  }
  return "baton serve rehearses only what a worker fires in an update, a sleep or a wake, and at generate "
         "any action but delay on a worker or an engine";
}

std::optional<std::string_view> why_phase_never_comes(const Fault& fault, const Plan& plan, bool is_served) {
  if ((fault.at == Phase::restore && !plan.model.restores()) ||
      (fault.at == Phase::finalize && !plan.model.finalizes())) {
    return "this quantization_config skips that phase. Choose another";
  }
  if (is_served) {
    return why_not_in_a_service(fault, plan.placement);
  }
  if ((fault.at == Phase::sleep || fault.at == Phase::wake) && !plan.memory.offload) {
    return "everything fits at once, so nothing sleeps. Set cluster.offload: always";
  }
  if (fault.version == protocol::Version{0}) {
    const bool trainer = fault.victim() == PeerRole::trainer;
    if (fault.at == Phase::sleep && !trainer) {
      return "engines start asleep. Use version 1 or later";
    }
    if (fault.at == Phase::wake && trainer) {
      return "the trainer starts awake. Use version 1 or later";
    }
  }
  return std::nullopt;
}

std::optional<std::string_view> why_no_victim(const Fault& fault, const Placement& placement) {
  const PeerRole role = fault.victim();
  if (role == PeerRole::trainer && !placement.trainer_on(fault.worker)) {
    return "that worker has an engine and no trainer rank. Choose a higher one";
  }
  if (placement.has_engine(fault.worker)) {
    return std::nullopt;
  }
  if (fault.worker < placement.engine_devices &&
      (role == PeerRole::engine || !placement.trainer_on(fault.worker))) {
    return "a server has one worker, that of its first device. Choose that one";
  }
  if (role == PeerRole::engine) {
    return "that worker has a trainer rank and no engine. Choose a lower one";
  }
  if (job::spoils_an_answer(fault.action) && (role == PeerRole::worker || fault.at == Phase::copy)) {
    return "that action needs a device with an engine. Use crash, hang or delay";
  }
  return std::nullopt;
}

std::optional<std::string_view> why_out_of_reach(const Fault& fault, const job::Server& server) {
  if (fault.at == Phase::finalize && fault.action == protocol::FaultAction::corrupt) {
    return "Baton cannot write to a server's memory. Use it at copy";
  }
  if (server.url && fault.victim() == PeerRole::engine && !job::spoils_an_answer(fault.action)) {
    return "Baton signals no server that it did not launch. Use the role worker";
  }
  return std::nullopt;
}

std::optional<std::string_view> why_never_reached(const Fault& fault, const Plan& plan, const job::Job& job) {
  auto reason = why_phase_never_comes(fault, plan, job.is_served());
  reason = reason ? reason : why_no_victim(fault, plan.placement);
  return reason || !job.engine.server ? reason : why_out_of_reach(fault, *job.engine.server);
}

}  // namespace

void require_reachable_faults(const job::LoadedJob& loaded, const Plan& plan) {
  for (std::size_t index = 0; index < loaded.job.faults.size(); ++index) {
    if (const auto reason = why_never_reached(loaded.job.faults[index], plan, loaded.job)) {
      throw loaded.origins.blame(fmt::format("faults[{}].at", index),
                                 fmt::format("this fault would never fire: {}", *reason));
    }
  }
}

}  // namespace baton::core
