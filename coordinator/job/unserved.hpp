#pragma once

#include <string>
#include <vector>

#include "coordinator/job/origins.hpp"

namespace baton::job {

/// The keys that the user wrote and that `baton serve` leaves to the trainer, as it has no schedule.
std::vector<std::string> unserved_keys(const Origins& origins);

}  // namespace baton::job
