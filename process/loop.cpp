#include "process/loop.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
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
  asio::signal_set signals{io, SIGINT, SIGTERM};
  std::function<void(int)> on_signal = [](int) {};
};

Loop::Loop() : state_(std::make_unique<State>()) {
  // Under nohup, a hangup must stay ignored.
  if (struct sigaction hangup{}; ::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
    state_->signals.add(SIGHUP);
  }
  state_->await_signal();
}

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

}  // namespace baton::process
