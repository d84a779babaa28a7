#include "tests/coordinator/scripted_runs.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "process/new_folder.hpp"

namespace baton::coordinator {

using protocol::Version;

void ScriptedRuns::SetUp() {
  root_ = fs::canonical(process::make_new_folder(fs::temp_directory_path() / "baton-runs"));
  folder_ = root_ / "run";
  for (const char* file : {"tiny/config.json", "prompts.jsonl", "rewards.py"}) {
    write(root_ / file, "{}");
  }
  write(root_ / "job.yaml",
        "{model: {path: tiny}, data: {path: prompts.jsonl}, reward: {function: rewards.py:score},\n"
        " schedule: {steps: 5, checkpoint_every: 2}}");
}

job::LoadedJob ScriptedRuns::load(const Overrides& overrides) const {
  Overrides all{"run_dir=" + folder_.string()};
  all.insert(all.end(), overrides.begin(), overrides.end());
  return job::load_job(root_ / "job.yaml", all);
}

void ScriptedRuns::play(const job::LoadedJob& loaded, const Script& script) const {
  RunFolder folder(loaded);
  folder.accept(inputs_);
  if (folder.is_done()) {
    fmt::print("done already\n");
    return;
  }
  for (const std::string& note : folder.begin()) {
    fmt::print("{}\n", note);
  }
  Recorder recorder(folder, {.job = loaded.job});
  try {
    script(folder, recorder);
  } catch (const std::exception& error) {
    recorder(core::End{.failure = error.what()});
  }
  recorder.conclude();
}

ScriptedRuns::Script ScriptedRuns::steps_of(const job::Job& job, int fails_after) {
  return [job, fails_after](RunFolder& folder, Recorder& recorder) {
    const core::History& history = folder.history();
    for (std::size_t fault = history.fired_faults.size(); fault < job.faults.size(); ++fault) {
      recorder(job.faults[fault]);
    }
    for (int step = history.checkpoint ? format_as(history.checkpoint->version) : 0; step != fails_after;) {
      if (step == job.schedule.steps) {
        write(job.run_dir / "model.partial/config.json", "{}");
        write(job.run_dir / "model.partial/weights", std::to_string(step));
        fs::rename(job.run_dir / "model.partial", core::final_model_folder(job));
        recorder(core::End{});
        return;
      }
      recorder(step_record(++step));
      if (step % job.schedule.checkpoint_every == 0 || step == job.schedule.steps) {
        recorder(core::CheckpointBegun{Version{step}});
        recorder(save(job, step));
      }
    }
    recorder(core::End{.failure = "the script failed"});
  };
}

ScriptedRuns::Outcome ScriptedRuns::run(const Overrides& overrides, int fails_after) const {
  return run_script(overrides, steps_of(load(overrides).job, fails_after));
}

ScriptedRuns::Outcome ScriptedRuns::run_script(const Overrides& overrides, const Script& script) const {
  const job::LoadedJob loaded = load(overrides);
  Outcome outcome{0};
  testing::internal::CaptureStdout();
  try {
    play(loaded, script);
  } catch (const job::BadInput& error) {
    outcome = {2, error.what()};
  } catch (const std::exception& error) {
    outcome = {1, error.what()};
  }
  outcome.text.insert(0, testing::internal::GetCapturedStdout());
  return outcome;
}

void ScriptedRuns::expect_refused(const Overrides& overrides,
                                  const testing::Matcher<std::string>& message) const {
  const auto before = contents();
  const Outcome outcome = run(overrides);
  EXPECT_EQ(outcome.status, 2) << outcome.text;
  EXPECT_THAT(outcome.text, message);
  EXPECT_TRUE(contents() == before) << "the folder has changed: " << outcome.text;
}

core::StepRecord ScriptedRuns::step_record(int step) {
  core::StepRecord record{step, {7, 8}, step - 1, step - 1, {}, {40, 38}};
  for (const char* name :
       {"reward/mean", "time/step_s", "time/rollout_s", "time/reward_s", "time/train_s", "time/update_s"}) {
    record.metrics[name] = 10;
  }
  return record;
}

core::Checkpoint ScriptedRuns::save(const job::Job& job, int step) {
  core::Checkpoint checkpoint{Version{step},
                              std::uint64_t{16} * step,
                              {{0, ~std::uint64_t{0}}, {1, step}},
                              {{"rank-0/weights", 100}, {"rank-0/optimizer", 200}}};
  for (const protocol::StoredFile& file : checkpoint.files) {
    write(core::checkpoint_folder(job, checkpoint.version) / file.name, std::string(file.bytes, 'w'));
  }
  if (job.schedule.max_staleness > 0 && step < job.schedule.steps) {
    const protocol::Sample begun{1,
                                 7,
                                 ~std::uint64_t{0},
                                 {1, 2},
                                 {3, 4, 5},
                                 {-0.1F, 0, -1e-42F},
                                 {step - 1, protocol::kNotSampled, step - 1},
                                 protocol::Finish::aborted};
    checkpoint.carried = {
        {checkpoint.position - 9, Version{step - 1}, 1, {begun, {}}, {"a \"note\"\n\u00e9", ""}},
        {checkpoint.position - 1, std::nullopt, 0, {{}}, {}}};
  }
  return checkpoint;
}

pid_t ScriptedRuns::start_process(const std::function<int()>& work) {
  std::fflush(stdout);
  const pid_t process = ::fork();
  if (process == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      ::_exit(std::freopen("/dev/null", "w", stdout) != nullptr ? work() : EXIT_FAILURE);
    } catch (const std::exception& error) {
      std::fputs(error.what(), stderr);
      ::_exit(EXIT_FAILURE);
    }
  }
  return process;
}

int ScriptedRuns::exit_status_of(pid_t process) {
  int status = 0;
  ::waitpid(process, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void ScriptedRuns::write(const fs::path& file, std::string_view text) {
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << text;
}

std::string ScriptedRuns::read(const fs::path& name) const { return read_text(folder_ / name).value_or(""); }

std::vector<std::string> ScriptedRuns::events(const std::string& name) const {
  const std::string mark = fmt::format(R"("event": "{}", )", name);
  std::vector<std::string> rows;
  std::istringstream lines(read("events.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    if (const auto found = line.find(mark); found != std::string::npos) {
      line.pop_back();
      rows.push_back(line.substr(found + mark.size()));
    }
  }
  return rows;
}

std::vector<std::string> ScriptedRuns::checkpoints() const {
  std::vector<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder_ / "checkpoints")) {
    names.push_back(entry.filename());
  }
  std::ranges::sort(names);
  return names;
}

std::map<fs::path, std::string> ScriptedRuns::contents() const {
  std::map<fs::path, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
    files[entry] = entry.is_directory() ? "" : read(entry);
  }
  return files;
}

}  // namespace baton::coordinator
