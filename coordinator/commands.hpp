#pragma once

#include "coordinator/job/load.hpp"

namespace baton::coordinator {

/// Each throws job::BadInput for a fault in the input, and another exception if the job fails.
void check(const job::LoadedJob& loaded);
void run(const job::LoadedJob& loaded);
void serve(const job::LoadedJob& loaded);
void plan(const job::LoadedJob& loaded, bool as_json);
void status(const std::filesystem::path& run_dir, bool as_json);

/// For job::load_job.
std::optional<job::Allotment> ask_slurm();
/// What `baton run` has Slurm run on each node.
void describe_node();

}  // namespace baton::coordinator
