#include "tests/faults/job.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <csignal>
#include <thread>

#include "process/new_folder.hpp"

namespace baton::faults {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// For any one thing to happen. It only keeps a broken test from waiting for ever.
constexpr auto kPatience = 5min;
/// Five times what Baton promises, as the machine may be busy.
constexpr auto kPatienceForOrphans = 25s;

bool comes_true(std::chrono::seconds patience, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

std::string first_lines(const std::string& text, int count) {
  std::size_t end = 0;
  for (int line = 0; line < count; ++line) {
    end = text.find('\n', end) + 1;
  }
  return text.substr(0, end);
}

/// Tells the reward where its job is, and marks every process of the job.
std::string mark_of(const fs::path& folder) { return "BATON_TEST_FOLDER=" + folder.string(); }

void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

}  // namespace

fs::path programs() {
  const char* folder = std::getenv("BATON_PROGRAMS");
  return fs::absolute(folder != nullptr ? folder : ".venv/bin");
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Job::Job(Recipe recipe, const Words& overrides, const std::string& name)
    : recipe_(std::move(recipe)),
      root_(process::make_new_folder(fs::temp_directory_path() / "faults")),
      folder_(root_ / name),
      overrides_{"run_dir=" + run_dir().string(),
                 "data.path=" + (folder_ / "prompts.jsonl").string(),
                 "reward={function: 'tests/faults/python/reward.py:score', timeout: 10m}",
                 fmt::format("rollout.prompts={}", kPromptsPerStep),
                 "rollout.samples_per_prompt=4",
                 fmt::format("schedule.steps={}", kSteps),
                 fmt::format("schedule.max_staleness={}", recipe_.max_staleness),
                 "cluster.device=cpu"},
      log_(run_dir() / "events.jsonl") {
  append(overrides_, recipe_.overrides);
  append(overrides_, overrides);
  fs::create_directories(folder_);
  write_file(folder_ / "prompts.jsonl", first_lines(read_file("configs/quickstart/prompts.jsonl"), kRows));
}

Job::~Job() {
  running_.reset();
  for (const Process& process : processes()) {
    ::kill(process.pid, SIGKILL);
  }
  if (testing::Test::HasFailure() || std::uncaught_exceptions() > 0) {
    std::cout << "The job's files are in " << folder_.string() << '\n';
  } else {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }
}

Words Job::command_line(const fs::path& baton, const std::string& verb, const Words& overrides) const {
  // One thread, since the last bit of a sum depends on how many share it.
  Words words{"env", mark_of(folder_), "OMP_NUM_THREADS=1",
              "PYTHONPATH=" + fs::absolute("tests/faults/python").string()};
  append(words, {baton, verb, "configs/" + recipe_.config});
  append(words, overrides_);
  append(words, overrides);
  return words;
}

void Job::start(const Words& overrides, const fs::path& baton) {
  awaited_ = events().size();
  running_.emplace(command_line(baton, "run", overrides), folder_ / fmt::format("output-{}.txt", ++runs_));
}

Outcome Job::finish() {
  for (std::size_t seen = events().size(); !running_->has_ended(); seen = events().size()) {
    await("the job to end", [&] { return running_->has_ended() || events().size() > seen; });
  }
  Outcome outcome = running_->outcome();
  if (outcome.status < 0) {
    comes_true(kPatienceForOrphans, [&] { return processes().empty(); });
  }
  for (const Process& process : processes()) {
    ADD_FAILURE() << "the job left a process: " << process.command;
  }
  return outcome;
}

Outcome Job::run(const Words& overrides) {
  start(overrides);
  return finish();
}

Outcome Job::command(const std::string& verb, const Words& overrides) const {
  return run_aside(command_line(programs() / "baton", verb, overrides));
}

Outcome Job::status() const { return run_aside({programs() / "baton", "status", run_dir()}); }

Outcome Job::run_aside(const Words& command) const {
  Child child(command, folder_ / "aside.txt");
  if (!comes_true(kPatience, [&] { return child.has_ended(); })) {
    throw std::runtime_error("a command did not end:\n" + child.outcome().output);
  }
  return child.outcome();
}

void Job::await(const std::string& what, const std::function<bool()>& condition) {
  bool met = false;
  comes_true(kPatience, [&] {
    const bool ended = running_->has_ended();
    met = condition();
    return met || ended;
  });
  if (!met) {
    throw std::runtime_error(fmt::format("waited in vain for {}:\n{}", what, running_->outcome().output));
  }
}

Event Job::await_event(const std::string& kind, const std::string& fields) {
  await(fmt::format("the event {} {}", kind, fields), [&] {
    const Events& all = events();
    while (awaited_ < all.size()) {
      if (all[awaited_++].is(kind, fields)) {
        return true;
      }
    }
    return false;
  });
  return events()[awaited_ - 1];
}

void Job::hold_after(int step) const { write_file(folder_ / "hold", std::to_string(step)); }

void Job::await_held() {
  // The reward writes it again and again. The first may be from before the hold was last moved.
  for (int sign = 0; sign < 2; ++sign) {
    fs::remove(folder_ / "held");
    await("the reward to hold the job", [&] { return fs::exists(folder_ / "held"); });
  }
}

void Job::release() const { fs::remove(folder_ / "hold"); }

std::vector<Process> Job::processes() const { return processes_with(mark_of(folder_)); }

pid_t Job::process(const std::string& words) const {
  std::vector<Process> found = processes();
  std::erase_if(found, [&](const Process& each) { return each.command.find(words) == std::string::npos; });
  if (found.size() != 1) {
    throw std::runtime_error(fmt::format("{} processes run '{}'", found.size(), words));
  }
  return found.front().pid;
}

}  // namespace baton::faults
