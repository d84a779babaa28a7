#include "worker/server/caller.hpp"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

namespace baton::worker::server {
namespace {

constexpr unsigned kServerError = 500;
/// A dying server drops its connections first, and its exit names the cause better than they do.
constexpr auto kWaitForExit = std::chrono::seconds(1);

}  // namespace

Caller::Caller(process::Loop& loop, const protocol::ServerAddress& address, const Dialect& dialect)
    : server_(dialect.name()),
      outlives_its_errors_(dialect.outlives_its_errors()),
      http_(loop, address, dialect.key()) {}

void Caller::run(Calls calls, OnCalled done) {
  const auto sequence = std::make_shared<Sequence>(
      Sequence{{std::move_iterator(calls.begin()), std::move_iterator(calls.end())}, std::move(done)});
  http_.after({}, [this, sequence] { advance(sequence); });
}

void Caller::control(std::function<Calls()> make_calls, OnCalled done) {
  orders_.push_back({std::move(make_calls), std::move(done)});
  http_.after({}, [this] { begin_next_order(); });
}

void Caller::begin_next_order() {
  if (controlling_ || orders_.empty()) {
    return;
  }
  Order order = std::move(orders_.front());
  orders_.pop_front();
  const auto sequence = std::make_shared<Sequence>(Sequence{.done = std::move(order.done), .controls = true});
  controlling_ = sequence;
  try {
    if (doubt_) {
      throw std::runtime_error(*doubt_ + ", so it needs a restart");
    }
    std::ranges::move(order.make_calls(), std::back_inserter(sequence->calls));
  } catch (const std::exception& error) {
    end(*sequence, CallFailure{fmt::format("{}: {}", server_, error.what())});
    return;
  }
  advance(sequence);
}

void Caller::abandon() {
  if (route_in_flight_) {
    doubt_ = "it never answered " + *std::exchange(route_in_flight_, std::nullopt);
  }
  orders_.clear();
  controlling_.reset();
}

std::optional<std::string> Caller::awaited() const {
  return route_in_flight_ ? std::optional(fmt::format("{} to answer {}", server_, *route_in_flight_))
                          : std::nullopt;
}

void Caller::advance(const std::shared_ptr<Sequence>& sequence) {
  if (sequence->calls.empty()) {
    end(*sequence, std::nullopt);
    return;
  }
  Call call = std::move(sequence->calls.front());
  sequence->calls.pop_front();
  const std::string route = call.route;
  std::string body = call.body.is_null() ? "" : boost::json::serialize(std::exchange(call.body, nullptr));
  if (sequence->controls) {
    route_in_flight_ = route;
  }
  const auto is_wanted = [this, sequence] { return !sequence->controls || sequence == controlling_; };
  http_.send(
      route, std::move(body),
      [this, sequence, is_wanted, call = std::move(call)](const Reply& reply) {
        if (is_wanted()) {
          on_reply(sequence, call, reply);
        }
      },
      [this, sequence, is_wanted, route](const Unanswered& silence) {
        if (!is_wanted()) {
          return;
        }
        const CallFailure failure{fmt::format("{} did not answer {}: {}", server_, route, silence.reason)};
        if (!sequence->controls || !silence.connected) {
          end(*sequence, failure);
          return;
        }
        doubt_ = "it never answered " + route;
        http_.after(kWaitForExit, [this, sequence, is_wanted, failure] {
          if (is_wanted()) {
            end(*sequence, failure);
          }
        });
      });
}

void Caller::on_reply(const std::shared_ptr<Sequence>& sequence, const Call& call, const Reply& reply) {
  std::optional<std::string> failure = call.sees_failures ? std::nullopt : failure_in(reply);
  try {
    if (!failure && call.then) {
      const Calls next = call.then(reply);
      sequence->calls.insert(sequence->calls.begin(), next.begin(), next.end());
    }
  } catch (const std::invalid_argument&) {
    // Boost.JSON's own text names only a line of its source.
    failure = "a value in its reply has the wrong type";
  } catch (const std::exception& error) {
    failure = error.what();
  }
  if (sequence->controls && reply.status >= kServerError && !outlives_its_errors_) {
    doubt_ = "it failed " + call.route;
  }
  if (failure) {
    end(*sequence, CallFailure{fmt::format("{} failed {}: {}", server_, call.route, *failure), reply.status});
  } else {
    advance(sequence);
  }
}

void Caller::end(Sequence& sequence, std::optional<CallFailure> failure) {
  const OnCalled done = std::move(sequence.done);
  if (sequence.controls) {
    route_in_flight_.reset();
    controlling_.reset();
    http_.after({}, [this] { begin_next_order(); });
  }
  done(std::move(failure));
}

}  // namespace baton::worker::server
