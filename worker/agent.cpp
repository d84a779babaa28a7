#include "worker/agent.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "process/python.hpp"
#include "protocol/network.hpp"
#include "worker/remote_source.hpp"
#include "worker/server/server_engine.hpp"
#include "worker/stream/mirror_source.hpp"
#include "worker/torch_engine.hpp"

namespace baton::worker {

using namespace protocol;

Agent::Agent(process::Loop& loop, process::Children& children, int index, const std::string& coordinator,
             const std::filesystem::path& folder, const std::optional<Presence>& presence)
    : loop_(loop),
      children_(children),
      index_(index),
      coordinator_{coordinator, presence ? std::optional(presence->keys) : std::nullopt},
      folder_(folder),
      directory_(folder, presence),
      peers_(loop, local_endpoint(folder, index)),
      memory_(loop, memory_socket(folder, index)),
      uplink_(loop.io(), coordinator_, [this](Envelope envelope) { receive(std::move(envelope)); }) {
  Hello hello{PeerRole::worker, index};
  if (presence) {
    hello.address = {index, presence->host,
                     peers_.listen({fmt::format("tcp://{}:*", presence->ip), presence->keys}), folder};
    directory_.learn(*hello.address);
  }
  uplink_.send(Envelope::request(RequestId{1}, std::move(hello)));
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
  if (const auto* update = std::get_if<UpdateWeights>(&request.body);
      update != nullptr && update->itinerary) {
    for (const Address& address : update->itinerary->addresses) {
      directory_.learn(address);
    }
  }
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
    const bool feeds_others = settings.streaming ? settings.trainer.has_value() : !settings.feeds.empty();
    if (settings.engine || feeds_others) {
      staging_.emplace(settings.device, settings.bucket_bytes, settings.engine, feeds_others);
      memory_.offer("staging", {staging_->region->allocate(), staging_->region->size()});
    }
    if (settings.streaming) {
      links_.emplace(loop_, index_, directory_, from_seconds(settings.timeout_s));
    }
    ScaleShare* scales = settings.engine ? set_up_engine(settings) : nullptr;
    if (settings.streaming) {
      depot_.emplace(loop_, peers_, memory_, *links_, feeds_others ? &*staging_ : nullptr, scales,
                     directory_.address_of(index_), settings);
    } else if (feeds_others) {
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
  if (coordinator_.keys) {
    doorway_.emplace(loop_, "ipc://" + (folder_ / "coordinator").string(), coordinator_);
  }
  command.environment["BATON_COORDINATOR"] = doorway_ ? doorway_->endpoint() : coordinator_.text;
  command.environment["BATON_WORKER"] = peers_.endpoint();
  command.environment["BATON_RANK"] = std::to_string(*settings.trainer);
  trainer_ = children_.spawn(command, [this](const process::Exit& exit) {
    uplink_.send(Envelope::notice(ProcessExited{PeerRole::trainer, exit.clean, exit.how, exit.killed}));
  });
}

ScaleShare* Agent::set_up_engine(const Start& settings) {
  const UpdateRules rules{weights::parse_quantization_config(settings.quantization_config.text),
                          settings.digest, settings.probe.has_value(), settings.shadow};
  const Duration timeout = from_seconds(settings.timeout_s);
  if (settings.streaming) {
    reader_.emplace(loop_, *staging_, timeout);
  }
  const auto connect = [this, device = settings.device,
                        timeout](int worker) -> std::unique_ptr<WeightSource> {
    if (worker == index_) {
      return std::make_unique<LocalSource>(peers_);
    }
    if (reader_) {
      return std::make_unique<stream::MirrorSource>(index_, worker, directory_, *links_, *reader_);
    }
    // The phase's deadline names more than the transport's would, so it is left to pass first.
    return std::make_unique<RemoteSource>(
        loop_, index_, [this, worker] { return directory_.endpoint_of(worker); },
        make_transport(device, *staging_->region, memory_.path(), directory_.own_ip()), 2 * timeout);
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

void Agent::reply(RequestId id, Message body) { uplink_.send(Envelope::reply(id, std::move(body))); }

}  // namespace baton::worker
