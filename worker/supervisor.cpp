#include "worker/supervisor.hpp"

#include <fmt/core.h>

#include <csignal>
#include <thread>

namespace baton::worker {

using namespace protocol;

Error start_failure(int worker, std::string_view cause) {
  return {ErrorCode::failed, fmt::format("worker {} could not start: {}", worker, cause)};
}

Supervisor::Supervisor(process::Loop& loop, process::Children& children, Peers& peers, Send send,
                       LifecycleSettings settings, std::unique_ptr<Engine> engine)
    : loop_(loop),
      children_(children),
      peers_(peers),
      send_(std::move(send)),
      settings_(std::move(settings)),
      engine_(std::move(engine)) {}

template <class Continuation>
auto Supervisor::while_running(Continuation continuation) {
  return [run = std::weak_ptr(run_), continuation = std::move(continuation)](auto&& result) {
    if (!run.expired()) {
      continuation(std::forward<decltype(result)>(result));
    }
  };
}

void Supervisor::start(RequestId id, const StartEngine& how, bool asleep) {
  if (run_ || !stops_.empty()) {
    reply(id, Error{ErrorCode::refused, "start_engine needs stop_engine to have ended first"});
    return;
  }
  try {
    std::optional<process::ChildId> process;
    if (const auto command = engine_->launch()) {
      process = children_.spawn(*command, [this](const process::Exit& exit) { on_exit(exit); });
    }
    run_ = std::make_shared<Run>(Run{process, settings_});
  } catch (const std::exception& error) {
    peers_.dismiss(PeerRole::engine);
    reply(id, start_failure(settings_.worker, error.what()));
    return;
  }
  run_->settings.asleep = asleep;
  run_->settings.faults = how.faults;
  const Steps steps = asleep ? Steps{} : wake_steps({.weights = true, .kv_cache = true});
  engine_->start(how.rendezvous,
                 while_running([this, id, steps](const Outcome& outcome) { prepare(id, steps, outcome); }));
}

void Supervisor::prepare(RequestId id, Steps steps, const Outcome& so_far) {
  if (so_far.failure) {
    reply(id, start_failure(settings_.worker, *so_far.failure));
  } else if (steps.empty()) {
    run_->lifecycle.emplace(run_->settings);
    reply(id, Ok{});
  } else {
    const Action action = *steps.front().action;
    steps.pop_front();
    engine_->perform({.action = action}, while_running([this, id, steps](const Outcome& outcome) {
                       prepare(id, steps, outcome);
                     }));
  }
}

void Supervisor::stop(RequestId id) {
  if (!run_ && stops_.empty()) {
    reply(id, Ok{});
    return;
  }
  stops_.push_back(id);
  if (!run_) {
    return;
  }
  if (is_ready()) {
    handle(EngineLost{"was stopped"});
  }
  const std::shared_ptr<Run> run = std::exchange(run_, nullptr);
  for (const RequestId admitted : run->admitted) {
    reply(admitted, Error{ErrorCode::failed, fmt::format("engine {} was stopped", settings_.worker)});
  }
  peers_.dismiss(PeerRole::engine);
  run->process ? children_.dismiss(*run->process, [this] { release(); }) : release();
}

void Supervisor::release() {
  // Where that fails, as on a GPU whose context is broken, only a new worker will do.
  engine_->release([this](const Outcome& outcome) {
    for (const RequestId stop : std::exchange(stops_, {})) {
      reply(stop, outcome.failure ? Message(Error{ErrorCode::failed,
                                                  fmt::format("worker {} cannot free its engine's memory: {}",
                                                              settings_.worker, *outcome.failure)})
                                  : Ok{});
    }
  });
}

void Supervisor::on_exit(const process::Exit& exit) {
  const std::string how = engine_->describe(exit);
  if (is_ready()) {
    handle(EngineLost{how});
  }
  // Its last answer may still be on the way, and must not finish a start.
  peers_.dismiss(PeerRole::engine);
  send_(Envelope::notice(ProcessExited{PeerRole::engine, exit.clean, how, exit.killed}));
}

void Supervisor::handle(Event event) {
  if (const auto* request = std::get_if<Request>(&event);
      request != nullptr && std::holds_alternative<DropShadow>(request->body)) {
    engine_->drop_shadow();
  }
  for (Effect& effect : run_->lifecycle->handle(Clock::now(), std::move(event))) {
    std::visit([this](auto& alternative) { carry_out(alternative); }, effect);
  }
  loop_.set_alarm(run_->lifecycle->next_tick(), [this] { handle(Tick{engine_->awaited()}); });
}

void Supervisor::carry_out(Perform& step) {
  engine_->perform(step, while_running([this, id = step.step](Outcome outcome) {
                     handle(StepEnded{id, std::move(outcome)});
                   }));
}

void Supervisor::carry_out(Abandon& abandon) { engine_->abandon(abandon.reason); }

void Supervisor::carry_out(Admit& admit) {
  run_->admitted.insert(admit.request.id);
  engine_->serve(std::move(admit.request.body), while_running([this, id = admit.request.id](Message answer) {
                   run_->admitted.erase(id);
                   reply(id, std::move(answer));
                 }));
}

void Supervisor::carry_out(Report& report) { send_(report.envelope); }

void Supervisor::carry_out(Crash& /*crash*/) {
  // ZeroMQ sends from its own thread, which needs a moment for the notice that this fault fired.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  std::raise(SIGKILL);
}

void Supervisor::carry_out(StrikeEngine& strike) {
  if (run_->process) {
    children_.signal(*run_->process, signal_for(strike.blow));
  }
}

void Supervisor::reply(RequestId id, Message body) { send_(Envelope::reply(id, std::move(body))); }

}  // namespace baton::worker
