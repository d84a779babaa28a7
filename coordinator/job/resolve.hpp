#pragma once

#include <boost/json/value.hpp>

#include "coordinator/job/job.hpp"
#include "coordinator/job/node.hpp"
#include "coordinator/job/origins.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {

/// A value with its defaults filled in. A key that was refused is left out.
struct Resolved {
  /// Durations in seconds and sizes in bytes.
  boost::json::value value;
  /// Durations and sizes as the user wrote them.
  boost::json::value shown;
};

/// Checks each key of a job against the schema, and notes in `origins` where it was written. Defaults count
/// as written in `defaults`, whose name is the job file's.
Resolved resolve(const Node& root, const Source& defaults, Purpose purpose, Origins& origins,
                 Problems& problems);

}  // namespace baton::job
