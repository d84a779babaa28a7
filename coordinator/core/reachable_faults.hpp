#pragma once

#include "coordinator/core/plan.hpp"

namespace baton::core {

/// Throws job::BadInput for a fault that this plan gives no chance to fire.
void require_reachable_faults(const job::LoadedJob& loaded, const Plan& plan);

}  // namespace baton::core
