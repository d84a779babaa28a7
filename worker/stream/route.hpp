#pragma once

#include <stdexcept>
#include <vector>

#include "worker/hosts/directory.hpp"

namespace baton::worker::stream {

/// The worker on `own`'s host whose mirror of the source is read, then the one that feeds it, and so on to
/// the source. Throws std::runtime_error if the itinerary does not lead there.
inline std::vector<protocol::Address> route_to(int source, int own, const protocol::Itinerary& itinerary,
                                               const Directory& directory) {
  const protocol::Address& end = directory.address_of(source);
  const std::string& host = directory.address_of(own).host;
  std::vector<protocol::Address> route;
  for (const int relay : itinerary.relays) {
    if (host == end.host || directory.address_of(relay).host == end.host) {
      break;
    }
    route.push_back(directory.address_of(relay));
  }
  route.push_back(end);
  if (route.front().host != host) {
    throw std::runtime_error("the coordinator has named no worker that keeps the mirrors on " + host);
  }
  return route;
}

}  // namespace baton::worker::stream
