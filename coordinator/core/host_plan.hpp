#pragma once

#include "coordinator/core/plan.hpp"

namespace baton::core {

/// For a job across hosts: how weights cross, and each device's GPU. Slurm deals the launched devices to its
/// nodes in blocks. Throws job::BadInput if they cannot be dealt so.
void spread_over_hosts(const job::LoadedJob& loaded, const Machine& machine, Plan& plan);

}  // namespace baton::core
