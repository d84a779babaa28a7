#pragma once

#include <deque>
#include <optional>
#include <string>

#include "worker/server/dialect.hpp"
#include "worker/server/http.hpp"

namespace baton::worker::server {

struct CallFailure {
  /// It names the server and the call.
  std::string text;
  /// Nothing if no whole reply came.
  std::optional<unsigned> status;
};

using OnCalled = std::function<void(std::optional<CallFailure>)>;

/// Makes calls, and reads their replies.
class Caller {
 public:
  Caller(process::Loop& loop, const protocol::ServerAddress& address, const Dialect& dialect);

  /// One after another, up to the first that fails. `done` never runs at once.
  void run(Calls calls, OnCalled done);

  /// As `run`, for calls that change the server. They wait for those that were given before. Once one has
  /// gone unanswered it may still take effect at any time, so all later ones fail.
  void control(std::function<Calls()> make_calls, OnCalled done);
  /// Drops what `control` was given, with its callbacks.
  void abandon();
  /// Such as "vLLM to answer POST /pause", for a call of `control`.
  std::optional<std::string> awaited() const;

  Http& http() { return http_; }

 private:
  struct Sequence {
    std::deque<Call> calls;
    OnCalled done;
    bool controls = false;
  };
  struct Order {
    std::function<Calls()> make_calls;
    OnCalled done;
  };

  void begin_next_order();
  void advance(const std::shared_ptr<Sequence>& sequence);
  void on_reply(const std::shared_ptr<Sequence>& sequence, const Call& call, const Reply& reply);
  void end(Sequence& sequence, std::optional<CallFailure> failure);

  std::string server_;
  bool outlives_its_errors_;
  std::deque<Order> orders_;
  std::shared_ptr<Sequence> controlling_;
  std::optional<std::string> route_in_flight_;
  /// Why it needs a restart.
  std::optional<std::string> doubt_;
  Http http_;
};

}  // namespace baton::worker::server
