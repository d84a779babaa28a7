#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "protocol/messages.hpp"

// The file of the groups that a checkpoint keeps for later steps. Each group is one message of the wire, so
// log-probabilities keep every bit, and no header grows with the number of groups.
namespace baton::coordinator {

/// What the journal knows the file by.
struct Seal {
  std::uint64_t bytes;
  std::uint32_t crc32;
  /// The job has been resumed with other settings than its tokens were sampled with.
  bool is_outdated = false;
};

/// Returns once the content is on the disk.
Seal write_carried(const std::filesystem::path& file, std::span<const protocol::CarriedGroup> groups);

/// Throws BadFolder unless the file is the one that was sealed.
std::vector<protocol::CarriedGroup> read_carried(const std::filesystem::path& file, const Seal& seal);

/// Leaves the group as if no engine had had it.
void drop_tokens(protocol::CarriedGroup& group);

}  // namespace baton::coordinator
