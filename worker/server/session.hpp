#pragma once

#include "worker/server/backlog.hpp"
#include "worker/server/caller.hpp"

namespace baton::worker::server {

/// The conversation with one server, from its start to its stop.
class Session {
 public:
  using Failure = std::optional<std::string>;
  using OnDone = std::function<void(Failure)>;

  Session(process::Loop& loop, const protocol::ServerAddress& address, std::unique_ptr<Dialect> dialect,
          int max_batch);

  Dialect& dialect() { return *dialect_; }
  void control(std::function<Calls()> make_calls, OnDone done);

  /// Without `patient`, a server that does not listen is a failure.
  void await_readiness(bool patient, const OnDone& done);
  /// Takes back all requests, and pauses the server. With `abort` they are answered, and otherwise they wait.
  void pause(bool abort, OnDone done);
  /// Sets the server running, and sends it nothing yet.
  void run(OnDone done);
  void open(protocol::Version version);
  /// Drops the step in progress, and pauses the server if it runs.
  void abandon();
  std::optional<std::string> awaited() const;

  void generate(protocol::Generate request, Backlog::Answer answer);
  void logprobs(const protocol::Logprobs& request, Backlog::Answer answer);

 private:
  void drain();
  void on_return();
  void send_more();
  bool is_idle() const { return backlog_.is_idle() && scoring_ == 0; }

  std::unique_ptr<Dialect> dialect_;
  Backlog backlog_;
  int scoring_ = 0;
  bool running_ = false;
  /// What is served, while samples are sent, and until those that were sent are back.
  protocol::Version version_{};
  bool open_ = false;
  /// What follows once all requests are back.
  std::function<void(Failure)> on_drained_;
  Caller caller_;
};

}  // namespace baton::worker::server
