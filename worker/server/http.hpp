#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "process/loop.hpp"
#include "protocol/servers.hpp"
#include "worker/server/call.hpp"

namespace baton::worker::server {

struct Unanswered {
  std::string reason;
  /// Whether the server may have had the request.
  bool connected;
};

/// Requests to one server, each on a connection of its own, so that none is lost with an idle connection
/// that the server was closing. It has no deadlines. When it goes, so do its connections and callbacks.
class Http {
 public:
  using OnReply = std::function<void(Reply)>;
  using OnSilence = std::function<void(Unanswered)>;

  /// `key` is sent as a bearer token, unless it is empty.
  Http(process::Loop& loop, const protocol::ServerAddress& address, std::string key);
  ~Http();

  void send(const std::string& route, std::string body, OnReply on_reply, OnSilence on_silence);
  void after(std::chrono::milliseconds pause, std::function<void()> then);

 private:
  struct State;
  struct Exchange;
  std::shared_ptr<State> state_;
  std::string key_;
};

/// A free port on loopback. While this lasts, the system gives it only to a server that asks for it by
/// number.
class ReservedPort {
 public:
  explicit ReservedPort(process::Loop& loop);
  ~ReservedPort();

  protocol::ServerAddress address() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace baton::worker::server
