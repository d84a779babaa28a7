#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "coordinator/core/plan.hpp"
#include "protocol/messages.hpp"

namespace baton::core {

/// A job with every "auto" decided, now that its model and its machine are known.
struct Setup {
  job::Job job;
  Placement placement;
  Hardware hardware;
  MemoryPlan memory;
  /// What all trainers are told, and all workers, less what differs by device.
  protocol::Welcome welcome;
  protocol::Start start;
  protocol::Sampling sampling;
  /// What the task process was asked, and the digests of what it read. A replacement must read the same.
  protocol::Prepare prepare;
  std::vector<protocol::Input> inputs;
  /// Also for file stores. A job across hosts keeps only those here, in the run folder.
  std::filesystem::path sockets;
  bool quantizes;
  /// What was decided, in lines for people.
  std::vector<std::string> summary;
  std::int32_t vocabulary;
  /// Of each set in eval.sets.
  std::vector<std::uint64_t> eval_rows;
};

/// Throws job::BadInput for a job that cannot run on this model or machine.
Setup make_setup(const job::LoadedJob& loaded, const protocol::Prepared& prepared, const Machine& machine);

/// A file store serves one meeting, so each `life` of an engine or of the trainer has its own.
protocol::Start start_for(const Setup& setup, int device, int life = 0);
protocol::Welcome welcome_for(const Setup& setup, int device, protocol::Version version, int life);
/// Nothing for an engine of one rank.
std::optional<std::string> engine_rendezvous(const Setup& setup, int engine, int life);

std::filesystem::path checkpoint_folder(const job::Job& job, protocol::Version version);
std::filesystem::path final_model_folder(const job::Job& job);
std::filesystem::path quantized_model_folder(const job::Job& job);

}  // namespace baton::core
