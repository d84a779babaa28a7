// Runs the scripts in scenarios/. Workers answer at once, unless a script says otherwise:
//
//   job [devices=N] [trainer_devices=N] [ranks=N] [servers] [launch] [halt] [retries=N] [max_restarts=N]
//       [fault=ROLE,ACTION]   at generate, on device 0
//       [sglang_on_gpus]      with no backup of its weights
//       [open]                start unseen, and open the gate on version 0
//   start
//   ask RANK|all VERB [version=N] [abort] [keep] [weights] [kv_cache] [optimizer]
//       [samples=N] [token=N] [temperature=X] [tokens=N]
//   mute WORKER TYPE          it holds back its answer to its next such request, until `unmute`
//   break WORKER TYPE [PHASE] it answers with a failure, and after `reject` with bad_input
//   lie WORKER TYPE           it answers with the wrong content
//   differ WORKER TYPE        it answers with content that is sound, and not its peers'
//   wait SECONDS | exit ROLE INDEX | kill ROLE INDEX | raise RANK | interrupt

#include "coordinator/service/service.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tests/scenario/scenario.hpp"

namespace baton::service {
namespace {

using namespace core;
using namespace protocol;
using namespace std::chrono_literals;
using scenario::has;
using scenario::Lines;
using scenario::Words;

int number(const Words& words, const char* name, int otherwise) {
  return std::stoi(scenario::option(words, name, std::to_string(otherwise)));
}

core::Setup setup_from(const Words& words) {
  core::Setup setup{.vocabulary = 16};
  const int devices = number(words, "devices", 1);
  const int trainers = number(words, "trainer_devices", 0);
  setup.placement = {devices, devices - trainers, trainers > 0 ? trainers : devices,
                     number(words, "ranks", 1), has(words, "servers")};
  if (setup.placement.servers) {
    setup.start.server = protocol::Server{.context = 8};
  }
  if (has(words, "sglang_on_gpus")) {
    setup.job.engine.server = {.kind = "sglang", .options = "null"};
    setup.hardware.on_gpus = true;
    setup.hardware.devices_per_gpu = 1;
  }
  setup.job.cluster.startup_timeout = 600s;
  setup.job.rollout.timeout = 100s;
  setup.job.update.timeout = 60s;
  setup.job.trainer.timeout = 200s;
  if (has(words, "launch")) {
    setup.job.trainer.command = {"train"};
  }
  if (!has(words, "halt")) {
    setup.job.recovery = {number(words, "retries", 1), number(words, "max_restarts", 1), 1};
  }
  if (const std::string fault = scenario::option(words, "fault", ""); !fault.empty()) {
    const auto comma = fault.find(',');
    setup.job.faults = {{Phase::generate, 0, Version{1},
                         scenario::parse<FaultAction>(fault.substr(comma + 1)), 0,
                         scenario::parse<PeerRole>(fault.substr(0, comma))}};
  }
  return setup;
}

Message request_from(const Words& words, int rank) {
  const Version version{number(words, "version", 0)};
  std::vector<Tag> tags{Tag::weights, Tag::kv_cache, Tag::optimizer};
  std::erase_if(tags, [&](Tag tag) { return !has(words, name_of(tag)); });
  Generate generate{{},
                    {number(words, "tokens", 4), std::stod(scenario::option(words, "temperature", "1")), 1}};
  for (int id = 0; id < number(words, "samples", 1); ++id) {
    generate.samples.push_back({.id = static_cast<std::uint64_t>(id), .prompt = {number(words, "token", 1)}});
  }
  const std::vector<Message> requests{Hello{PeerRole::trainer, rank},
                                      generate,
                                      PauseGeneration{version, has(words, "abort")},
                                      UpdateWeights{version},
                                      ContinueGeneration{version},
                                      Sleep{version, tags, has(words, "keep")},
                                      WakeUp{version, tags},
                                      Status{},
                                      Leave{},
                                      NextBatch{}};
  return requests.at(std::ranges::find(requests, words.at(2), type_of) - requests.begin());
}

std::string list(const std::vector<Tag>& tags) {
  std::string text;
  for (const Tag tag : tags) {
    text += fmt::format(" {}", name_of(tag));
  }
  return text;
}

std::string describe(const Message& message) {
  std::string detail;
  if (const auto* sleep = std::get_if<Sleep>(&message)) {
    detail = list(sleep->tags);
  } else if (const auto* wake = std::get_if<WakeUp>(&message)) {
    detail = list(wake->tags);
  } else if (const auto* start = std::get_if<Start>(&message)) {
    detail = start->asleep ? " asleep" : "";
  } else if (const auto* welcome = std::get_if<Welcome>(&message)) {
    detail = fmt::format(" version {}, {}, {}", welcome->version, *welcome->worker, welcome->rendezvous);
  } else if (const auto* generate = std::get_if<Generate>(&message)) {
    detail = fmt::format(" {} to {}", generate->samples.front().id, generate->samples.back().id);
  } else if (const auto* done = std::get_if<Samples>(&message)) {
    for (const Sample& sample : done->samples) {
      detail += fmt::format(" {}:{}[{}]", sample.id, name_of(sample.finish), fmt::join(sample.versions, ","));
    }
  } else if (const auto* status = std::get_if<ServiceStatus>(&message)) {
    detail =
        fmt::format(" version {}, phase {}, asleep:{}; {}; {}",
                    status->version ? fmt::to_string(*status->version) : "none",
                    status->phase ? name_of(*status->phase) : "none", list(status->asleep),
                    fmt::join(status->engines, " "), status->gate_open ? "open" : status->obstacle.value());
  } else if (const auto* error = std::get_if<Error>(&message)) {
    return fmt::format("{}: {}", name_of(error->code), error->message);
  }
  return std::string(type_of(message)) + detail;
}

class World {
 public:
  Lines execute(const Words& words) {
    const std::string& verb = words[0];
    if (verb == "job") {
      begin(words);
    } else if (verb == "start") {
      queue_.emplace_back(Begin{});
    } else if (verb == "ask") {
      for (int rank = 0; rank < placement_.trainers; ++rank) {
        if (words.at(1) == "all" || words[1] == std::to_string(rank)) {
          ask({PeerRole::trainer, rank}, request_from(words, rank));
        }
      }
    } else if (verb == "unmute") {
      for (const Send& send : std::exchange(held_back_, {})) {
        reply(send, answer(send, ""));
      }
    } else if (verb == "wait") {
      now_ += std::chrono::seconds(std::stoi(words.at(1)));
      if (service_->next_tick().value_or(Instant::max()) <= now_) {
        queue_.emplace_back(Tick{});
      }
    } else if (verb == "exit" || verb == "kill") {
      queue_.emplace_back(Exited{{scenario::parse<PeerRole>(words.at(1)), std::stoi(words.at(2))},
                                 verb == "exit",
                                 verb == "exit" ? "exited with status 0" : "was killed"});
    } else if (verb == "raise") {
      queue_.emplace_back(
          Received{{PeerRole::trainer, std::stoi(words.at(1))}, Envelope::notice(GivingUp{"ValueError"})});
    } else if (verb == "interrupt") {
      queue_.emplace_back(Interrupted{"SIGINT"});
    } else {
      quirks_[{std::stoi(words.at(1)), words.at(2)}].push_back(words);
    }
    for (; !queue_.empty(); queue_.pop_front()) {
      for (const Effect& effect : service_->handle(now_, queue_.front())) {
        std::visit([this](const auto& alternative) { react(alternative); }, effect);
      }
    }
    return std::exchange(lines_, {});
  }

 private:
  void begin(const Words& words) {
    *this = {};
    placement_ = setup_from(words).placement;
    service_.emplace(setup_from(words), RequestId{});
    if (has(words, "open")) {
      execute({"start"});
      for (const char* verb : {"hello", "pause_generation", "update_weights", "continue_generation"}) {
        execute({"ask", "all", verb});
      }
    }
  }

  void ask(Peer peer, Message body) {
    queue_.emplace_back(Received{peer, Envelope::request(last_id_ = next(last_id_), std::move(body))});
  }

  void reply(const Send& send, Message body) {
    queue_.emplace_back(Received{send.peer, Envelope::reply(*send.envelope.id, std::move(body))});
  }

  void react(const LaunchWorker& launch) {
    lines_.push_back(fmt::format("launch worker {}", launch.index));
    ask({PeerRole::worker, launch.index}, Hello{PeerRole::worker, launch.index});
  }

  void react(const Dismiss& dismissal) {
    lines_.push_back("dismiss " + name_of(dismissal.peer));
    queue_.emplace_back(Gone{dismissal.peer});
  }

  void react(const Send& send) {
    const auto& [peer, envelope] = send;
    if (peer.role == PeerRole::trainer || !envelope.reply_to) {
      lines_.push_back(fmt::format("{} <- {}", name_of(peer), describe(envelope.body)));
    }
    if (!envelope.id) {
      return;
    }
    std::deque<Words>& quirks = quirks_[{peer.index, std::string(type_of(envelope.body))}];
    const Words quirk = quirks.empty() ? Words{""} : quirks.front();
    quirks.erase(quirks.begin(), quirks.begin() + (quirks.empty() ? 0 : 1));
    if (quirk.size() > 3) {
      queue_.emplace_back(
          Received{peer, Envelope::notice(PhaseStarted{Version{1}, scenario::parse<Phase>(quirk[3])})});
    }
    if (const auto* pause = std::get_if<PauseGeneration>(&envelope.body); pause != nullptr && pause->abort) {
      for (const Send& held : std::exchange(held_back_, {})) {
        reply(held, answer(held, "abort"));
      }
    }
    quirk[0] == "mute" ? held_back_.push_back(send) : reply(send, answer(send, quirk[0]));
  }

  Message answer(const Send& send, std::string_view quirk) {
    const int worker = send.peer.index;
    if (quirk == "break" || quirk == "reject") {
      return Error{quirk == "break" ? ErrorCode::failed : ErrorCode::bad_input, "it broke"};
    }
    if (const auto* update = std::get_if<UpdateWeights>(&send.envelope.body)) {
      installed_[worker] = format_as(update->version);
      return Updated{10 * placement_.engine_rank_on(worker) + (quirk == "differ" ? 8 : 7)};
    }
    const auto* generate = std::get_if<Generate>(&send.envelope.body);
    if (generate == nullptr) {
      return Ok{};
    }
    Samples done{generate->samples};
    for (Sample& sample : done.samples) {
      sample.response = {quirk == "differ" ? 4 : 3};
      sample.logprobs = {-1};
      sample.versions = {installed_.at(worker) + (quirk == "lie" ? 1 : 0)};
      sample.finish = quirk == "abort" ? Finish::aborted : Finish::stop;
    }
    return done;
  }

  void react(const StrikeChild& strike) {
    lines_.push_back(fmt::format("{} {}", name_of(strike.blow), name_of(strike.peer)));
  }
  void react(const RecoveryRecord& record) {
    lines_.push_back(fmt::format("{} {}: {}", name_of(record.remedy), name_of(record.peer), record.reason));
  }
  void react(const Fault& fault) { lines_.push_back(fmt::format("fault: {}", name_of(fault.action))); }
  void react(const UnfiredFault& /*unfired*/) { lines_.emplace_back("a fault never fired"); }
  void react(const End& end) { lines_.push_back("end: " + end.failure.value_or("done")); }
  void react(const Record& record) {
    std::visit([this](const auto& alternative) { react(alternative); }, record);
  }
  void react(const auto& /*effect*/) {}

  Placement placement_{};
  std::optional<Service> service_;
  Instant now_;
  RequestId last_id_{};
  std::deque<Event> queue_;
  std::vector<Send> held_back_;
  std::map<std::pair<int, std::string>, std::deque<Words>> quirks_;
  std::map<int, int> installed_;
  Lines lines_;
};

class ServiceScenario : public testing::TestWithParam<std::string> {};

TEST_P(ServiceScenario, Runs) {
  World world;
  scenario::check(GetParam(), [&](const Words& words) { return world.execute(words); });
}

INSTANTIATE_TEST_SUITE_P(Coordinator, ServiceScenario,
                         testing::ValuesIn(scenario::scripts_in("tests/service/scenarios")),
                         scenario::test_name);

}  // namespace
}  // namespace baton::service
