#include "tests/job/job_folder.hpp"

#include <boost/json/parse.hpp>
#include <fstream>

#include "process/new_folder.hpp"

namespace baton::job {
namespace {

namespace fs = std::filesystem;

void expect_one_problem(const std::string& message, const std::string& start) {
  EXPECT_TRUE(message.starts_with(start) && message.find('\n') == std::string::npos)
      << "wanted: " << start << "\n   got: " << message;
}

}  // namespace

boost::json::value given(const LoadedJob& loaded, std::string_view pointer) {
  return boost::json::parse(loaded.json).at_pointer(pointer);
}

std::string given_text(const LoadedJob& loaded, std::string_view pointer) {
  return std::string(given(loaded, pointer).as_string());
}

void JobFolder::SetUp() {
  root_ = fs::canonical(process::make_new_folder(fs::temp_directory_path() / "baton-job"));
  previous_folder_ = fs::current_path();
  fs::current_path(root_);
  write("jobs/tiny/config.json", "{}");
  write("jobs/prompts.jsonl", "");
  write("jobs/rewards.py", "");
}

void JobFolder::TearDown() {
  fs::current_path(previous_folder_);
  fs::remove_all(root_);
}

void JobFolder::write(const fs::path& file, std::string_view text) {
  fs::create_directories(fs::absolute(file).parent_path());
  std::ofstream(file, std::ios::binary) << text;
}

LoadedJob JobFolder::load(const std::string& text, const Overrides& overrides) {
  write("jobs/job.yaml", text);
  return load_job("jobs/job.yaml", overrides);
}

std::string JobFolder::refusal(const std::string& text, const Overrides& overrides) {
  write("jobs/job.yaml", text);
  return refusal_of_file("jobs/job.yaml", overrides);
}

std::string JobFolder::refusal_of_file(const fs::path& file, const Overrides& overrides) {
  try {
    load_job(file, overrides);
    return "accepted";
  } catch (const BadInput& error) {
    return error.what();
  }
}

void JobFolder::expect_lines_refused(std::initializer_list<Case> cases) {
  for (const auto& [lines, message] : cases) {
    expect_one_problem(refusal(kMinimal + lines + "\n"), "jobs/job.yaml:" + message);
  }
}

void JobFolder::expect_overrides_refused(std::initializer_list<Case> cases) {
  for (const auto& [text, message] : cases) {
    expect_one_problem(refusal(kMinimal, {text}), std::string(text).append(": ").append(message));
  }
}

}  // namespace baton::job
