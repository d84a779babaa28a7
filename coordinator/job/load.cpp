#include "coordinator/job/load.hpp"

#include <boost/json/serialize.hpp>
#include <cerrno>
#include <fstream>

#include "coordinator/job/cluster_rules.hpp"
#include "coordinator/job/faults.hpp"
#include "coordinator/job/overrides.hpp"
#include "coordinator/job/parallel_sizes.hpp"
#include "coordinator/job/resolve.hpp"
#include "coordinator/job/rules.hpp"
#include "coordinator/job/schema.hpp"
#include "coordinator/job/to_job.hpp"
#include "coordinator/job/values.hpp"
#include "coordinator/job/yaml_reader.hpp"
#include "coordinator/job/yaml_writer.hpp"

namespace baton::job {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

std::string read_file(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxFileBytes + 1, '\0');
  stream.read(text.data(), std::ssize(text));
  if (!stream.is_open() || stream.bad()) {
    throw BadInput(fmt::format("{}: cannot read the job file ({}). Give the path of a YAML file",
                               file.native(), std::generic_category().message(errno)));
  }
  text.resize(stream.gcount());
  if (text.size() > kMaxFileBytes) {
    throw BadInput(fmt::format("{}: larger than the limit of {} MiB. Check that this is the job file",
                               file.native(), kMaxFileBytes >> 20));
  }
  return text;
}

Node read_job_file(const fs::path& file, Problems& problems) {
  const std::string text = read_file(file);
  const Source source{.name = file, .base = fs::canonical(fs::absolute(file).parent_path())};
  auto root = read_yaml(text, source, "", problems);
  if (root && root->kind == Node::Kind::mapping) {
    return std::move(*root);
  }
  if (root) {
    const std::string content = root->kind == Node::Kind::null ? "empty" : describe(*root);
    problems.add(root->place.text(), "",
                 fmt::format("the file is {}. Give {}", content, expectation(schema())));
  }
  throw problems.error();
}

void default_working_directory(const Node& root, Resolved& resolved) {
  const json::value& trainer = resolved.value.at("trainer");
  if (!trainer.at("command").is_null() && trainer.at("working_directory").is_null()) {
    const fs::path& base = find_member(*find_member(root, "trainer"), "command")->place.source->base;
    resolved.value.at("trainer").at("working_directory") = base.native();
    resolved.shown.at("trainer").at("working_directory") = base.native();
  }
}

void drop_trainer_keys(json::value& job, Reader reader) {
  json::object& trainer = job.at("trainer").as_object();
  for (const Key& key : schema().find("trainer")->keys) {
    if (key.reader == reader) {
      trainer.stable_erase(key.name);
    }
  }
}

void show_fault_defaults(const Job& job, Resolved& resolved) {
  for (json::value* const form : {&resolved.value, &resolved.shown}) {
    for (std::size_t i = 0; i < job.faults.size(); ++i) {
      json::value& fault = form->at("faults").at(i);
      fault.at("role") = protocol::name_of(job.faults[i].victim());
      if (job.faults[i].victim() != protocol::PeerRole::task) {
        fault.at("worker") = job.faults[i].worker;
      }
    }
  }
}

void fit_cluster_to(const Allotment& allotment, Resolved& resolved) {
  const json::value& cluster = resolved.value.at("cluster");
  const bool on_gpus = cluster.at("device") != "cpu" && allotment.gpus_per_node > 0;
  const std::int64_t devices =
      allotment.nodes * (on_gpus ? allotment.gpus_per_node * cluster.at("devices_per_gpu").as_int64() : 1);
  for (json::value* const form : {&resolved.value, &resolved.shown}) {
    form->at("cluster").at("devices") = devices;
  }
}

/// Python gets no settings for a trainer that does not run, and the YAML none that loading would refuse.
void drop_unread_keys(const Job& job, Resolved& resolved) {
  if (!job.recovery) {
    resolved.shown.as_object().stable_erase("recovery");
  }
  if (!job.cluster.is_networked()) {
    for (const std::string_view key : kNetworkKeys) {
      resolved.shown.at("cluster").as_object().stable_erase(key);
    }
  }
  if (!job.rollout.filter) {
    resolved.shown.at("rollout").as_object().stable_erase("when_too_few");
  }
  if (job.eval.sets.empty()) {
    resolved.shown.as_object().stable_erase("eval");
  }
  if (!job.trainer.command.empty()) {
    for (const Reader reader : {Reader::built_in, Reader::adamw}) {
      drop_trainer_keys(resolved.value, reader);
      drop_trainer_keys(resolved.shown, reader);
    }
  } else if (job.trainer.grpo.optimizer != "adamw") {
    drop_trainer_keys(resolved.shown, Reader::adamw);
  }
}

}  // namespace

LoadedJob load_job(const fs::path& file, const std::vector<std::string>& overrides, Purpose purpose,
                   const AskSlurm& ask_slurm) {
  Problems problems;
  Origins origins(file);
  Node root = read_job_file(file, problems);
  apply_overrides(root, overrides, fs::current_path(), problems);
  Resolved resolved = resolve(root, {.name = file, .base = fs::current_path()}, purpose, origins, problems);
  fill_parallel_sizes(resolved);
  if (problems.empty() && !origins.was_written("cluster.devices") &&
      resolved.value.at("cluster").at("launcher") == "slurm") {
    const auto allotment = ask_slurm ? ask_slurm() : std::nullopt;
    allotment ? fit_cluster_to(*allotment, resolved) : fit_cluster_to_one_engine(resolved);
  } else if (purpose == Purpose::plan && !origins.was_written("cluster.devices")) {
    fit_cluster_to_one_engine(resolved);
  }
  check_combinations(resolved.value, purpose, origins, problems);
  if (!problems.empty()) {
    throw problems.error();
  }
  default_working_directory(root, resolved);
  Job job = to_job(resolved.value);
  job.purpose = purpose;
  check_faults(job, origins, problems);
  if (!problems.empty()) {
    throw problems.error();
  }
  show_fault_defaults(job, resolved);
  drop_unread_keys(job, resolved);
  if (job.is_served()) {
    resolved.value.as_object()["served"] = true;
  }
  return {std::move(job), json::serialize(resolved.value), write_yaml(resolved.shown), std::move(origins)};
}

}  // namespace baton::job
