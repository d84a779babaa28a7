#pragma once

#include "coordinator/job/load.hpp"

namespace baton::coordinator {

/// Each throws job::BadInput for a fault in the input, and another exception if the job fails.
void check(const job::LoadedJob& loaded);
void run(const job::LoadedJob& loaded);
void serve(const job::LoadedJob& loaded);
void plan(const job::LoadedJob& loaded, bool as_json);
void status(const std::filesystem::path& run_dir, bool as_json);
void init(const std::filesystem::path& folder);
void print_schema();

enum class Report : std::uint8_t { page, trace };
/// This process becomes the one that writes it, into the run folder if `output` is empty.
[[noreturn]] void report(Report kind, const std::filesystem::path& run_dir,
                         const std::filesystem::path& output);

/// For job::load_job.
std::optional<job::Allotment> ask_slurm();
/// What `baton run` has Slurm run on each node.
void describe_node();

}  // namespace baton::coordinator
