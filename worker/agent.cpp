#include "worker/agent.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "process/python.hpp"
#include "worker/remote_source.hpp"
#include "worker/server/server_engine.hpp"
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
  if (envelope.id) {
    serve({*envelope.id, std::move(envelope.body)});
  } else if (const auto* order = std::get_if<Strike>(&envelope.body)) {
    strike(*order);
  } else if (const auto* error = std::get_if<Error>(&envelope.body)) {
    spdlog::error("the coordinator rejected a message: {}", error->message);
  }
}

void Agent::serve(Request request) {
  const auto* settings = std::get_if<Start>(&request.body);
  const auto* restart = std::get_if<StartEngine>(&request.body);
  if (settings != nullptr && !std::exchange(started_, true)) {
    start(request.id, *settings);
  } else if (restart != nullptr && supervisor_) {
    supervisor_->start(request.id, *restart, /*asleep=*/true);
  } else if (std::holds_alternative<StopEngine>(request.body)) {
    supervisor_ ? supervisor_->stop(request.id) : reply(request.id, Ok{});
  } else if (supervisor_ && supervisor_->is_ready()) {
    supervisor_->serve(std::move(request));
  } else if (std::holds_alternative<Status>(request.body)) {
    reply(request.id, WorkerStatus{.gate_open = false});
  } else {
    reply(request.id,
          Error{ErrorCode::refused, supervisor_ ? "the worker has no engine that is ready"
                                                : "the worker has not been started with an engine"});
  }
}

void Agent::start(RequestId id, const Start& settings) {
  try {
    start_trainer(settings);
    if (settings.engine || !settings.feeds.empty()) {
      staging_.emplace(settings.device, settings.bucket_bytes, settings.engine, !settings.feeds.empty());
      memory_.offer("staging", {staging_->region->allocate(), staging_->region->size()});
    }
    ScaleShare* scales = settings.engine ? set_up_engine(settings) : nullptr;
    if (!settings.feeds.empty()) {
      relay_.emplace(loop_, peers_, *staging_, scales, memory_.path(), settings);
    }
  } catch (const std::exception& error) {
    reply(id, start_failure(index_, error.what()));
    return;
  }
  supervisor_ ? supervisor_->start(id, {.faults = settings.faults}, settings.asleep) : reply(id, Ok{});
}

void Agent::start_trainer(const Start& settings) {
  if (!settings.trainer) {
    return;
  }
  peers_.expect({PeerRole::trainer, *settings.trainer},
                settings.trainer_command.empty() ? Succession::allowed : Succession::refused);
  if (settings.trainer_command.empty()) {
    return;
  }
  auto command = process::python_side_command(settings.python, settings.threads, settings.trainer_command);
  command.directory = settings.trainer_directory;
  command.environment["BATON_COORDINATOR"] = coordinator_;
  command.environment["BATON_WORKER"] = peers_.endpoint();
  command.environment["BATON_RANK"] = std::to_string(*settings.trainer);
  trainer_ = children_.spawn(command, [this](const process::Exit& exit) {
    uplink_.send(Envelope::notice(ProcessExited{PeerRole::trainer, exit.clean, exit.how, exit.killed}));
  });
}

ScaleShare* Agent::set_up_engine(const Start& settings) {
  const UpdateRules rules{weights::parse_quantization_config(settings.quantization_config.text),
                          settings.digest, settings.probe.has_value()};
  const Duration timeout = from_seconds(settings.timeout_s);
  const auto connect = [this, device = settings.device,
                        timeout](int worker) -> std::unique_ptr<WeightSource> {
    if (worker == index_) {
      return std::make_unique<LocalSource>(peers_);
    }
    // The phase's deadline names more than the transport's would, so it is left to pass first.
    return std::make_unique<RemoteSource>(loop_, index_, endpoint_of(worker),
                                          make_transport(device, *staging_->region, memory_.path()),
                                          2 * timeout);
  };
  std::unique_ptr<Engine> engine;
  ScaleShare* scales = nullptr;
  if (settings.server) {
    engine = std::make_unique<server::ServerEngine>(loop_, memory_, *staging_, index_, settings, connect);
  } else {
    auto torch = std::make_unique<TorchEngine>(loop_, peers_, memory_, *staging_, index_, settings, connect);
    scales = &torch->scales();
    engine = std::move(torch);
  }
  supervisor_.emplace(
      loop_, children_, peers_, [this](const Envelope& envelope) { uplink_.send(envelope); },
      LifecycleSettings{.worker = index_, .rules = rules, .timeout = timeout}, std::move(engine));
  return scales;
}

void Agent::strike(const Strike& strike) {
  std::optional<process::ChildId> victim;
  if (strike.role == PeerRole::trainer) {
    victim = trainer_;
  } else if (strike.role == PeerRole::engine && supervisor_) {
    victim = supervisor_->process();
  }
  if (victim) {
    children_.signal(*victim, signal_for(strike.blow));
  }
}

std::string Agent::endpoint_of(int worker) const {
  return "ipc://" + (folder_ / fmt::format("worker-{}", worker)).string();
}

void Agent::reply(RequestId id, Message body) { uplink_.send(Envelope::reply(id, std::move(body))); }

}  // namespace baton::worker
