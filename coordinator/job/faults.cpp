#include "coordinator/job/faults.hpp"

#include "coordinator/job/node.hpp"

namespace baton::job {
namespace {

using protocol::FaultAction;
using protocol::name_of;
using protocol::PeerRole;
using protocol::Phase;

bool works_in(Phase at, PeerRole role) {
  switch (role) {
    case PeerRole::task:
      return default_victim(at) == role;
    case PeerRole::trainer:
      return default_victim(at) == role || at == Phase::sleep || at == Phase::wake || at == Phase::copy;
    case PeerRole::worker:
    case PeerRole::engine:
      return default_victim(at) == PeerRole::worker;
    case PeerRole::keeper:
      break;
  }
  return false;
}

bool needs_a_step(Phase at) { return at == Phase::generate || default_victim(at) != PeerRole::worker; }

bool has_checkpoint(int version, const Schedule& schedule) {
  return version % schedule.checkpoint_every == 0 || version == schedule.steps;
}

}  // namespace

PeerRole default_victim(Phase at) {
  if (at == Phase::take_prompts || at == Phase::score) {
    return PeerRole::task;
  }
  return at == Phase::train || at == Phase::checkpoint ? PeerRole::trainer : PeerRole::worker;
}

int first_device_with(PeerRole role, const Cluster& cluster) {
  return role == PeerRole::trainer ? cluster.devices - cluster.trainer_devices.value_or(cluster.devices) : 0;
}

bool spoils_an_answer(FaultAction action) {
  return action == FaultAction::fail || action == FaultAction::corrupt || action == FaultAction::drop;
}

void check_faults(const Job& job, const Origins& origins, Problems& problems) {
  for (std::size_t i = 0; i < job.faults.size(); ++i) {
    const protocol::Fault& fault = job.faults[i];
    const auto key = [&](std::string_view name) { return join_key(item_key("faults", i), name); };
    const auto refuse = [&](std::string_view name, const std::string& message) {
      problems.add(origins.place_of(key(name)), key(name), message);
    };
    if (spoils_an_answer(fault.action) && !works_in(fault.at, fault.victim())) {
      refuse("action",
             fmt::format("{} cannot happen to the {} at {}, where it has no work. Use crash, hang or "
                         "delay, or the role {}",
                         name_of(fault.action), name_of(fault.victim()), name_of(fault.at),
                         name_of(default_victim(fault.at))));
    }
    const int version = format_as(fault.version);
    if (version == 0 && needs_a_step(fault.at)) {
      refuse("version", fmt::format("version 0 is the starting weights, and has no phase {}. Use 1 or later",
                                    name_of(fault.at)));
    } else if (fault.at == Phase::checkpoint && job.schedule.steps > 0 &&
               !has_checkpoint(version, job.schedule)) {
      refuse("version", fmt::format("{} has no checkpoint. Give the last step, or a multiple of "
                                    "schedule.checkpoint_every",
                                    version));
    }
  }
}

}  // namespace baton::job
