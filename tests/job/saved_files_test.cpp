#include <fmt/core.h>
#include <gmock/gmock.h>

#include "coordinator/job/yaml_reader.hpp"
#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using SavedFiles = JobFolder;

std::string with_line_ends(std::string_view text, std::string_view line_end) {
  std::string changed;
  for (const char& c : text) {
    changed += c == '\n' ? line_end : std::string_view(&c, 1);
  }
  return changed;
}

TEST_F(SavedFiles, LineEndsAndMarksChangeNothing) {
  const std::string text = "# A job\n" + kMinimal + "# Its seed\nseed: 5\n";
  const std::string clean = load(text).json;
  for (const std::string& saved :
       {with_line_ends(text, "\r\n"), with_line_ends(text, "\r"), with_line_ends(text, " \t\n"),
        "\xEF\xBB\xBF" + text, "---\n" + text + "...\n", text + "---\n", text.substr(0, text.size() - 1),
        text + "# caf\xE9\n"}) {
    EXPECT_EQ(load(saved).json, clean) << saved;
  }
  EXPECT_THAT(refusal(with_line_ends(text + "sed: 1\n", "\r\n")), StartsWith("jobs/job.yaml:8: sed"));
}

TEST_F(SavedFiles, OtherSpellingsGiveTheSameJob) {
  const std::vector<std::pair<std::string, std::string>> pairs = {
      {"seed: 1_000", "seed: 1000"},
      {"seed: 1e3", "seed: 1000"},
      {"seed:\t+1000\t# tabs", "seed: 1000"},
      {"seed: !!int 1000", "seed: 1000"},
      {"trainer: {learning_rate: 1E-5}", "trainer: {learning_rate: 0.00001}"},
      {"rollout: {\n\t\"top_p\": .5,\n}", "rollout: {top_p: 0.5}"},
      {"trainer: {activation_checkpointing: True}", "trainer: {activation_checkpointing: true}"},
      {"trainer: {activation_checkpointing: yes}", "trainer: {activation_checkpointing: true}"},
      {"update: {probe: NO, digest: off}", "update: {probe: false, digest: false}"},
      {"engine:\n  # kind: vllm\nfaults:\nupdate: {}", ""},
      {"rollout: {timeout: &t 5s}\nupdate: {timeout: *t}", "rollout: {timeout: 5s}\nupdate: {timeout: 5s}"},
  };
  for (const auto& [spelt, clean] : pairs) {
    EXPECT_EQ(load(kMinimal + spelt).json, load(kMinimal + clean).json) << spelt;
  }
}

TEST_F(SavedFiles, AMergeYieldsToWrittenKeysAndToEarlierMerges) {
  const Job job = load(kMinimal + R"(faults:
    - &first {at: copy, version: 1, action: fail}
    - &second {version: 2, <<: *first, action: hang}
    - {<<: [*second, *first], at: verify})")
                      .job;
  EXPECT_THAT(job.faults.at(2),
              testing::FieldsAre(protocol::Phase::verify, 0, protocol::Version{2},
                                 protocol::FaultAction::hang, 0, protocol::PeerRole::worker));
  expect_lines_refused({
      {"rollout: &r {prompts: 2}\nupdate: {<<: *r}", "5: update.prompts: misplaced key"},
      {"update: {<<: 1}", "5: update.<<: only mappings can be merged"},
  });
}

TEST_F(SavedFiles, ASyntaxErrorNamesItsCause) {
  expect_lines_refused({
      {"rollout:\n\tprompts: 3", "6: not valid YAML: line 6 is indented with a tab"},
      {"rollout:\n  prompts: 3\n\ttop_p: 1", "7: not valid YAML: line 7 is indented with a tab"},
      {"rollout:\u00A0\n  prompts: 3", "6: not valid YAML: line 5 has a no-break space"},
      {"rollout:\n\u00A0prompts: 3", "6: \u00A0prompts: the key has a no-break space"},
      {"rollout:\n  prompts:\u00A03\n\n  top_p: 1", "8: not valid YAML: line 6 has a no-break space"},
      {"run_dir: a\u00A0", "5: run_dir: the value has a no-break space"},
      {"run_dir: \u00A0a", "5: run_dir: the value has a no-break space"},
      {"run_dir: a\u00A0# mine", "5: run_dir: the value has a no-break space"},
      {"rollout:\n  prompts:3\n\n  top_p: 1", "8: not valid YAML: line 6 has no space after its colon"},
      {"seed:3\nrun_dir: a", "6: not valid YAML: line 5 has no space after its colon"},
      {"```", "5: not valid YAML: line 5 is a Markdown fence"},
      {"rollout: {prompts: 3", "5: not valid YAML (end of map flow not found). Check"},
      {"seed: *nowhere", "5: not valid YAML (the referenced anchor is not defined)"},
      {"---\nseed: 1", "6: a second YAML document starts here"},
      {"run_dir: {{name}}", "5: run_dir: a key must be a name"},
      {"seed: !env SEED", R"(5: seed: the tag "!env" has no meaning in a job)"},
      {"run_dir: caf\xE9", R"(5: run_dir: "caf\xe9" is not UTF-8 text)"},
  });
  EXPECT_THAT(refusal(","), StartsWith("jobs/job.yaml:1: not valid YAML"));
}

TEST_F(SavedFiles, AQuoteThatIsNeverClosedSwallowsNoKeys) {
  expect_lines_refused({
      {"run_dir: \"a\nseed: 4", "5: a quote on this line or after it is never closed"},
      {"run_dir: 'a\nseed: 4\n\n", "5: a quote on this line or after it is never closed"},
  });
}

TEST_F(SavedFiles, WhatIsNoJobAtAllIsNamed) {
  EXPECT_THAT(refusal(""), StartsWith("jobs/job.yaml:1: the file is empty. Give"));
  EXPECT_THAT(refusal("# later\n"), StartsWith("jobs/job.yaml:1: the file is empty. Give"));
  EXPECT_THAT(refusal("- a\n"), StartsWith("jobs/job.yaml:1: the file is a list. Give"));
  EXPECT_THAT(refusal(std::string("\xFF\xFEs\0:\0", 6)), StartsWith("jobs/job.yaml:1: this is UTF-16"));
  EXPECT_THAT(refusal_of_file("jobs"), StartsWith("jobs: cannot read the job file (Is a directory)"));
  EXPECT_THAT(refusal_of_file("a.yaml"), StartsWith("a.yaml: cannot read the job file (No such file"));
}

TEST_F(SavedFiles, SizeIsLimited) {
  std::string text = kMinimal;
  text.resize(kMaxFileBytes, '#');
  EXPECT_EQ(refusal(text), "accepted");
  EXPECT_THAT(refusal(text + "#"), StartsWith("jobs/job.yaml: larger than the limit of 1 MiB"));
}

TEST_F(SavedFiles, NestingIsLimitedThroughAliasesToo) {
  const auto nest = [](std::size_t depth, const char* core) {
    return std::string(depth, '[') + core + std::string(depth, ']');
  };
  EXPECT_EQ(refusal(kMinimal, {"model.quantization_config={a: " + nest(25, "1") + "}"}), "accepted");
  EXPECT_THAT(refusal("a: " + nest(10'000, "1")), HasSubstr("deeper than the limit of 32 levels"));
  EXPECT_THAT(refusal("a: &a " + nest(20, "1") + "\nb: " + nest(20, "*a")),
              HasSubstr("deeper than the limit"));
  EXPECT_THAT(refusal("a: &a [*a]"), HasSubstr("an alias is inside its own anchor"));
}

TEST_F(SavedFiles, AliasExpansionIsLimited) {
  const auto doubled = [](const std::string& seed, int times) {
    std::string text = "a0: &a0 " + seed + "\n";
    for (int i = 0; i < times; ++i) {
      text += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i + 1, i);
    }
    return text;
  };
  EXPECT_THAT(refusal(doubled("[]", 28)), HasSubstr("passes the limit of 200000 values or 1 MiB"));
  EXPECT_THAT(refusal(doubled(std::string(100'000, 'x'), 8)), HasSubstr("passes the limit"));
}

}  // namespace
}  // namespace baton::job
