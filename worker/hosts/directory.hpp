#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "protocol/keys.hpp"
#include "protocol/messages.hpp"

namespace baton::worker {

/// How a worker of a job across hosts is reached.
struct Presence {
  std::string host;
  /// Its IPv4 address on the way to the coordinator.
  std::string ip;
  protocol::Keys keys;
};

std::string memory_socket(const std::filesystem::path& folder, int worker);

/// Where the job's workers are. On one machine, all have their sockets in one folder.
class Directory {
 public:
  Directory(std::filesystem::path folder, std::optional<Presence> presence)
      : folder_(std::move(folder)), presence_(std::move(presence)) {}

  void learn(const protocol::Address& address) { addresses_.insert_or_assign(address.worker, address); }

  std::string own_ip() const { return presence_ ? presence_->ip : "127.0.0.1"; }

  /// In a job across hosts, these throw std::runtime_error for a worker whose address has not come.
  const protocol::Address& address_of(int worker) const;
  /// A Unix socket for a worker on this host.
  protocol::Endpoint endpoint_of(int worker) const;
  protocol::Endpoint endpoint_of(const protocol::Address& address) const;

 private:
  std::filesystem::path folder_;
  std::optional<Presence> presence_;
  std::map<int, protocol::Address> addresses_;
};

}  // namespace baton::worker
