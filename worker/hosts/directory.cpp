#include "worker/hosts/directory.hpp"

#include <fmt/core.h>

#include "protocol/network.hpp"

namespace baton::worker {

using namespace protocol;

std::string memory_socket(const std::filesystem::path& folder, int worker) {
  return folder / fmt::format("memory-{}", worker);
}

const Address& Directory::address_of(int worker) const {
  const auto found = addresses_.find(worker);
  if (found == addresses_.end()) {
    throw std::runtime_error(fmt::format("the coordinator has not said where worker {} is", worker));
  }
  return found->second;
}

Endpoint Directory::endpoint_of(int worker) const {
  return presence_ ? endpoint_of(address_of(worker)) : Endpoint{local_endpoint(folder_, worker)};
}

Endpoint Directory::endpoint_of(const Address& address) const {
  const Presence& own = presence_.value();
  return address.host == own.host ? Endpoint{local_endpoint(address.folder, address.worker)}
                                  : Endpoint{address.endpoint, own.keys};
}

}  // namespace baton::worker
