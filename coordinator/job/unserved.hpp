#pragma once

#include <string>
#include <vector>

#include "coordinator/job/origins.hpp"
#include "coordinator/job/review.hpp"

namespace baton::job {

/// The keys that the user wrote and that `baton serve` leaves to the trainer, as it has no schedule.
std::vector<std::string> unserved_keys(const Origins& origins);

/// Refuses what only Baton's own schedule can do, and so no trainer of a service would do in its place.
void refuse_scheduling_keys(const Review& review);

}  // namespace baton::job
