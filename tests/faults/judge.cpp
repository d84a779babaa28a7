#include "tests/faults/judge.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <boost/describe/enum_from_string.hpp>
#include <boost/json.hpp>

#include "tests/invariants/checker.hpp"

namespace baton::faults {
namespace {

namespace json = boost::json;
using protocol::Version;

template <class Enum>
Enum named(const json::value& name) {
  Enum value{};
  if (!boost::describe::enum_from_string(name.as_string().c_str(), value)) {
    throw std::runtime_error("events.jsonl has the unknown word " + json::serialize(name));
  }
  return value;
}

/// The record that a row was written from, as far as the checker reads it.
std::optional<core::Record> record_of(const Event& event) {
  const json::value row = json::parse(event.line);
  const auto number = [&](const char* field) { return row.at(field).to_number<int>(); };
  const auto count = [&](const char* field) { return row.at(field).to_number<std::uint64_t>(); };
  const auto token_version = [&](int end) { return row.at("versions").at(end).to_number<int>(); };
  if (event.kind == "phase") {
    return core::PhaseRecord{number("engine"),
                             number("worker"),
                             {Version{number("version")}, named<protocol::Phase>(row.at("phase")),
                              named<protocol::PhaseStatus>(row.at("status"))}};
  }
  if (event.kind == "samples") {
    return core::SamplesRecord{number("engine"), number("step"), event.numbers("prompts"), token_version(0),
                               token_version(1)};
  }
  if (event.kind == "lease") {
    core::LeaseRecord lease{number("device"), {}, count("bytes"), count("budget")};
    for (const json::value& holding : row.at("held").as_array()) {
      lease.held.insert(named<core::Holding>(holding));
    }
    return lease;
  }
  if (event.kind == "recovery") {
    return core::RecoveryRecord{named<core::Remedy>(row.at("action")),
                                {named<protocol::PeerRole>(row.at("role")), number("index")},
                                Version{number("version")}};
  }
  if (event.kind == "step") {
    return core::StepRecord{number("step"),
                            event.numbers("prompts"),
                            token_version(0),
                            token_version(1),
                            {},
                            event.numbers("positions")};
  }
  if (event.kind == "filtered") {
    return core::FilteredRecord{number("step"), count("position"), count("row")};
  }
  if (event.kind == "eval") {
    return core::EvalRecord{Version{number("version")}};
  }
  if (event.kind == "checkpoint") {
    core::Checkpoint checkpoint{Version{number("step")}, count("position")};
    for (const std::uint64_t position : event.numbers("carried_positions")) {
      checkpoint.carried.push_back({position});
    }
    return checkpoint;
  }
  if (event.kind == "end") {
    return event.text("status") == "ok" ? core::End{} : core::End{event.text("message")};
  }
  return std::nullopt;
}

Result checked_result(Job& job) {
  const bool offload =
      read_file(job.run_dir() / "resolved.yaml").find("offload: always") != std::string::npos;
  invariants::Checker checker({.steps = kSteps,
                               .prompts_per_step = kPromptsPerStep,
                               .data_rows = kRows,
                               .engine_ranks = job.recipe().engine_ranks,
                               .offload = offload,
                               .max_staleness = job.recipe().max_staleness,
                               .streams = job.recipe().max_staleness > 0});
  for (const Event& event : job.events()) {
    invariants::Verdict verdict;
    if (event.kind == "start") {
      verdict = checker.start(static_cast<Version>(event.number("version")));
    } else if (const auto record = record_of(event)) {
      verdict = checker.check(*record);
    }
    if (verdict) {
      throw std::runtime_error(fmt::format("{}, at {}", verdict->describe(), event.line));
    }
  }
  return {read_file(job.run_dir() / "model/model.safetensors"), checker.committed(), job.events()};
}

/// Each version, with each digest that an engine rank gave for it.
std::set<std::tuple<std::int64_t, std::int64_t, std::string>> digests(const Events& events, int ranks) {
  std::set<std::tuple<std::int64_t, std::int64_t, std::string>> found;
  for (const Event& update : select(events, "update")) {
    found.emplace(update.number("version"), update.number("worker") % ranks, update.text("digest"));
  }
  return found;
}

Result run_unbroken(const Recipe& recipe) {
  Job job(recipe);
  const Outcome outcome = job.run();
  if (outcome.status != 0 || !select(job.events(), "recovery").empty()) {
    throw std::runtime_error("the run with no faults was broken:\n" + outcome.output);
  }
  Result result = checked_result(job);
  // Were two versions alike, a lost step could pass unseen.
  std::set<std::string> distinct;
  for (const Event& update : select(result.events, "update", R"({"worker": 0})")) {
    distinct.insert(update.text("digest"));
  }
  EXPECT_EQ(distinct.size(), kSteps + 1);
  EXPECT_EQ(result.rows.size(), kSteps * kPromptsPerStep);
  EXPECT_FALSE(result.weights.empty());
  return result;
}

}  // namespace

const Result& unbroken(const Recipe& recipe) {
  static std::map<Recipe, Result> results;
  if (!results.contains(recipe)) {
    results.emplace(recipe, run_unbroken(recipe));
  }
  return results.at(recipe);
}

Result expect_promises_kept(Job& job) { return checked_result(job); }

void expect_as_if_unbroken(Job& job) {
  const Result result = checked_result(job);
  ASSERT_TRUE(result.events.back().is("end", R"({"status": "ok"})")) << result.events.back();
  const Result& wanted = unbroken(job.recipe());
  const int ranks = job.recipe().engine_ranks;
  EXPECT_EQ(digests(result.events, ranks), digests(wanted.events, ranks));
  EXPECT_EQ(result.rows, wanted.rows);
  EXPECT_TRUE(result.weights == wanted.weights) << "the final model is not the unbroken run's";
}

void report_seconds(const std::string& name, double seconds) {
  testing::Test::RecordProperty(name, fmt::format("{:.4f}", seconds));
  std::cout << fmt::format("[ MEASURED ] {} {:.4f} s\n", name, seconds);
}

}  // namespace baton::faults
