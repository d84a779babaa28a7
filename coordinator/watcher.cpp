#include "coordinator/watcher.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>

#include "process/python.hpp"

namespace baton::coordinator {
namespace {

namespace json = boost::json;

/// Longer than the watcher gives itself.
constexpr std::chrono::seconds kPatienceAtTheEnd{65};

bool is_watched(const job::LoadedJob& loaded) {
  const json::value job = json::parse(loaded.json);
  return std::ranges::any_of(job.at("watch").as_object(), [](const auto& key) {
    return key.value().is_bool() ? key.value().get_bool() : !key.value().is_null();
  });
}

}  // namespace

Watcher::Watcher(const job::LoadedJob& loaded) : loaded_(loaded) {
  if (is_watched(loaded)) {
    process_.emplace(process::python_module(process::own_python(), "baton._watch"));
  }
}

Watcher::~Watcher() {
  if (!process_) {
    return;
  }
  process_->say_no_more();
  if (!process_->listen(kPatienceAtTheEnd) && is_open_) {
    spdlog::warn("the watcher did not finish, so the dashboards may lack what the run folder has");
  }
}

std::vector<std::string> Watcher::open() {
  std::vector<std::string> places = ask(true);
  is_open_ = true;
  return places;
}

std::vector<std::string> Watcher::ask(bool to_open) {
  if (!process_) {
    return {};
  }
  process_->say(fmt::format(R"({{"job": {}, "open": {}}})", loaded_.json, to_open));
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(loaded_.job.cluster.startup_timeout);
  const auto line = process_->listen(limit);
  if (!line) {
    process_.reset();
    throw std::runtime_error(
        "the watcher did not answer before it died, a signal came, or cluster.startup_timeout passed");
  }
  const json::object answer = json::parse(*line).as_object();
  if (answer.contains("problem")) {
    throw loaded_.origins.blame(answer.at("key").as_string(), answer.at("problem").as_string());
  }
  return json::value_to<std::vector<std::string>>(answer.at("lines"));
}

}  // namespace baton::coordinator
