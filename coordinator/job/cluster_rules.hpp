#pragma once

#include <array>

#include "coordinator/job/job.hpp"
#include "coordinator/job/review.hpp"

namespace baton::job {

/// Those in `cluster` that a job on one machine does not read.
inline constexpr auto kNetworkKeys =
    std::to_array<std::string_view>({"address", "port", "lease", "transport"});

void check_cluster_keys(const Review& review, Purpose purpose);

}  // namespace baton::job
