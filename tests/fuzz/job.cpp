#include <fstream>
#include <optional>

#include "coordinator/job/load.hpp"
#include "process/new_folder.hpp"
#include "tests/fuzz/targets.hpp"

namespace baton::fuzz {
namespace {

namespace fs = std::filesystem;

/// An input is a job file and then its overrides. No argument of a command can hold this byte.
constexpr char kBeforeOverride = '\0';

/// Stands in for the repository, so that the paths in those jobs lead somewhere.
class Scratch {
 public:
  Scratch() {
    fs::create_directory(folder_ / "configs");
    for (const char* linked : {"configs/quickstart", "examples"}) {
      fs::create_directory_symlink(fs::absolute(linked), folder_ / linked);
    }
  }
  ~Scratch() { fs::remove_all(folder_); }

  job::LoadedJob load(const std::string& text, const Inputs& overrides) const {
    const fs::path file = folder_ / "configs/job.yaml";
    // A new file, because some file systems flush one that is overwritten.
    fs::remove(file);
    std::ofstream(file, std::ios::binary) << text;
    return job::load_job(file, overrides);
  }

 private:
  fs::path folder_ = process::make_new_folder(fs::temp_directory_path() / "baton-fuzz");
};

const Scratch& scratch() {
  static const Scratch shared;
  return shared;
}

bool check(std::string_view input) {
  const Inputs parts = split(input, kBeforeOverride);
  std::optional<job::LoadedJob> first;
  try {
    first = scratch().load(parts.front(), {parts.begin() + 1, parts.end()});
  } catch (const job::BadInput&) {
    return false;
  }
  require(scratch().load(first->yaml, {}).json == first->json, "the resolved YAML loads as the same job");
  return true;
}

Inputs seeds() {
  Inputs inputs;
  for (const auto& entry : fs::directory_iterator("configs")) {
    if (entry.path().extension() == ".yaml") {
      inputs.push_back(contents_of(entry.path()));
      // It has every key.
      inputs.push_back(scratch().load(inputs.back(), {}).yaml);
    }
  }
  const std::string quickstart = contents_of("configs/quickstart.yaml");
  for (const char* text : {"update={timeout: 1.5m, bucket_size: 8KiB, digest: off}", "seed=1_000",
                           "engine.parallel={ranks: 1, expert_placement: round_robin}",
                           R"(trainer.command=[python, 'a b', "\u00e9"])",
                           "faults=[&f {at: copy, version: 1, action: delay, delay: 200ms}, {<<: *f}]",
                           "model.quantization_config={a: [1, -0.5, 1e20, ~, !!str 2, yes]}"}) {
    inputs.push_back(quickstart + kBeforeOverride + text);
  }
  return inputs;
}

}  // namespace

Target job_target() { return {check, seeds}; }

}  // namespace baton::fuzz
