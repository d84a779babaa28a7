#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/core/records.hpp"

namespace baton::simulation {

/// A model, as a hash chain of the batches that it was trained on.
using Weights = std::uint64_t;

/// What outlasts a run: the journal, the checkpoints' folders and the final model.
struct Disk {
  /// By name. A file that is torn has no weights.
  using Folder = std::map<std::string, std::optional<Weights>>;

  core::History journal;
  /// By path.
  std::map<std::string, Folder> folders;
  std::optional<Weights> model;
};

}  // namespace baton::simulation
