// Runs the scripts in scenarios/. Workers, trainers and the task answer at once, unless a script says
// otherwise:
//
//   job [devices=N] [trainer_devices=N] [ranks=N] [steps=N] [prompts=N] [offload] [budget=BYTES]
//       [records]           `ranks` is an engine's, and `records` shows those of phases and updates
//       [servers]           each engine is one server on all its devices
//       [leases]            shows each change of a device's leases
//       [signal]            a group's rewards differ
//       [retry] [max_restarts=N] [min_engines=N]
//       [saves] [checkpoint_every=N] [resume=STEP]      with `saves`, trainers checkpoint and republish
//       [fault=ROLE,PHASE,VERSION,ACTION] [fired]       on device 0; with `fired`, in an earlier run
//       [staleness=N] [oversample=N] [max_batch=N] [max_filtered=N] [too_few_stops] [eval=ROWS] [samples]
//                           with `samples`, they are saved
//       [shadow]
//       [host_size=N] [spare=N] [nccl]      a job across hosts, with so many of its devices on each
//   join DEVICE...          their keepers come; and `leave DEVICE` or `cut_off DEVICE`, one goes
//   row ROW long            an engine keeps that row's samples until `finish ROW`, or until a pause
//   row ROW filtered|error  what the task process makes of it
//   run [from=STEP]         plays until nothing more can happen, showing what follows that step's commit
//   mute ROLE INDEX TYPE    that peer holds back its answer to its next such message, until `unmute`
//   break ROLE INDEX TYPE   it answers with an error, and after `refuse` with a refusal
//   lie ROLE INDEX TYPE     it answers with the wrong content
//   differ ROLE INDEX TYPE  it answers with content that is sound, and not its peers'
//   cut ROLE INDEX generate   it answers with aborted samples
//   wait SECONDS | exit ROLE INDEX | kill ROLE INDEX | interrupt | status |
//   raise ROLE INDEX | progress (of the task process) |
//   send ROLE INDEX next_batch|publish

#include "coordinator/core/core.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <deque>
#include <functional>
#include <iterator>
#include <set>
#include <sstream>

#include "coordinator/core/schedule.hpp"
#include "tests/scenario/scenario.hpp"

namespace baton::core {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using scenario::Lines;
using scenario::Words;

Setup setup_from(const Words& words) {
  const auto number = [&](const char* name, const char* otherwise) {
    return std::stoi(scenario::option(words, name, otherwise));
  };
  Setup setup{.memory = {.groups = {{.footprint = {0, 10 << 10, 20 << 10, 20 << 10, 60 << 10}}},
                         .budget = static_cast<std::uint64_t>(number("budget", "1048576")),
                         .offload = scenario::has(words, "offload")}};
  setup.job.cluster = {.devices = number("devices", "1"), .startup_timeout = 600s};
  const int devices = setup.job.cluster.devices;
  const int trainers = number("trainer_devices", "0");
  setup.placement = {devices, devices - trainers, trainers > 0 ? trainers : devices, number("ranks", "1"),
                     scenario::has(words, "servers")};
  if (number("host_size", "0") > 0) {
    setup.job.cluster.launcher = job::Launcher::external;
    setup.job.cluster.lease = 90s;
    setup.placement.spare_devices = number("spare", "0");
    setup.placement.streams = !scenario::has(words, "nccl");
  }
  if (setup.placement.servers) {
    setup.start.server = {.sleeps = setup.memory.offload};
  }
  setup.job.schedule = {number("steps", "1"), number("checkpoint_every", "50")};
  setup.job.rollout = {.prompts = number("prompts", "2"), .samples_per_prompt = 2, .timeout = 100s};
  setup.job.schedule.max_staleness = number("staleness", "0");
  setup.job.engine.max_batch = number("max_batch", "64");
  if (const int oversample = number("oversample", "-1"); oversample >= 0) {
    setup.job.rollout.oversample = oversample;
  }
  if (const int most = number("max_filtered", "0"); most > 0) {
    setup.job.rollout.filter = {most, scenario::has(words, "too_few_stops")};
  }
  if (const int rows = number("eval", "0"); rows > 0) {
    setup.job.eval = {.sets = {"held"}, .every = 2, .samples_per_prompt = 2, .pass_reward = 1};
    setup.eval_rows = {static_cast<std::uint64_t>(rows)};
  }
  setup.job.rollout.saves_samples = scenario::has(words, "samples");
  setup.sampling.max_new_tokens = 100;
  setup.job.reward.timeout = 30s;
  setup.job.update.timeout = 60s;
  setup.job.update.shadow = scenario::has(words, "shadow");
  setup.job.trainer.timeout = 200s;
  setup.job.trainer.logprob_alarm = 0.1;
  if (scenario::has(words, "retry")) {
    setup.job.recovery = {1, number("max_restarts", "1"), number("min_engines", "1")};
  }
  if (std::string fault = scenario::option(words, "fault", ""); !fault.empty()) {
    std::ranges::replace(fault, ',', ' ');
    std::istringstream stream(fault);
    const Words parts(std::istream_iterator<std::string>(stream), {});
    setup.job.faults = {{scenario::parse<Phase>(parts.at(1)), 0, Version{std::stoi(parts.at(2))},
                         scenario::parse<FaultAction>(parts.at(3)), 3,
                         scenario::parse<PeerRole>(parts.at(0))}};
  }
  return setup;
}

History history_from(const Words& words, const Setup& setup) {
  History history{.fired_faults = scenario::has(words, "fired") ? setup.job.faults : std::vector<Fault>()};
  if (const int step = std::stoi(scenario::option(words, "resume", "0")); step > 0) {
    history.checkpoint = {
        Version{step}, static_cast<std::uint64_t>(step) * setup.job.rollout.prompts, {{0, 7}}};
  }
  return history;
}

std::string describe(const Itinerary& itinerary) {
  std::vector<int> told;
  std::ranges::transform(itinerary.addresses, std::back_inserter(told), &Address::worker);
  return fmt::format(", round {}{}, relays [{}], addresses [{}]", itinerary.round,
                     itinerary.from_trainers ? "" : " from the mirrors", fmt::join(itinerary.relays, " "),
                     fmt::join(told, " "));
}

std::string describe(const Message& message) {
  const auto tags = [](const std::vector<Tag>& tags) {
    std::string text;
    for (const Tag tag : tags) {
      text += fmt::format(" {}", name_of(tag));
    }
    return text;
  };
  std::string detail;
  if (const auto* sleep = std::get_if<Sleep>(&message)) {
    detail = tags(sleep->tags);
  } else if (const auto* wake = std::get_if<WakeUp>(&message)) {
    detail = tags(wake->tags);
  } else if (const auto* start = std::get_if<Start>(&message); start != nullptr && start->source) {
    detail = fmt::format(" an engine, fed by worker {}", *start->source);
  } else if (start != nullptr && !start->engine) {
    detail = fmt::format(" trainer {}, feeding {}", *start->trainer, fmt::join(start->feeds, " "));
  } else if (const auto* update = std::get_if<UpdateWeights>(&message)) {
    detail = fmt::format(" {}{}", update->version, update->itinerary ? describe(*update->itinerary) : "");
  } else if (const auto* pause = std::get_if<PauseGeneration>(&message); pause != nullptr && pause->abort) {
    detail = " abort";
  } else if (const auto* cancel = std::get_if<CancelSamples>(&message)) {
    detail = fmt::format(" {}", fmt::join(cancel->ids, " "));
  } else if (const auto* save = std::get_if<SaveSamples>(&message)) {
    detail = " " + save->file;
  } else if (const auto* batch = std::get_if<Batch>(&message)) {
    detail = fmt::format(" {} with {} groups", batch->step, batch->groups.size());
  } else if (const auto* welcome = std::get_if<Welcome>(&message);
             welcome != nullptr && welcome->checkpoint) {
    detail = fmt::format(" version {} from {}", welcome->version, *welcome->checkpoint);
  } else if (const auto* strike = std::get_if<Strike>(&message)) {
    detail = fmt::format(" {} {}", name_of(strike->blow), name_of(strike->role));
  } else if (const auto* error = std::get_if<Error>(&message)) {
    detail = fmt::format(": {}", error->message);
  }
  return std::string(type_of(message)) + detail;
}

/// Requests that an engine is to admit together.
std::string describe(const std::vector<Sample>& burst, bool with_rows) {
  std::vector<std::string> rows;
  rows.reserve(burst.size());
  for (const Sample& sample : burst) {
    rows.push_back(sample.response.empty() ? fmt::to_string(sample.row)
                                           : fmt::format("{}+{}", sample.row, sample.response.size()));
  }
  return with_rows ? fmt::format("generate rows {}", fmt::join(rows, " "))
                   : fmt::format("generate {} samples", burst.size());
}

class World {
 public:
  Lines execute(const Words& words) {
    const std::string& verb = words[0];
    const auto peer = [&] { return Peer{scenario::parse<PeerRole>(words.at(1)), std::stoi(words.at(2))}; };
    if (verb == "job") {
      *this = {};
      placement_ = setup_from(words).placement;
      host_size_ = std::stoi(scenario::option(words, "host_size", "0"));
      shows_records_ = scenario::has(words, "records");
      shows_leases_ = scenario::has(words, "leases");
      has_signal_ = scenario::has(words, "signal");
      is_plain_ = is_plain(setup_from(words).job, {});
      saves_ = scenario::has(words, "saves");
      core_.emplace(setup_from(words), history_from(words, setup_from(words)), RequestId{});
      queue_.emplace_back(Begin{});
      return {};
    }
    if (verb == "mute" || verb == "break" || verb == "refuse" || verb == "lie" || verb == "differ" ||
        verb == "cut") {
      quirks_[{peer(), words.at(3)}] = verb;
      return {};
    }
    if (verb == "row") {
      rows_.emplace(std::stoull(words.at(1)), words.at(2));
      return {};
    }
    if (verb == "finish") {
      rows_.erase({std::stoull(words.at(1)), "long"});
      give_back([&](Peer /*peer*/, const Sample& sample) { return !is("long", sample); });
    } else if (verb == "run") {
      hidden_until_step_ = std::stoi(scenario::option(words, "from", "-1"));
    } else if (verb == "unmute") {
      queue_ = std::exchange(held_back_, {});
    } else if (verb == "wait") {
      now_ += std::chrono::seconds(std::stoi(words[1]));
      if (core_->next_tick().value_or(Instant::max()) <= now_) {
        queue_.emplace_back(Tick{});
      }
    } else if (verb == "exit") {
      queue_.emplace_back(Exited{peer(), true, "exited with status 0"});
    } else if (verb == "kill") {
      queue_.emplace_back(Exited{peer(), false, "was killed", true});
    } else if (verb == "join" || verb == "leave" || verb == "cut_off") {
      move_keepers(words);
    } else if (verb == "raise") {
      queue_.emplace_back(Received{peer(), Envelope::notice(GivingUp{"ValueError"})});
    } else if (verb == "progress") {
      queue_.emplace_back(
          Received{{PeerRole::task}, Envelope::notice(PhaseStarted{Version{0}, Phase::score})});
    } else if (verb == "status") {
      show_status();
    } else if (verb == "send") {
      queue_.push_back(ask(peer(), words.at(3) == "publish" ? Message(Publish{Version{9}}) : NextBatch{}));
    } else {
      EXPECT_EQ(verb, "interrupt");
      queue_.emplace_back(Interrupted{"SIGINT"});
    }
    for (; !queue_.empty(); queue_.pop_front()) {
      for (const Effect& effect : core_->handle(now_, queue_.front())) {
        std::visit([this](const auto& alternative) { react(alternative); }, effect);
      }
    }
    return std::exchange(lines_, {});
  }

 private:
  void show(std::string line) {
    if (hidden_until_step_ < 0) {
      lines_.push_back(std::move(line));
    }
  }

  void move_keepers(const Words& words) {
    for (const std::string& word : words | std::views::drop(1)) {
      const int device = std::stoi(word);
      queue_.push_back(words[0] == "join" ? Event(Joined{device}) : Left{device, words[0] == "leave"});
      if (words[0] == "cut_off" && running_.contains(device)) {
        queue_.emplace_back(Exited{{PeerRole::worker, device}, false, "was cut off", true});
      }
    }
  }

  void show_status() {
    const Snapshot snapshot = core_->snapshot();
    for (const WorkerSnapshot& worker : snapshot.workers) {
      show(fmt::format("worker {}: {}, version {}, gate {}", worker.worker, worker.phase,
                       worker.version ? fmt::to_string(*worker.version) : "none",
                       worker.gate_open ? "open" : "shut"));
    }
    for (const WaitSnapshot& wait : snapshot.waits) {
      show(fmt::format("awaited for {}s: {} {}", to_seconds(now_ - wait.since), name_of(wait.peer),
                       wait.purpose));
    }
  }

  std::string quirk(Peer peer, std::string_view type) {
    const auto found = quirks_.extract({peer, std::string(type)});
    return found ? found.mapped() : "";
  }

  bool is(std::string_view kind, const Sample& sample) const {
    return rows_.contains({sample.row, std::string(kind)});
  }

  void give_back(const std::function<bool(Peer, const Sample&)>& which) {
    std::erase_if(kept_, [&](const Send& send) {
      if (!which(send.peer, std::get<Generate>(send.envelope.body).samples.front())) {
        return false;
      }
      queue_.emplace_back(
          Received{send.peer, Envelope::reply(*send.envelope.id, answer(send.peer, send.envelope.body, ""))});
      return true;
    });
  }

  /// Returns whether the engine keeps the request.
  bool hear(const Send& send, const Generate& generate) {
    std::vector<Sample>& burst = bursts_[send.peer];
    burst.insert(burst.end(), generate.samples.begin(), generate.samples.end());
    if (!generate.more) {
      show(fmt::format("{} <- {}", name_of(send.peer), describe(std::exchange(burst, {}), !is_plain_)));
    }
    if (generate.samples.empty() || !is("long", generate.samples.front())) {
      return false;
    }
    kept_.push_back(send);
    return true;
  }

  Event ask(Peer peer, Message body) {
    return Received{peer, Envelope::request(last_id_ = next(last_id_), std::move(body))};
  }

  void react(const LaunchWorker& launch) {
    show(fmt::format("launch worker {}", launch.index));
    const Peer worker{PeerRole::worker, launch.index};
    Hello hello{worker.role, worker.index};
    if (host_size_ > 0) {
      hello.address = {worker.index, std::to_string(worker.index / host_size_)};
    }
    running_.insert(worker.index);
    (quirk(worker, "launch") == "mute" ? held_back_ : queue_).push_back(ask(worker, hello));
  }

  void react(LaunchTask /*launch*/) {
    show("launch the task process");
    queue_.push_back(ask({PeerRole::task}, Hello{PeerRole::task}));
  }

  void react(const Dismiss& dismissal) {
    show("dismiss " + name_of(dismissal.peer));
    if (dismissal.peer.role == PeerRole::worker) {
      running_.erase(dismissal.peer.index);
    }
    (quirk(dismissal.peer, "dismiss") == "mute" ? held_back_ : queue_).emplace_back(Gone{dismissal.peer});
  }

  void react(const StrikeChild& strike) {
    show(fmt::format("{} {}", name_of(strike.blow), name_of(strike.peer)));
  }

  void react(const Send& send) {
    const auto& [peer, envelope] = send;
    if (std::holds_alternative<TakePrompts>(envelope.body) && hidden_until_step_ == committed_) {
      hidden_until_step_ = -1;
    }
    std::string line = fmt::format("{} <- {}", name_of(peer), describe(envelope.body));
    if (std::holds_alternative<WakeUp>(envelope.body)) {
      const int device = peer.role == PeerRole::trainer ? placement_.device_of(peer.index) : peer.index;
      line += fmt::format("  [{}]", core_->lease(device).describe());
    }
    const auto* generate = std::get_if<Generate>(&envelope.body);
    if (generate == nullptr) {
      show(line);
    } else if (hear(send, *generate)) {
      return;
    }
    if (const auto* pause = std::get_if<PauseGeneration>(&envelope.body); pause != nullptr && pause->abort) {
      give_back([&](Peer holder, const Sample& /*sample*/) { return holder == send.peer; });
    } else if (std::holds_alternative<StopEngine>(envelope.body)) {
      std::erase_if(kept_, [&](const Send& kept) { return kept.peer == send.peer; });
    }
    const std::string quirk = this->quirk(peer, type_of(envelope.body));
    if (quirk == "mute" && generate != nullptr && generate->more) {
      quirks_[{peer, "generate"}] = quirk;
    }
    std::deque<Event>& queue = quirk == "mute" ? held_back_ : queue_;
    if (const auto* update = std::get_if<UpdateWeights>(&envelope.body)) {
      installed_[peer.index] = format_as(update->version);
      queue_.emplace_back(Received{peer, Envelope::notice(PhaseStarted{update->version, Phase::copy})});
      queue_.emplace_back(Received{peer, Envelope::notice(PhaseEnded{update->version, Phase::copy})});
    }
    if (envelope.id) {
      Message reply = quirk == "break" || quirk == "refuse"
                          ? Error{quirk == "break" ? ErrorCode::failed : ErrorCode::refused, "it broke"}
                          : answer(peer, envelope.body, quirk);
      queue.emplace_back(Received{peer, Envelope::reply(*envelope.id, std::move(reply))});
    }
    if (const auto* start = std::get_if<Start>(&envelope.body); start != nullptr && start->trainer) {
      queue.push_back(ask({PeerRole::trainer, *start->trainer}, Hello{PeerRole::trainer, *start->trainer}));
    } else if (peer.role == PeerRole::trainer && envelope.reply_to) {
      queue.push_back(next_from_trainer(peer, envelope.body, quirk));
    }
  }

  Event next_from_trainer(Peer peer, const Message& reply, std::string_view quirk) {
    // Each rank has a shard of its own, and some tensors that all ranks hold.
    const auto shard = static_cast<std::uint64_t>(peer.index);
    const std::vector<Fingerprint> fingerprints{{shard, shard}, {99, quirk == "differ" ? 1U : 0U}};
    if (const auto* welcome = std::get_if<Welcome>(&reply)) {
      return ask(peer, Publish{welcome->version, {}, fingerprints, saves_, saves_});
    }
    if (const auto* batch = std::get_if<Batch>(&reply)) {
      for (const Group& group : batch->groups) {
        EXPECT_EQ(group.samples.back().logprobs.at(0), -1) << "these are not rank 0's samples";
      }
      return ask(peer, Publish{Version{batch->step},
                               {{kLogprobDiff, quirk == "lie" ? 0.5 : 0.01}},
                               fingerprints,
                               saves_,
                               saves_});
    }
    if (std::holds_alternative<Finished>(reply)) {
      finished_ = true;
      return ask(peer, Leave{});
    }
    if (const auto* error = std::get_if<Error>(&reply)) {
      return error->code == ErrorCode::refused ? Event(Tick{}) : Exited{peer, false, "exited with status 1"};
    }
    if (finished_) {
      return Exited{peer, true, "exited with status 0"};
    }
    committed_ = std::max(committed_, 0);
    return ask(peer, NextBatch{});
  }

  Message answer(Peer peer, const Message& request, std::string_view quirk) const {
    const bool lie = quirk == "lie";
    const int rank = placement_.engine_rank_on(peer.index);
    if (const auto* take = std::get_if<TakePrompts>(&request)) {
      Prompts prompts;
      for (int index = 0; index < take->count; ++index) {
        prompts.prompts.push_back({take->position + index, {1, 2}});
      }
      return prompts;
    }
    if (const auto* generate = std::get_if<Generate>(&request)) {
      Samples done{generate->samples};
      for (Sample& sample : done.samples) {
        sample.response.push_back(quirk == "differ" ? 4 : 3);
        sample.logprobs.push_back(static_cast<float>(-1 - rank));
        sample.versions.push_back(installed_.at(peer.index) - (lie ? 1 : 0));
        sample.finish = is("long", sample) || quirk == "cut" ? Finish::aborted : Finish::stop;
      }
      return done;
    }
    if (const auto* score = std::get_if<Score>(&request)) {
      Scores scores{std::vector(lie ? 1 : score->samples.size(), 0.25)};
      scores.rewards.front() += has_signal_ ? 1 : 0;
      scores.filtered = is("filtered", score->samples.front());
      if (is("error", score->samples.front())) {
        scores.outcomes = std::vector(score->samples.size(), RewardOutcome::error);
        scores.cause = "it raised";
      }
      return scores;
    }
    if (std::holds_alternative<Prepare>(request)) {
      return Prepared{.inputs = lie ? std::vector<Input>{{"data.path", "other"}} : std::vector<Input>()};
    }
    if (std::holds_alternative<SaveCheckpoint>(request)) {
      return CheckpointSaved{{{name_of(peer), 1}}};
    }
    return std::holds_alternative<UpdateWeights>(request) ? Message(Updated{10 * rank + (lie ? 8 : 7)})
                                                          : Ok{};
  }

  void react(const StepRecord& record) {
    committed_ = record.step;
    show(fmt::format("step {}: rows {}, versions {} to {}, reward {}", record.step,
                     fmt::join(record.rows, " "), record.oldest_version, record.newest_version,
                     *record.metrics.at("reward/mean")));
  }
  void react(const LeaseRecord& record) {
    if (shows_leases_) {
      std::vector<const char*> held;
      std::ranges::transform(record.held, std::back_inserter(held),
                             [](Holding holding) { return name_of(holding); });
      show(fmt::format("  device {}: {}", record.device, fmt::join(held, ", ")));
    }
  }
  void react(const FilteredRecord& record) { show(fmt::format("filtered: row {}", record.row)); }
  void react(const EvalRecord& record) {
    show(fmt::format("version {} on {}: pass@1 {}, pass@2 {}", record.version, record.set,
                     *record.metrics.at("pass@1"), *record.metrics.at("pass@2")));
  }
  void react(const Alarm& alarm) { show("alarm: " + alarm.message); }
  void react(const End& end) { lines_.push_back("end: " + end.failure.value_or("done")); }
  void react(const PhaseRecord& record) {
    if (shows_records_) {
      show(fmt::format("record: engine {}, worker {}, {}", record.engine, record.worker,
                       name_of(record.phase.phase)));
    }
  }
  void react(const UpdateRecord& record) {
    if (shows_records_) {
      show(fmt::format("record: engine {}, worker {}, version {}, digest {}", record.engine, record.worker,
                       record.version, record.updated.digest.value()));
    }
  }
  void react(const RecoveryRecord& record) {
    show(fmt::format("{} for {}{}, version {}: {}", name_of(record.remedy), name_of(record.peer),
                     record.excused ? " (excused)" : "", record.version, record.reason));
  }
  void react(const DeviceRecord& record) {
    show(fmt::format("device {}: {}", record.device, name_of(record.change)));
  }
  void react(const CatchUpRecord& record) {
    show(fmt::format("engine {}, version {}: {}", record.engine, record.version,
                     record.failure.value_or("caught up")));
  }
  void react(const Checkpoint& checkpoint) {
    show(fmt::format("checkpoint {}: position {}, {} files", checkpoint.version, checkpoint.position,
                     checkpoint.files.size()));
    for (const CarriedGroup& group : checkpoint.carried) {
      show(fmt::format("  carries {}, with tokens of versions [{}]", group.position,
                       fmt::join(group.samples.front().versions, " ")));
    }
  }
  void react(const Fault& fault) { show(fmt::format("fault: {}", name_of(fault.action))); }
  void react(const UnfiredFault& unfired) {
    show(fmt::format("never fired: {}", name_of(unfired.fault.action)));
  }
  void react(const Record& record) {
    std::visit([this](const auto& alternative) { react(alternative); }, record);
  }
  void react(const auto& /*effect*/) {}

  Placement placement_{};
  std::optional<Core> core_;
  Instant now_;
  RequestId last_id_{};
  std::deque<Event> queue_;
  std::deque<Event> held_back_;
  std::map<std::pair<Peer, std::string>, std::string> quirks_;
  std::map<int, int> installed_;
  std::set<std::pair<std::uint64_t, std::string>> rows_;
  std::map<Peer, std::vector<Sample>> bursts_;
  std::vector<Send> kept_;
  int host_size_ = 0;
  std::set<int> running_;
  bool is_plain_ = true;
  bool saves_ = false;
  int committed_ = -1;
  int hidden_until_step_ = -1;
  bool shows_records_ = false;
  bool shows_leases_ = false;
  bool has_signal_ = false;
  bool finished_ = false;
  Lines lines_;
};

class CoreScenario : public testing::TestWithParam<std::string> {};

TEST_P(CoreScenario, Runs) {
  World world;
  scenario::check(GetParam(), [&](const Words& words) { return world.execute(words); });
}

INSTANTIATE_TEST_SUITE_P(Coordinator, CoreScenario,
                         testing::ValuesIn(scenario::scripts_in("tests/core/scenarios")),
                         scenario::test_name);

}  // namespace
}  // namespace baton::core
