#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/core/model.hpp"
#include "weights/parallel.hpp"

namespace baton::core {

/// The trainer keeps, and publishes, FP32 weights. For a user's trainer that is a guess.
inline constexpr std::uint64_t kMasterBytes = 4;

struct RankPlan {
  std::uint64_t bytes;
  std::vector<std::uint64_t> experts;
  /// In each update.
  std::uint64_t bytes_from_trainer;
  std::uint64_t bytes_from_siblings;
};

/// What each engine looks like.
struct EnginePlan {
  weights::Parallel parallel;
  kernels::Layout moe_layout;
  std::vector<RankPlan> ranks;
  /// The modules that each size cuts.
  std::map<weights::Group, std::vector<std::string>> cuts;
  /// The most that any rank needs: of its arena with finalize's scratch, and of its workbench.
  std::uint64_t weights_bytes;
  std::uint64_t workbench_bytes;
  /// What a server loads from. The first of its devices always holds it.
  std::uint64_t window_bytes;
};

/// Cuts the model for every rank. Throws job::BadInput if it cannot be cut or laid out as the job asks.
EnginePlan plan_engine(const job::LoadedJob& loaded, const Model& model, std::uint64_t bucket_bytes);

}  // namespace baton::core
