#include "tests/simulation/worker.hpp"

#include "tests/simulation/server.hpp"
#include "tests/simulation/trainer.hpp"

namespace baton::simulation {

using namespace protocol;

namespace {

Arena blank_arena(const Shape& shape) { return {shape.compressed_tensors != 0, shape.fp8 == 0}; }

}  // namespace

Worker::Worker(World& world, int device)
    : Client(world, {PeerRole::worker, device}, kShortWork),
      arenas_{blank_arena(world.shape), blank_arena(world.shape)} {}

void Worker::on_request(RequestId id, Message request) {
  const auto* settings = std::get_if<Start>(&request);
  const auto* restart = std::get_if<StartEngine>(&request);
  if (const auto* update = std::get_if<UpdateWeights>(&request)) {
    learn(*update);
  }
  if (settings != nullptr && !std::exchange(started_, true)) {
    start(id, *settings);
  } else if (restart != nullptr && settings_) {
    start_engine(id, *restart, /*asleep=*/true);
  } else if (std::holds_alternative<StopEngine>(request)) {
    stop_engine(id);
  } else if (is_ready()) {
    handle(worker::Request{id, std::move(request)});
  } else if (std::holds_alternative<Status>(request)) {
    reply(id, WorkerStatus{});
  } else {
    reply(id, Error{ErrorCode::refused, "the worker has no engine that is ready"});
  }
}

void Worker::on_notice(const Message& notice) {
  const auto& [role, blow] = std::get<Strike>(notice);
  if (role == PeerRole::trainer && trainer_ != nullptr) {
    trainer_->strike(blow);
  } else if (role == PeerRole::engine && run_) {
    run_->engine->strike(blow);
  }
}

void Worker::on_alarm() {
  if (is_ready()) {
    handle(worker::Tick{});
  }
}

void Worker::start(RequestId id, const Start& start) {
  if (start.trainer) {
    trainer_ = &world_.spawn<Trainer>(
        *this, [this](const Exit& exit) { report_exit(PeerRole::trainer, exit); }, *start.trainer);
  }
  if (!start.engine) {
    return reply(id, Ok{});
  }
  server_ = start.server;
  settings_ = {.worker = peer().index,
               .rules = {weights::parse_quantization_config(start.quantization_config.text), start.digest,
                         start.probe.has_value(), start.shadow},
               .timeout = from_seconds(start.timeout_s)};
  start_engine(
      id, {start.engine_rank ? std::optional(start.engine_rank->rendezvous) : std::nullopt, start.faults},
      start.asleep);
}

void Worker::start_engine(RequestId id, const StartEngine& how, bool asleep) {
  if (run_ || !stops_.empty()) {
    return reply(id, Error{ErrorCode::refused, "start_engine needs stop_engine to have ended first"});
  }
  const auto on_exit = [this](const Exit& exit) { on_engine_exit(exit); };
  Engine& engine = server_ ? world_.spawn<ServerEngine>(*this, on_exit, *this, arenas_, server_->sleeps)
                           : world_.spawn<Engine>(*this, on_exit, *this, arenas_);
  run_ = Run{&engine, *settings_, GateWatch(peer().index, settings_->rules, server_.has_value())};
  run_->settings.asleep = asleep;
  run_->settings.faults = how.faults;
  // A server comes up awake, and the built-in engine asleep.
  const worker::Steps steps =
      server_ ? worker::sleep_steps({.weights = asleep, .kv_cache = asleep}, /*keep_weights=*/false)
              : worker::wake_steps({.weights = !asleep, .kv_cache = !asleep});
  engine.load(how.rendezvous, while_running([this, id, steps](const worker::Outcome& outcome) {
                prepare(id, steps, outcome);
              }));
}

void Worker::prepare(RequestId id, worker::Steps steps, const worker::Outcome& so_far) {
  if (so_far.failure) {
    reply(id,
          Error{ErrorCode::failed, fmt::format("{} could not start: {}", name_of(peer()), *so_far.failure)});
  } else if (steps.empty()) {
    run_->lifecycle.emplace(run_->settings);
    reply(id, Ok{});
  } else {
    const worker::Action action = *steps.front().action;
    steps.pop_front();
    perform({.action = action}, while_running([this, id, steps](const worker::Outcome& outcome) {
              prepare(id, steps, outcome);
            }));
  }
}

void Worker::stop_engine(RequestId id) {
  if (!run_ && stops_.empty()) {
    return reply(id, Ok{});
  }
  stops_.push_back(id);
  if (!run_) {
    return;
  }
  if (is_ready()) {
    handle(worker::EngineLost{"was stopped"});
  }
  const Run run = *std::exchange(run_, std::nullopt);
  ++lives_;
  for (const RequestId admitted : run.admitted) {
    reply(admitted, Error{ErrorCode::failed, "the engine was stopped"});
  }
  run.engine->dismiss([this] {
    perform({.action = worker::Action::discard_weights}, [this](const worker::Outcome& outcome) {
      for (const RequestId stop : std::exchange(stops_, {})) {
        reply(stop, outcome.failure ? Message(Error{ErrorCode::failed, *outcome.failure}) : Ok{});
      }
    });
  });
}

void Worker::on_engine_exit(const Exit& exit) {
  if (is_ready()) {
    handle(worker::EngineLost{exit.how});
  }
  ++lives_;
  report_exit(PeerRole::engine, exit);
}

void Worker::report_exit(PeerRole role, const Exit& exit) {
  send(Envelope::notice(ProcessExited{role, exit.clean, exit.how, exit.killed}));
}

void Worker::handle(worker::Event event) {
  const Instant now = world_.timeline.now();
  run_->watch.see(event);
  worker::Effects effects = run_->lifecycle->handle(now, std::move(event));
  run_->watch.see(effects, *run_->lifecycle, now);
  for (worker::Effect& effect : effects) {
    if (is_alive()) {
      std::visit([this](auto& alternative) { carry_out(alternative); }, effect);
    }
  }
  set_alarm(run_->lifecycle->next_tick());
}

void Worker::carry_out(const worker::Perform& step) {
  perform(step, while_running([this, id = step.step](worker::Outcome outcome) {
            handle(worker::StepEnded{id, std::move(outcome)});
          }));
}

void Worker::carry_out(const worker::Abandon& /*abandon*/) {
  ++copies_;
  run_->engine->abandon_calls();
}

void Worker::carry_out(worker::Admit& admit) {
  run_->admitted.insert(admit.request.id);
  run_->engine->generate(std::get<Generate>(std::move(admit.request.body)),
                         while_running([this, id = admit.request.id](Message answer) {
                           run_->admitted.erase(id);
                           reply(id, std::move(answer));
                         }));
}

void Worker::carry_out(worker::Report& report) {
  if (const auto* ended = std::get_if<PhaseEnded>(&report.envelope.body)) {
    world_.judge.phase_ended(peer().index, *ended);
  } else if (const auto* fired = std::get_if<FaultFired>(&report.envelope.body)) {
    world_.judge.worker_fired(fired->fault);
    world_.troubles.faults.push_back(fired->fault.action);
  }
  send(std::move(report.envelope));
}

void Worker::carry_out(const worker::Crash& /*crash*/) { strike(Blow::kill); }

void Worker::carry_out(const worker::StrikeEngine& strike) { run_->engine->strike(strike.blow); }

}  // namespace baton::simulation
