#include "worker/agent.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <thread>

#include "process/python.hpp"
#include "worker/remote_source.hpp"
#include "worker/torch_engine.hpp"

namespace baton::worker {

using namespace protocol;

Agent::Agent(process::Loop& loop, process::Children& children, int index, const std::string& coordinator,
             const std::filesystem::path& folder)
    : loop_(loop),
      children_(children),
      index_(index),
      coordinator_(coordinator),
      folder_(folder),
      peers_(loop, endpoint_of(index)),
      memory_(loop, folder / fmt::format("memory-{}", index)),
      uplink_(loop.io(), coordinator, [this](Envelope envelope) { receive(std::move(envelope)); }) {
  uplink_.send(Envelope::request(RequestId{1}, Hello{PeerRole::worker, index}));
}

void Agent::receive(Envelope envelope) {
  if (!envelope.id) {
    if (const auto* error = std::get_if<Error>(&envelope.body)) {
      spdlog::error("the coordinator rejected a message: {}", error->message);
    }
  } else if (lifecycle_) {
    handle(Request{*envelope.id, std::move(envelope.body)});
  } else if (const auto* settings = std::get_if<Start>(&envelope.body);
             settings != nullptr && !std::exchange(started_, true)) {
    start(*envelope.id, *settings);
  } else {
    uplink_.send(
        Envelope::reply(*envelope.id, Error{ErrorCode::refused, "the worker has no engine that is ready"}));
  }
}

std::string Agent::endpoint_of(int worker) const {
  return "ipc://" + (folder_ / fmt::format("worker-{}", worker)).string();
}

void Agent::start(RequestId id, const Start& settings) {
  try {
    // Forking comes first, while this process is small and has not touched the GPU.
    launch(settings);
    if (settings.engine || !settings.feeds.empty()) {
      staging_.emplace(settings.device, settings.bucket_bytes, settings.engine, !settings.feeds.empty());
      memory_.offer("staging", {staging_->region->allocate(), staging_->region->size()});
    }
    if (settings.engine) {
      start_engine(id, settings);
      return;
    }
    start_relay(settings, nullptr);
    uplink_.send(Envelope::reply(id, Ok{}));
  } catch (const std::exception& error) {
    prepare_engine(id, {}, {error.what()});
  }
}

void Agent::start_engine(RequestId id, const Start& settings) {
  const UpdateRules rules{weights::parse_quantization_config(settings.quantization_config.text),
                          settings.digest, settings.probe.has_value()};
  settings_ = {index_, rules, settings.asleep, from_seconds(settings.timeout_s), settings.faults};
  const auto connect = [this, device = settings.device](int worker) -> std::unique_ptr<WeightSource> {
    if (worker == index_) {
      return std::make_unique<LocalSource>(peers_);
    }
    // The phase's deadline names more than the transport's would, so it is left to pass first.
    return std::make_unique<RemoteSource>(loop_, index_, endpoint_of(worker),
                                          make_transport(device, *staging_->region, memory_.path()),
                                          2 * settings_->timeout);
  };
  auto engine = std::make_unique<TorchEngine>(loop_, peers_, memory_, *staging_, index_, settings, connect);
  start_relay(settings, &engine->scales());
  engine_ = std::move(engine);
  const Steps steps = settings.asleep ? Steps{} : wake_steps({.weights = true, .kv_cache = true});
  engine_->start([this, id, steps](const Outcome& outcome) { prepare_engine(id, steps, outcome); });
}

void Agent::start_relay(const Start& settings, ScaleShare* scales) {
  if (!settings.feeds.empty()) {
    relay_.emplace(loop_, peers_, *staging_, scales, memory_.path(), settings);
  }
}

void Agent::launch(const Start& settings) {
  if (settings.engine) {
    peers_.expect({PeerRole::engine, index_});
    auto engine = process::python_side_command(settings.python, settings.threads,
                                               process::python_module(settings.python, "baton._engine"));
    engine.arguments.insert(engine.arguments.end(), {peers_.endpoint(), std::to_string(index_)});
    spawn(PeerRole::engine, engine);
  }
  if (settings.trainer) {
    peers_.expect({PeerRole::trainer, *settings.trainer});
  }
  if (settings.trainer && !settings.trainer_command.empty()) {
    auto trainer = process::python_side_command(settings.python, settings.threads, settings.trainer_command);
    trainer.directory = settings.trainer_directory;
    trainer.environment["BATON_COORDINATOR"] = coordinator_;
    trainer.environment["BATON_WORKER"] = peers_.endpoint();
    trainer.environment["BATON_RANK"] = std::to_string(*settings.trainer);
    spawn(PeerRole::trainer, trainer);
  }
}

void Agent::spawn(PeerRole role, const process::Command& command) {
  children_.spawn(command, [this, role](const process::Exit& exit) {
    if (role == PeerRole::engine && lifecycle_) {
      handle(EngineLost{exit.how});
    }
    uplink_.send(Envelope::notice(ProcessExited{role, exit.clean, exit.how}));
  });
}

void Agent::prepare_engine(RequestId id, Steps steps, const Outcome& so_far) {
  if (so_far.failure) {
    const std::string message = fmt::format("worker {} could not start: {}", index_, *so_far.failure);
    uplink_.send(Envelope::reply(id, Error{ErrorCode::failed, message}));
  } else if (steps.empty()) {
    lifecycle_.emplace(*settings_);
    uplink_.send(Envelope::reply(id, Ok{}));
  } else {
    const Action action = *steps.front().action;
    steps.pop_front();
    engine_->perform({.action = action},
                     [this, id, steps](const Outcome& outcome) { prepare_engine(id, steps, outcome); });
  }
}

void Agent::handle(Event event) {
  for (Effect& effect : lifecycle_->handle(Clock::now(), std::move(event))) {
    std::visit([this](auto& alternative) { carry_out(alternative); }, effect);
  }
  loop_.set_alarm(lifecycle_->next_tick(), [this] { handle(Tick{engine_->awaited()}); });
}

void Agent::carry_out(Perform& step) {
  engine_->perform(step,
                   [this, id = step.step](Outcome outcome) { handle(StepEnded{id, std::move(outcome)}); });
}

void Agent::carry_out(Abandon& /*abandon*/) { engine_->abandon(); }

void Agent::carry_out(Admit& admit) {
  engine_->serve(std::move(admit.request.body), [this, id = admit.request.id](Message reply) {
    uplink_.send(Envelope::reply(id, std::move(reply)));
  });
}

void Agent::carry_out(Report& report) { uplink_.send(report.envelope); }

void Agent::carry_out(Crash& /*crash*/) {
  // ZeroMQ sends from its own thread, which needs a moment for the notice that this fault fired.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  std::raise(SIGKILL);
}

}  // namespace baton::worker
