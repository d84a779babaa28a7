#pragma once

#include <gtest/gtest.h>

#include <boost/json/value.hpp>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/job/load.hpp"

namespace baton::job {

using Overrides = std::vector<std::string>;

/// The required keys, on lines 1 to 4.
inline const std::string kMinimal =
    "model: {path: tiny}\n"
    "data: {path: prompts.jsonl}\n"
    "reward: {function: rewards.py:score}\n"
    "schedule: {steps: 3}\n";

/// What Python is given for a key, such as "/data/path".
boost::json::value given(const LoadedJob& loaded, std::string_view pointer);
std::string given_text(const LoadedJob& loaded, std::string_view pointer);

/// Runs a test in a scratch folder whose jobs/ holds a model, prompts and a reward.
class JobFolder : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  static void write(const std::filesystem::path& file, std::string_view text);

  /// Saves `text` as jobs/job.yaml and loads it.
  static LoadedJob load(const std::string& text, const Overrides& overrides = {});

  /// The message that the job is refused with, or "accepted".
  static std::string refusal(const std::string& text, const Overrides& overrides = {});
  static std::string refusal_of_file(const std::filesystem::path& file, const Overrides& overrides = {});

  struct Case {
    std::string input;
    /// How the message starts.
    std::string message;
  };

  /// Each input, added to kMinimal from line 5, has exactly one problem. Messages start at the line number.
  static void expect_lines_refused(std::initializer_list<Case> cases);
  /// Each input, as an override to kMinimal, has exactly one problem. Messages start after its text.
  static void expect_overrides_refused(std::initializer_list<Case> cases);

  std::filesystem::path root_;

 private:
  std::filesystem::path previous_folder_;
};

}  // namespace baton::job
