#pragma once

#include <chrono>
#include <functional>

#include "tests/faults/events.hpp"
#include "tests/faults/processes.hpp"

namespace baton::faults {

inline constexpr int kSteps = 30;
inline constexpr int kPromptsPerStep = 4;
/// So an epoch ends within a step.
inline constexpr int kRows = 22;

/// What decides the weights that a job ends with.
struct Recipe {
  std::string config = "quickstart.yaml";
  Words overrides;
  int engine_ranks = 1;
  int max_staleness = 0;

  auto operator<=>(const Recipe&) const = default;
};

/// Two engines and a trainer rank, each with a worker of its own.
inline const Recipe kTwoEngines{
    .overrides = {"cluster.devices=3", "cluster.placement=separate", "cluster.trainer_devices=1"}};
inline const Recipe kInt4{.config = "quickstart-int4.yaml"};

/// BATON_PROGRAMS, or else .venv/bin.
std::filesystem::path programs();
/// On the clock of events.jsonl.
double now();

/// The real `baton` on a tiny job, in a folder of its own that outlasts only a failed test. Each wait throws
/// if the job ends first, or after some minutes.
class Job {
 public:
  explicit Job(Recipe recipe = {}, const Words& overrides = {}, const std::string& name = "job");
  ~Job();

  const Recipe& recipe() const { return recipe_; }
  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path run_dir() const { return folder_ / "run"; }
  const Events& events() { return log_.read(); }

  /// `baton run`, which resumes if it has run before.
  void start(const Words& overrides = {}, const std::filesystem::path& baton = programs() / "baton");
  void signal(int number) { running_->signal(number); }
  /// Waits for it to end, and expects that no process of the job is left.
  Outcome finish();
  Outcome run(const Words& overrides = {});

  /// `baton run` or `baton check`, beside one that may be running.
  Outcome command(const std::string& verb, const Words& overrides = {}) const;
  Outcome status() const;

  void await(const std::string& what, const std::function<bool()>& condition);
  /// The first such event since `start`, or since the last that was awaited.
  Event await_event(const std::string& kind, const std::string& fields = "{}");

  /// Scoring waits once this step is done, so that a test can act at a known point, however slow it is.
  void hold_after(int step) const;
  void await_held();
  void release() const;

  std::vector<Process> processes() const;
  /// The one whose command holds these words.
  pid_t process(const std::string& words) const;

 private:
  Words command_line(const std::filesystem::path& baton, const std::string& verb,
                     const Words& overrides) const;
  Outcome run_aside(const Words& command) const;

  Recipe recipe_;
  std::filesystem::path root_;
  std::filesystem::path folder_;
  Words overrides_;
  EventLog log_;
  std::size_t awaited_ = 0;
  int runs_ = 0;
  std::optional<Child> running_;
};

}  // namespace baton::faults
