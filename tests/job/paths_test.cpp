#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Paths = JobFolder;

TEST_F(Paths, InAFileTheyAreRelativeToTheFile) {
  const LoadedJob loaded = load(kMinimal + "run_dir: ../out/\ntrainer: {command: [python, loop.py]}");
  const Job& job = loaded.job;
  EXPECT_EQ(job.run_dir.native(), root_ / "out");
  EXPECT_EQ(given_text(loaded, "/model/path"), root_ / "jobs/tiny");
  EXPECT_EQ(given_text(loaded, "/data/path"), root_ / "jobs/prompts.jsonl");
  EXPECT_EQ(given_text(loaded, "/reward/function"), root_ / "jobs/rewards.py:score");
  EXPECT_EQ(job.trainer.working_directory, root_ / "jobs");
}

TEST_F(Paths, InAnOverrideTheyAreRelativeToTheCurrentFolder) {
  write("my données/a b.jsonl", "");
  const LoadedJob loaded =
      load(kMinimal, {"data={path: my données/a b.jsonl}", "run_dir=out", "trainer.command=[python]"});
  const Job& job = loaded.job;
  EXPECT_EQ(given_text(loaded, "/data/path"), root_ / "my données/a b.jsonl");
  EXPECT_EQ(job.run_dir, root_ / "out");
  EXPECT_EQ(job.trainer.working_directory, root_);
  EXPECT_EQ(given_text(loaded, "/model/path"), root_ / "jobs/tiny");
}

TEST_F(Paths, TheDefaultRunFolderIsUnderTheCurrentOne) {
  write("jobs/sort {v2}.yaml", kMinimal);
  EXPECT_EQ(load_job("jobs/sort {v2}.yaml", {}).job.run_dir, root_ / "runs/sort {v2}");
}

TEST_F(Paths, ATildeIsTheHomeFolder) {
  const char* const home = std::getenv("HOME");
  if (home == nullptr) {
    GTEST_SKIP() << "HOME is not set";
  }
  EXPECT_EQ(load(kMinimal + "run_dir: ~/baton-run").job.run_dir, fs::weakly_canonical(home) / "baton-run");
}

TEST_F(Paths, DotsFollowALinkedFolderAndALinkedFileKeepsItsName) {
  write("store/blob", "");
  fs::create_directories("store/deep");
  fs::create_directory_symlink(root_ / "store/deep", "link");
  fs::create_symlink("blob", "store/rows.jsonl");
  EXPECT_EQ(given_text(load(kMinimal, {"data.path=link/../rows.jsonl"}), "/data/path"),
            root_ / "store/rows.jsonl");
}

TEST_F(Paths, AModelIsAFolderIfOneExistsAndOtherwiseAHubId) {
  EXPECT_EQ(given_text(load(kMinimal, {"model.path=jobs/tiny"}), "/model/path"), root_ / "jobs/tiny");
  for (const std::string id : {"distilgpt2", "Qwen/Qwen2.5-0.5B_x"}) {
    EXPECT_EQ(given_text(load(kMinimal, {"model.path=" + id}), "/model/path"), id);
  }
  for (const std::string text : {"./tiny", "/no/such", "a/b/c", "a b", "a/", "a--b", "https://host/a"}) {
    EXPECT_THAT(refusal(kMinimal, {"model.path=" + text}), HasSubstr("is not a hub id")) << text;
  }
}

TEST_F(Paths, DataIsAFileAFolderOrAHubIdWithPerhapsARangeOfRows) {
  write("odd@[x]", "");
  for (const std::string text : {"jobs", "jobs@[:-1]", "jobs/prompts.jsonl@[10:20]", "odd@[x]"}) {
    EXPECT_EQ(given_text(load(kMinimal, {"data.path=" + text}), "/data/path"), root_ / text);
  }
  for (const std::string id : {"openai/gsm8k", "owner/set-v0.1@[5:]"}) {
    EXPECT_EQ(given_text(load(kMinimal, {"data.path=" + id}), "/data/path"), id);
  }
  for (const std::string slip : {"gsm8k", "jobs/gsm8k", "gone/rows.parquet", "./a/b", "gone.jsonl@[0:1]"}) {
    EXPECT_THAT(refusal(kMinimal, {"data.path=" + slip}), HasSubstr("does not exist")) << slip;
  }
  for (const std::string rows : {"@[5]", "@[]", "@[-:1]", "@[0:9:2]", "@[0:10%]"}) {
    EXPECT_THAT(refusal(kMinimal, {"data.path=jobs" + rows}), HasSubstr("is not a range of rows")) << rows;
  }
}

TEST_F(Paths, WhatIsMissingOrOfTheWrongKindIsNamed) {
  const auto in_root = [&](const char* key, const char* path, const char* fault) {
    return fmt::format(R"({}: "{}" {})", key, (root_ / path).native(), fault);
  };
  expect_overrides_refused({
      {"data.path=prompts.jsonl",
       in_root("data.path", "prompts.jsonl",
               "does not exist. A path in an override is relative to the current folder")},
      {"data.path=/dev/null", R"(data.path: "/dev/null" is not a file)"},
      {"model.path=jobs", in_root("model.path", "jobs", "is not a folder with a config.json")},
      {"reward.function=gone.py:score", in_root("reward.function", "gone.py", "does not exist")},
      {"run_dir=jobs/rewards.py", in_root("run_dir", "jobs/rewards.py", "is not a folder")},
      {"reward.function=jobs/rewards.py",
       R"(reward.function: "jobs/rewards.py" does not name a Python file and a function)"},
      {"reward.function=rewards:score", R"(reward.function: "rewards:score" does not name)"},
      {"reward.function=jobs/rewards.py:f()", R"-(reward.function: "jobs/rewards.py:f()" does not name)-"},
      {"data.path=" + std::string(5000, 'a'), "data.path: cannot look up"},
  });
}

TEST_F(Paths, NoFolderIsNamedAfterAVariableOrCurlyQuotes) {
  expect_lines_refused({
      {"run_dir: $SCRATCH/a", R"(5: run_dir: "$SCRATCH/a" has a variable)"},
      {"run_dir: runs/a-${seed}", R"(5: run_dir: "runs/a-${seed}" has a variable)"},
      {"run_dir: “a”", R"(5: run_dir: "“a”" is in curly quotes)"},
  });
}

}  // namespace
}  // namespace baton::job
