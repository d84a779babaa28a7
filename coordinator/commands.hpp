#pragma once

#include "coordinator/job/load.hpp"

namespace baton::coordinator {

/// Both throw job::BadInput for a fault in the input, and another exception if the job fails.
void check(const job::LoadedJob& loaded);
void run(const job::LoadedJob& loaded);

}  // namespace baton::coordinator
