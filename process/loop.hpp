#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

namespace boost::asio {
class io_context;
}

namespace baton::process {

/// A program's event loop. It keeps Asio's headers, which are slow to compile, out of its users.
class Loop {
 public:
  Loop();
  ~Loop();

  boost::asio::io_context& io();

  /// Handles events until `done` holds.
  void run_until(const std::function<bool()>& done);

  /// Replaces the one alarm, or with no time cancels it.
  void set_alarm(std::optional<std::chrono::steady_clock::time_point> when, std::function<void()> ring);

  /// Called for each SIGINT, SIGTERM and SIGHUP.
  void on_stop_signal(std::function<void(int)> handler);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A timer beside the loop's own. It does not ring once it is gone.
class Alarm {
 public:
  explicit Alarm(Loop& loop);
  ~Alarm();

  /// Replaces the time that was set, or with no time cancels it.
  void set(std::optional<std::chrono::steady_clock::time_point> when, std::function<void()> ring);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace baton::process
