#include "worker/server/session.hpp"

#include <fmt/core.h>

namespace baton::worker::server {
namespace {

using namespace protocol;
using namespace std::chrono_literals;

constexpr auto kReadinessInterval = 100ms;
constexpr auto kAbortInterval = 50ms;
constexpr unsigned kBadRequest = 400;

Error error_for(const CallFailure& failure) {
  return {failure.status == kBadRequest ? ErrorCode::bad_input : ErrorCode::failed, failure.text};
}

}  // namespace

Session::Session(process::Loop& loop, const ServerAddress& address, std::unique_ptr<Dialect> dialect,
                 int max_batch)
    : dialect_(std::move(dialect)), backlog_(max_batch), caller_(loop, address, *dialect_) {}

void Session::control(std::function<Calls()> make_calls, OnDone done) {
  caller_.control(std::move(make_calls), [done = std::move(done)](const std::optional<CallFailure>& failure) {
    done(failure ? Failure(failure->text) : std::nullopt);
  });
}

void Session::await_readiness(bool patient, const OnDone& done) {
  caller_.run({{dialect_->readiness_route()}}, [=, this](const std::optional<CallFailure>& failure) {
    if (!failure) {
      done(std::nullopt);
    } else if (!patient || failure->status == kOk || failure->status == kNotFound) {
      done(failure->text);
    } else {
      caller_.http().after(kReadinessInterval, [=, this] { await_readiness(patient, done); });
    }
  });
}

void Session::pause(bool abort, OnDone done) {
  open_ = false;
  on_drained_ = [this, abort, done = std::move(done)](const Failure& failure) {
    if (failure) {
      done(failure);
      return;
    }
    if (abort) {
      backlog_.abort();
    }
    control([this] { return running_ ? dialect_->pause() : Calls{}; },
            [this, done](Failure refusal) {
              running_ = running_ && refusal;
              done(std::move(refusal));
            });
  };
  drain();
}

// An abort misses a request that is still on its way, which the pause would then freeze in the server.
void Session::drain() {
  if (!on_drained_) {
    return;
  }
  if (is_idle()) {
    std::exchange(on_drained_, nullptr)(std::nullopt);
    return;
  }
  control([this] { return is_idle() ? Calls{} : dialect_->abort_all(); },
          [this](const Failure& failure) {
            if (failure && on_drained_) {
              std::exchange(on_drained_, nullptr)(failure);
            } else {
              caller_.http().after(kAbortInterval, [this] { drain(); });
            }
          });
}

void Session::run(OnDone done) {
  control(
      [this] {
        // A call that fails may have had its effect.
        return std::exchange(running_, true) ? Calls{} : dialect_->wake_kv_cache() + dialect_->resume();
      },
      std::move(done));
}

void Session::open(Version version) {
  version_ = version;
  open_ = true;
  send_more();
}

void Session::abandon() {
  caller_.abandon();
  pause(/*abort=*/false, [](const Failure&) {});
}

std::optional<std::string> Session::awaited() const {
  if (const auto call = caller_.awaited(); call || is_idle()) {
    return call;
  }
  return fmt::format("{} to answer {}", dialect_->name(),
                     on_drained_ ? "the requests that were aborted" : "for the probe's log-probabilities");
}

void Session::generate(Generate request, Backlog::Answer answer) {
  backlog_.add(std::move(request), std::move(answer));
  send_more();
}

void Session::send_more() {
  while (const auto next = open_ ? backlog_.take() : std::nullopt) {
    const Backlog::Ticket ticket = next->first;
    const auto on_completion = [this, ticket, version = version_](const Completion& completion) {
      backlog_.accept(ticket, completion, version, /*may_be_aborted=*/!open_);
    };
    try {
      caller_.run({dialect_->generate(next->second, on_completion)},
                  [this, ticket](const std::optional<CallFailure>& failure) {
                    if (failure) {
                      backlog_.fail(ticket, error_for(*failure));
                    }
                    on_return();
                  });
    } catch (const std::exception& error) {
      backlog_.fail(ticket, {ErrorCode::bad_input, error.what()});
    }
  }
}

void Session::logprobs(const Logprobs& request, Backlog::Answer answer) {
  const auto values = std::make_shared<LogprobValues>();
  Calls calls;
  try {
    calls = dialect_->logprobs(request, [values](const std::vector<float>& read) {
      values->values.assign(read.begin(), read.end());
    });
  } catch (const std::exception& error) {
    answer(Error{ErrorCode::bad_input, error.what()});
    return;
  }
  ++scoring_;
  caller_.run(std::move(calls),
              [this, values, answer = std::move(answer)](const std::optional<CallFailure>& failure) {
                --scoring_;
                answer(failure ? Message(error_for(*failure)) : std::move(*values));
                on_return();
              });
}

void Session::on_return() {
  if (is_idle()) {
    drain();
  }
  send_more();
}

}  // namespace baton::worker::server
