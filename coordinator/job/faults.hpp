#pragma once

#include "coordinator/job/job.hpp"
#include "coordinator/job/origins.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {

protocol::PeerRole default_victim(protocol::Phase at);
int first_device_with(protocol::PeerRole role, const Cluster& cluster);

/// Whether the action needs its victim to be at work. The others can strike a process at any time.
bool spoils_an_answer(protocol::FaultAction action);

/// Refuses faults whose phase, role, action and version cannot go together, whatever the model.
void check_faults(const Job& job, const Origins& origins, Problems& problems);

}  // namespace baton::job
