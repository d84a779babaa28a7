#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "protocol/keys.hpp"

namespace baton::protocol {

/// All that a host needs to join a running job. The keys travel in this file and nowhere else.
struct Invitation {
  int protocol;
  /// The coordinator's.
  std::string address;
  int port;
  Keys keys;
  double lease_s;
  double startup_timeout_s;
  /// The devices that the job's launcher starts, in the order of its tasks.
  std::vector<int> launched;
  /// The other devices, in the order in which they are taken.
  std::vector<int> open;

  Endpoint endpoint() const;
};

/// It exists while the job runs, and only its owner can enter it.
inline std::filesystem::path cluster_folder(const std::filesystem::path& run_dir) {
  return run_dir / "baton-cluster";
}

inline std::filesystem::path invitation_file(const std::filesystem::path& run_dir) {
  return cluster_folder(run_dir) / "invitation.json";
}

/// Only its owner can read the file, which appears whole. Its folder must be private already.
void write_invitation(const std::filesystem::path& file, const Invitation& invitation);

/// Throws std::invalid_argument for a file that is missing or damaged, of another protocol, or open to
/// others.
Invitation read_invitation(const std::filesystem::path& file);

}  // namespace baton::protocol
