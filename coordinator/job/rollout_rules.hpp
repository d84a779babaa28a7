#pragma once

#include "coordinator/job/job.hpp"
#include "coordinator/job/review.hpp"

namespace baton::job {

/// The rules among the keys of rewards, over-sampling, the filter and evaluation.
void check_rollout_keys(const Review& review, Purpose purpose);

}  // namespace baton::job
