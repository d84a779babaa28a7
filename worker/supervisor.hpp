#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "process/children.hpp"
#include "protocol/blow.hpp"
#include "worker/engine.hpp"
#include "worker/peers.hpp"

namespace baton::worker {

/// Starts and stops the process of a device's engine rank. Each such process gets a lifecycle of its own,
/// whose effects this carries out.
class Supervisor {
 public:
  using Send = std::function<void(const protocol::Envelope&)>;

  Supervisor(process::Loop& loop, process::Children& children, Peers& peers, Send send,
             LifecycleSettings settings, std::unique_ptr<Engine> engine);

  /// Each of these two answers the request when it is done.
  void start(protocol::RequestId id, const protocol::StartEngine& how, bool asleep);
  void stop(protocol::RequestId id);

  /// Whether there is a lifecycle to take requests.
  bool is_ready() const { return run_ && run_->lifecycle; }
  void serve(Request request) { handle(std::move(request)); }
  std::optional<process::ChildId> process() const { return run_ ? run_->process : std::nullopt; }

 private:
  /// From a start to the next stop.
  struct Run {
    std::optional<process::ChildId> process;
    LifecycleSettings settings;
    std::optional<Lifecycle> lifecycle;
    /// The requests that passed the gate, and that the engine has yet to answer.
    std::set<protocol::RequestId> admitted;
  };

  /// Wraps a continuation so that it is dropped if the engine has been stopped by then.
  template <class Continuation>
  auto while_running(Continuation continuation);

  void prepare(protocol::RequestId id, Steps steps, const Outcome& so_far);
  void release();
  void on_exit(const process::Exit& exit);
  void handle(Event event);
  void carry_out(Perform& step);
  void carry_out(Abandon& abandon);
  void carry_out(Admit& admit);
  void carry_out(Report& report);
  void carry_out(Crash& crash);
  void carry_out(StrikeEngine& strike);
  void reply(protocol::RequestId id, protocol::Message body);

  process::Loop& loop_;
  process::Children& children_;
  Peers& peers_;
  Send send_;
  LifecycleSettings settings_;
  std::unique_ptr<Engine> engine_;
  std::shared_ptr<Run> run_;
  /// The requests that await the stop in progress.
  std::vector<protocol::RequestId> stops_;
};

/// The answer to a start that failed.
protocol::Error start_failure(int worker, std::string_view cause);

}  // namespace baton::worker
