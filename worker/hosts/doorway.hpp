#pragma once

#include <string>

#include "process/loop.hpp"
#include "protocol/socket.hpp"

namespace baton::worker {

/// A Unix socket that passes a trainer rank's messages, unread, to a coordinator on another host and back.
/// So a trainer is the same program on one machine and on many, and never holds the job's keys.
class Doorway {
 public:
  Doorway(process::Loop& loop, std::string endpoint, const protocol::Endpoint& coordinator)
      : endpoint_(std::move(endpoint)),
        inside_(loop.io(), protocol::Socket::Kind::listening_router, {endpoint_},
                [this](const std::string& route, protocol::Frames frames) {
                  route_ = route_.empty() ? route : route_;
                  if (route == route_) {
                    outside_.send({}, std::move(frames));
                  }
                }),
        outside_(loop.io(), protocol::Socket::Kind::connecting_dealer, coordinator,
                 [this](const std::string& /*route*/, protocol::Frames frames) {
                   inside_.send(route_, std::move(frames));
                 }) {}

  const std::string& endpoint() const { return endpoint_; }

 private:
  std::string endpoint_;
  /// The first to speak. The coordinator would not hear a second incarnation either.
  std::string route_;
  protocol::Socket inside_;
  protocol::Socket outside_;
};

}  // namespace baton::worker
