#pragma once

#include "coordinator/job/review.hpp"

namespace baton::job {

/// The rules of the `engine` section: its sizes, and which keys go with which kind.
void check_engine_keys(const Review& review);

}  // namespace baton::job
