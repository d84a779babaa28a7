#pragma once

#include <boost/json/value.hpp>

#include "coordinator/job/job.hpp"
#include "coordinator/job/origins.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {

/// Refuses keys that are each valid and cannot go together. A rule is silent about a key that `job` lacks,
/// since that key has been refused already.
void check_combinations(const boost::json::value& job, Purpose purpose, const Origins& origins,
                        Problems& problems);

}  // namespace baton::job
