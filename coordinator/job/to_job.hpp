#pragma once

#include <boost/json/value.hpp>

#include "coordinator/job/job.hpp"

namespace baton::job {

/// `resolved` has passed every check and holds every key.
Job to_job(const boost::json::value& resolved);

}  // namespace baton::job
