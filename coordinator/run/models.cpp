#include "coordinator/run/models.hpp"

#include <fmt/core.h>

#include "coordinator/core/setup.hpp"
#include "coordinator/run/files.hpp"

namespace baton::coordinator {

namespace fs = std::filesystem;

std::vector<fs::path> saved_models(const job::Job& job) {
  std::vector models{core::final_model_folder(job), core::quantized_model_folder(job)};
  std::erase_if(models, [](const fs::path& model) { return !fs::exists(model); });
  return models;
}

bool holds_model(const fs::path& folder) { return fs::exists(folder / "config.json"); }

std::vector<std::string> sync_models(const job::Job& job) {
  std::vector<std::string> files;
  for (const fs::path& model : saved_models(job)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(model)) {
      sync_path(entry);
      files.push_back(model.filename() / entry.path().lexically_relative(model));
    }
    sync_path(model);
  }
  sync_path(job.run_dir);
  return files;
}

std::vector<fs::path> set_models_aside(const job::Job& job, int step) {
  std::vector<fs::path> names;
  for (const fs::path& model : saved_models(job)) {
    fs::path name = fmt::format("{}-step-{}", model.string(), step);
    for (int copy = 2; fs::exists(name); ++copy) {
      name = fmt::format("{}-step-{}.{}", model.string(), step, copy);
    }
    fs::rename(model, name);
    names.push_back(name);
  }
  return names;
}

}  // namespace baton::coordinator
