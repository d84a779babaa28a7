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
  std::optional<Alarm> alarm;
  asio::signal_set signals{io, SIGINT, SIGTERM};
  std::function<void(int)> on_signal = [](int) {};
};

Loop::Loop() : state_(std::make_unique<State>()) {
  // Under nohup, a hangup must stay ignored.
  if (struct sigaction hangup{}; ::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
    state_->signals.add(SIGHUP);
  }
  state_->await_signal();
  state_->alarm.emplace(*this);
}

Loop::~Loop() = default;

asio::io_context& Loop::io() { return state_->io; }

void Loop::run_until(const std::function<bool()>& done) {
  while (!done()) {
    state_->io.run_one();
  }
}

void Loop::set_alarm(std::optional<std::chrono::steady_clock::time_point> when, std::function<void()> ring) {
  state_->alarm->set(when, std::move(ring));
}

void Loop::on_stop_signal(std::function<void(int)> handler) { state_->on_signal = std::move(handler); }

struct Alarm::State {
  asio::steady_timer timer;
  std::uint64_t times_set = 0;
};

Alarm::Alarm(Loop& loop) : state_(std::make_shared<State>(State{asio::steady_timer(loop.io())})) {}

Alarm::~Alarm() = default;

void Alarm::set(std::optional<std::chrono::steady_clock::time_point> when, std::function<void()> ring) {
  // Cancelling does not stop a handler that is already queued, so each checks that it is still the latest.
  const std::uint64_t serial = ++state_->times_set;
  state_->timer.cancel();
  if (when) {
    state_->timer.expires_at(*when);
    state_->timer.async_wait([weak = std::weak_ptr(state_), serial, ring = std::move(ring)](auto error) {
      if (const auto state = weak.lock(); !error && state && serial == state->times_set) {
        ring();
      }
    });
  }
}

}  // namespace baton::process
