#include "worker/torch_engine.hpp"

#include <fmt/core.h>

#include "process/python.hpp"
#include "weights/probe.hpp"
#include "worker/device_kernels.hpp"

namespace baton::worker {
namespace {

using namespace protocol;

constexpr double kEngineShareOfTimeout = 0.9;

kernels::Layout layout_for(const Start& settings, const weights::Shard& shard) {
  const auto layout = kernels::parse_layout(settings.moe_layout);
  if (!layout) {
    throw std::invalid_argument(fmt::format("there is no layout '{}'", settings.moe_layout));
  }
  const auto quantization = weights::parse_quantization_config(settings.quantization_config.text);
  if (const auto obstacle = weights::layout_obstacle(shard, quantization, *layout)) {
    throw std::invalid_argument(*obstacle);
  }
  return *layout;
}

weights::Shard shard_for(const Start& settings, const weights::Manifest& manifest) {
  const auto& place = settings.engine_rank;
  return {manifest, place ? weights::Parallel::parse(place->parallel.text) : weights::Parallel{},
          place ? place->rank : 0};
}

}  // namespace

TorchEngine::TorchEngine(process::Loop& loop, Peers& peers, MemoryServer& memory, Staging& staging,
                         int worker, Start settings, Sources::Connect connect)
    : peers_(peers),
      memory_(memory),
      worker_(worker),
      settings_(std::move(settings)),
      manifest_(weights::Manifest::parse(settings_.manifest.text)),
      shard_(shard_for(settings_, manifest_)),
      destinations_(shard_, staging.bucket_bytes),
      kernels_(make_kernels(settings_.device, settings_.threads)),
      arena_(shard_, destinations_, layout_for(settings_, shard_), *kernels_, settings_.device,
             staging.bucket_bytes),
      intake_(shard_, destinations_, arena_.region(), staging,
              IntakeKernels::make(settings_.device, settings_.threads), settings_.device, settings_.digest,
              arena_.fused_experts()),
      background_(loop),
      scales_(background_, destinations_, arena_, staging, *kernels_),
      sources_(worker, settings_, destinations_, memory.path(), std::move(connect)),
      copy_(background_, sources_, intake_,
            {.prepare =
                 [this](const Perform& step) {
                   arena_.select(step.arena);
                   arena_.overwrite();
                 },
             .settle = [this](Version version, const auto& failure) { scales_.settle(version, failure); }}) {}

std::optional<process::Command> TorchEngine::launch() {
  auto command = process::python_side_command(settings_.python, settings_.threads,
                                              process::python_module(settings_.python, "baton._engine"));
  command.arguments.insert(command.arguments.end(), {peers_.endpoint(), std::to_string(worker_)});
  peers_.expect({PeerRole::engine, worker_});
  return command;
}

void TorchEngine::start(const std::optional<std::string>& rendezvous, OnOutcome done) {
  LoadModel load{.model_folder = settings_.model_folder,
                 .dtype = settings_.dtype,
                 .device = settings_.device,
                 .moe_layout = settings_.moe_layout,
                 .max_batch = settings_.max_batch,
                 .manifest = settings_.manifest,
                 .memory_socket = memory_.path(),
                 .shard = Json{shard_.to_json()},
                 // The engine can say which rank is late, so its deadline passes first.
                 .timeout_s = kEngineShareOfTimeout * settings_.timeout_s};
  for (const weights::HeldParameter& held : shard_.parameters()) {
    load.offsets.push_back(held.arrays.front().offset);
  }
  if (settings_.engine_rank) {
    load.rendezvous = rendezvous.value_or(settings_.engine_rank->rendezvous);
    load.startup_timeout_s = settings_.engine_rank->startup_timeout_s;
  }
  command(std::move(load), std::move(done));
}

void TorchEngine::release(OnOutcome done) {
  scales_.withdraw();
  scales_.give_up("its engine was stopped");
  // A wake that is still under way offers the arena first, so it is withdrawn only afterwards.
  background_.run([this] { arena_.discard(); },
                  [this, done = std::move(done)](process::Background::Failure failure) {
                    memory_.withdraw("arena");
                    memory_.withdraw("shadow");
                    done({std::move(failure)});
                  });
}

void TorchEngine::abandon(const std::string& reason) {
  copy_.abandon();
  scales_.give_up(reason);
}

void TorchEngine::serve(Message request, std::function<void(Message)> answer) {
  peers_.call(PeerRole::engine, std::move(request), std::move(answer));
}

void TorchEngine::perform(const Perform& step, OnOutcome done) {
  const auto on_memory = [&](std::function<void(Outcome&)> work) {
    run_on_memory(std::move(work), std::move(done));
  };
  switch (step.action) {
    case Action::pause:
    case Action::abort:
      scales_.withdraw();
      return command(PauseGeneration{step.version, step.action == Action::abort}, std::move(done));
    case Action::flush:
      return command(Flush{}, std::move(done));
    case Action::restore:
      return on_memory([this, half = step.arena](Outcome&) {
        arena_.select(half);
        arena_.to_canonical();
      });
    case Action::copy:
      scales_.withdraw();
      return copy_.start(step, std::move(done));
    case Action::finalize:
      return on_memory([this, sabotage = step.sabotage](Outcome&) { finalize(sabotage); });
    case Action::check_coverage:
      return on_memory([this](Outcome& outcome) { outcome = intake_.check_coverage(); });
    case Action::check_digest:
      return on_memory([this](Outcome& outcome) { check_digest(outcome); });
    case Action::probe:
      return probe(step.arena, std::move(done));
    case Action::swap:
      return swap(step, std::move(done));
    case Action::resume:
      return command(ContinueGeneration{step.version}, std::move(done));
    case Action::sleep_kv_cache:
      return command(Sleep{step.version, {Tag::kv_cache}}, std::move(done));
    case Action::sleep_weights:
      scales_.withdraw();
      memory_.withdraw("arena");
      return command(Sleep{step.version, {Tag::weights}}, std::move(done));
    case Action::discard_weights:
      return on_memory([this](Outcome&) { arena_.discard(); });
    case Action::park_weights:
      return on_memory([this](Outcome&) { arena_.park(settings_.spill_folder); });
    case Action::map_weights:
      return map_weights(std::move(done));
    case Action::wake_weights:
      return command(WakeUp{step.version, {Tag::weights}}, std::move(done));
    case Action::wake_kv_cache:
      return command(WakeUp{step.version, {Tag::kv_cache}}, std::move(done));
  }
}

void TorchEngine::command(Message request, OnOutcome done) {
  const std::string_view verb = type_of(request);
  peers_.call(PeerRole::engine, std::move(request), [verb, done = std::move(done)](const Message& reply) {
    if (std::holds_alternative<Ok>(reply)) {
      done({});
    } else {
      done({fmt::format("the engine failed {}: {}", verb, failure_in(reply))});
    }
  });
}

void TorchEngine::run_on_memory(std::function<void(Outcome&)> work, OnOutcome done) {
  const auto outcome = std::make_shared<Outcome>();
  background_.run([outcome, work = std::move(work)] { work(*outcome); },
                  [outcome, done = std::move(done)](process::Background::Failure failure) {
                    done(failure ? Outcome{std::move(failure)} : std::move(*outcome));
                  });
}

void TorchEngine::finalize(const std::optional<Fault>& sabotage) {
  if (sabotage && sabotage->action == FaultAction::drop) {
    // The copy may have done this work already.
    arena_.to_canonical();
    return;
  }
  arena_.finalize();
  if (sabotage && sabotage->action == FaultAction::corrupt) {
    flip_bit(arena_.region(), 0);
  }
}

void TorchEngine::check_digest(Outcome& outcome) {
  outcome = intake_.check_digest(arena_.read_back());
  if (outcome.failure && arena_.awaits_finalize()) {
    *outcome.failure += "; finalize has not turned them into the layout that the engine reads";
  }
}

void TorchEngine::swap(const Perform& step, OnOutcome done) {
  peers_.call(PeerRole::engine, SwapArena{step.version, step.arena},
              [done = std::move(done)](const Message& reply) {
                const auto* swapped = std::get_if<Swapped>(&reply);
                done(swapped != nullptr ? Outcome{.swapped = *swapped}
                                        : Outcome{"the engine failed swap_arena: " + failure_in(reply)});
              });
}

void TorchEngine::probe(int arena, OnOutcome done) {
  Message request = settings_.shadow ? Message(ProbeArena{arena, *settings_.probe}) : *settings_.probe;
  peers_.call(PeerRole::engine, std::move(request), [this, done = std::move(done)](const Message& reply) {
    const auto* engine = std::get_if<LogprobValues>(&reply);
    done({labelled("probe", engine == nullptr ? failure_in(reply)
                                              : weights::probe_fault(sources_.probe_values(), engine->values,
                                                                     settings_.probe->candidates.size(),
                                                                     settings_.probe_tolerance))});
  });
}

void TorchEngine::map_weights(OnOutcome done) {
  if (memory_.offers("arena")) {
    // The engine may have mapped it in a wake that timed out, and would not follow to new memory.
    run_on_memory([](Outcome&) {}, std::move(done));
    return;
  }
  auto halves = std::make_shared<std::vector<memory::Descriptor>>(settings_.shadow ? 2 : 1);
  run_on_memory(
      [this, halves](Outcome&) {
        for (int half = 0; half < std::ssize(*halves); ++half) {
          arena_.select(half);
          (*halves)[half] = arena_.wake();
        }
      },
      [this, halves, done = std::move(done)](Outcome outcome) {
        for (int half = 0; half < std::ssize(*halves) && !outcome.failure; ++half) {
          memory_.offer(half == 0 ? "arena" : "shadow", {std::move((*halves)[half]), arena_.region().size()});
        }
        done(std::move(outcome));
      });
}

}  // namespace baton::worker
