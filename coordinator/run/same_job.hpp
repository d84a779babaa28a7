#pragma once

#include <string>
#include <vector>

#include "coordinator/job/changes.hpp"
#include "coordinator/job/load.hpp"
#include "coordinator/run/earlier_run.hpp"

namespace baton::coordinator {

/// How a job differs from the one that last ran in its folder.
struct Differences {
  /// Lines for a job::BadInput, one for each key that rules out a resume.
  std::vector<std::string> refusals;
  std::vector<job::Change> honoured;
};

/// `inputs` is null until the task process has read them, and paths then get the benefit of the doubt.
Differences compare_jobs(const EarlierRun& earlier, const job::LoadedJob& loaded,
                         const std::vector<protocol::Input>* inputs);

}  // namespace baton::coordinator
