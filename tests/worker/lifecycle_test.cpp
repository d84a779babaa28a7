// Runs the scripts in scenarios/. The engine's side does each step at once, unless a script says otherwise:
//
//   worker [config=JSON] [asleep] [no_digest] [no_probe] [shadow] [fault=PHASE:VERSION:ACTION[:ROLE]]
//   pause_generation V [abort] | update_weights V | continue_generation V | sleep V TAG... [keep]
//   wake_up V TAG... | generate | status | drop_shadow | quietly COMMAND... | install V
//   break ACTION | stall ACTION | unstall | wait SECONDS | engine_dies

#include "worker/lifecycle.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "tests/scenario/scenario.hpp"

namespace baton::worker {
namespace {

using namespace protocol;
using scenario::has;
using scenario::Lines;
using scenario::parse;
using scenario::Words;

LifecycleSettings settings_from(const Words& words) {
  LifecycleSettings settings{
      0,
      {weights::parse_quantization_config(scenario::option(words, "config", "null")),
       !has(words, "no_digest"), !has(words, "no_probe"), has(words, "shadow")},
      has(words, "asleep"),
      std::chrono::seconds(60),
      {},
  };
  std::string fault = scenario::option(words, "fault", "");
  std::ranges::replace(fault, ':', ' ');
  std::string phase;
  std::string action;
  std::string role;
  if (int version = 0; std::istringstream(fault + " worker") >> phase >> version >> action >> role) {
    settings.faults.push_back(
        {parse<Phase>(phase), 0, Version{version}, parse<FaultAction>(action), 5, parse<PeerRole>(role)});
  }
  return settings;
}

Message request_from(const Words& words) {
  const std::string& verb = words[0];
  if (verb == "generate" || verb == "status") {
    return verb == "status" ? Message(Status{}) : Message(Generate{});
  }
  if (verb == "drop_shadow") {
    return DropShadow{};
  }
  const Version version{std::stoi(words.at(1))};
  std::vector<Tag> tags;
  for (const Tag tag : {Tag::weights, Tag::kv_cache, Tag::optimizer}) {
    if (has(words, name_of(tag))) {
      tags.push_back(tag);
    }
  }
  return std::map<std::string, Message>{{"pause_generation", PauseGeneration{version, has(words, "abort")}},
                                        {"update_weights", UpdateWeights{version}},
                                        {"continue_generation", ContinueGeneration{version}},
                                        {"sleep", Sleep{version, tags, has(words, "keep")}},
                                        {"wake_up", WakeUp{version, tags}}}
      .at(verb);
}

std::optional<std::string> describe(const Message& message) {
  if (const auto* ended = std::get_if<PhaseEnded>(&message)) {
    return fmt::format("phase {} {}{}", name_of(ended->phase), name_of(ended->status),
                       ended->seconds > 0 ? fmt::format(" after {}s", ended->seconds) : "");
  }
  if (const auto* fired = std::get_if<FaultFired>(&message)) {
    return fmt::format("fault {} at {}", name_of(fired->fault.action), name_of(fired->fault.at));
  }
  if (const auto* error = std::get_if<Error>(&message)) {
    return fmt::format("{}: {}", name_of(error->code), error->message);
  }
  if (const auto* status = std::get_if<WorkerStatus>(&message)) {
    return fmt::format("gate {}, version {}, phase {}, {} asleep", status->gate_open ? "open" : "shut",
                       status->version ? fmt::to_string(*status->version) : "none",
                       status->phase ? name_of(*status->phase) : "none", status->asleep.size());
  }
  return std::holds_alternative<PhaseStarted>(message) ? std::nullopt
                                                       : std::optional<std::string>(type_of(message));
}

class Stage {
 public:
  Lines execute(const Words& words) {
    const std::string& verb = words[0];
    if (verb == "worker") {
      lifecycle_.emplace(settings_from(words));
    } else if (verb == "install") {
      execute({"pause_generation", words[1]});
      execute({"update_weights", words[1]});
      return {execute({"continue_generation", words[1]}).back()};
    } else if (verb == "quietly") {
      return {execute({words.begin() + 1, words.end()}).back()};
    } else if (verb == "break" || verb == "stall") {
      (verb == "break" ? broken_ : stalling_) = parse<Action>(words[1]);
    } else if (verb == "unstall") {
      const StepId oldest = stalled_.front();
      stalled_.pop_front();
      deliver(StepEnded{oldest});
    } else if (verb == "wait") {
      now_ += std::chrono::seconds(std::stoi(words[1]));
      if (lifecycle_->next_tick().value_or(Instant::max()) <= now_) {
        deliver(Tick{has(words, "for_trainer") ? std::optional("the weights from trainer 0") : std::nullopt});
      }
    } else if (verb == "engine_dies") {
      deliver(EngineLost{"exited with status 1"});
    } else {
      deliver(Request{last_id_ = next(last_id_), request_from(words)});
    }
    return std::exchange(lines_, {});
  }

 private:
  void deliver(Event event) {
    for (const Effect& effect : lifecycle_->handle(now_, std::move(event))) {
      if (const auto* step = std::get_if<Perform>(&effect)) {
        perform(*step);
      } else if (const auto* report = std::get_if<Report>(&effect)) {
        if (auto line = describe(report->envelope.body)) {
          lines_.push_back(std::move(*line));
        }
      } else if (const auto* strike = std::get_if<StrikeEngine>(&effect)) {
        lines_.push_back(fmt::format("{} the engine", name_of(strike->blow)));
      } else {
        lines_.emplace_back(std::holds_alternative<Admit>(effect)   ? "admitted"
                            : std::holds_alternative<Crash>(effect) ? "crash"
                                                                    : "abandon");
      }
    }
  }

  void perform(const Perform& step) {
    lines_.push_back(fmt::format("do {}{}{}", name_of(step.action), step.arena == 1 ? " on arena 1" : "",
                                 step.sabotage ? " with the fault" : ""));
    if (step.action == stalling_) {
      stalling_.reset();
      stalled_.push_back(step.step);
    } else if (step.action == broken_) {
      broken_.reset();
      deliver(StepEnded{step.step, {"it broke"}});
    } else {
      deliver(StepEnded{step.step});
    }
  }

  std::optional<Lifecycle> lifecycle_;
  Instant now_;
  RequestId last_id_{};
  std::optional<Action> broken_;
  std::optional<Action> stalling_;
  std::deque<StepId> stalled_;
  Lines lines_;
};

class LifecycleScenario : public testing::TestWithParam<std::string> {};

TEST_P(LifecycleScenario, Runs) {
  Stage stage;
  scenario::check(GetParam(), [&](const Words& words) { return stage.execute(words); });
}

INSTANTIATE_TEST_SUITE_P(Worker, LifecycleScenario,
                         testing::ValuesIn(scenario::scripts_in("tests/worker/scenarios")),
                         scenario::test_name);

class EveryPhase : public testing::TestWithParam<Phase> {};

TEST_P(EveryPhase, AFailureKeepsTheGateShutUntilALaterUpdateSucceeds) {
  Stage stage;
  stage.execute({"worker", R"(config={"quant_method":"compressed-tensors"})",
                 fmt::format("fault={}:1:fail", name_of(GetParam()))});
  ASSERT_EQ(stage.execute({"install", "0"}), Lines{"ok"});
  const std::vector<Words> turn{{"sleep", "1", "weights", "kv_cache"},
                                {"wake_up", "1", "weights"},
                                {"pause_generation", "1"},
                                {"update_weights", "1"},
                                {"wake_up", "1", "kv_cache"},
                                {"continue_generation", "1"}};
  const auto failed = std::ranges::find_if(
      turn, [&](const Words& words) { return stage.execute(words).back().starts_with("failed"); });
  ASSERT_NE(failed, turn.end());

  stage.execute({"wake_up", "1", "weights", "kv_cache"});
  for (const Words& words :
       {Words{"generate"}, Words{"continue_generation", "0"}, Words{"continue_generation", "1"}}) {
    const Lines lines = stage.execute(words);
    ASSERT_EQ(lines.size(), 1);
    EXPECT_TRUE(lines[0].starts_with("refused")) << lines[0];
    EXPECT_NE(lines[0].find(fmt::format("worker 0 failed in phase {}", name_of(GetParam()))),
              std::string::npos);
  }
  EXPECT_EQ(stage.execute({"install", "1"}), Lines{"ok"});
  EXPECT_EQ(stage.execute({"generate"}), Lines{"admitted"});
}

INSTANTIATE_TEST_SUITE_P(Worker, EveryPhase,
                         testing::Values(Phase::pause, Phase::flush, Phase::restore, Phase::copy,
                                         Phase::finalize, Phase::verify, Phase::continue_generation,
                                         Phase::sleep, Phase::wake),
                         [](const auto& phase) { return name_of(phase.param); });

}  // namespace
}  // namespace baton::worker
