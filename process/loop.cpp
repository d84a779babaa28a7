#include "process/loop.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <csignal>

namespace baton::process {

namespace asio = boost::asio;

struct Loop::State {
  void await_signal() {
    signals.async_wait([this](auto error, int signal) {
      if (!error) {
        await_signal();
        on_signal(signal);
      }
    });
  }

  asio::io_context io{1};
  asio::steady_timer alarm{io};
  std::uint64_t alarms_set = 0;
  asio::signal_set signals{io, SIGINT, SIGTERM, SIGHUP};
  std::function<void(int)> on_signal = [](int) {};
  asio::thread_pool background{1};
};

Loop::Loop() : state_(std::make_unique<State>()) { state_->await_signal(); }

Loop::~Loop() = default;

asio::io_context& Loop::io() { return state_->io; }

void Loop::run_until(const std::function<bool()>& done) {
  while (!done()) {
    state_->io.run_one();
  }
}

void Loop::set_alarm(std::optional<std::chrono::steady_clock::time_point> when, std::function<void()> ring) {
  // Cancelling does not stop a handler that is already queued, so each checks that it is still the latest.
  const std::uint64_t serial = ++state_->alarms_set;
  state_->alarm.cancel();
  if (when) {
    state_->alarm.expires_at(*when);
    state_->alarm.async_wait([this, serial, ring = std::move(ring)](auto error) {
      if (!error && serial == state_->alarms_set) {
        ring();
      }
    });
  }
}

void Loop::on_stop_signal(std::function<void(int)> handler) { state_->on_signal = std::move(handler); }

void Loop::in_background(std::function<void()> work, std::function<void()> then) {
  asio::post(state_->background,
             [&io = state_->io, work = std::move(work), then = std::move(then)]() mutable {
               work();
               asio::post(io, std::move(then));
             });
}

}  // namespace baton::process
