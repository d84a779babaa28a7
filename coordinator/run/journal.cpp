#include "coordinator/run/journal.hpp"

#include <boost/describe/enum_from_string.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "coordinator/run/database.hpp"
#include "coordinator/run/layout.hpp"

namespace baton::coordinator {
namespace {

namespace json = boost::json;
using protocol::name_of;

json::value job_entry(const Journal& journal) {
  json::object inputs;
  for (const protocol::Input& input : journal.inputs) {
    inputs[input.key] = input.digest;
  }
  return {{"yaml", journal.job}, {"steps", journal.steps}, {"inputs", inputs}};
}

json::value checkpoint_entry(const Journal& journal) {
  const auto& checkpoint = journal.history.checkpoint;
  if (!checkpoint) {
    return nullptr;
  }
  json::object digests;
  for (const auto& [rank, digest] : checkpoint->digests) {
    digests[std::to_string(rank)] = digest;
  }
  json::object files;
  for (const protocol::StoredFile& file : checkpoint->files) {
    files[file.name] = file.bytes;
  }
  json::object entry{{"step", format_as(checkpoint->version)},
                     {"position", checkpoint->position},
                     {"digests", digests},
                     {"files", files},
                     {"row_at", journal.checkpoint_row_at}};
  if (journal.carried) {
    entry["carried"] = {{"bytes", journal.carried->bytes},
                        {"crc32", journal.carried->crc32},
                        {"outdated", journal.carried->is_outdated}};
  }
  return entry;
}

json::array faults_entry(const std::vector<protocol::Fault>& faults) {
  json::array entry;
  for (const protocol::Fault& fault : faults) {
    // The delay is text, since Boost.JSON may read a number back as its neighbour.
    entry.push_back({{"at", name_of(fault.at)},
                     {"role", name_of(fault.victim())},
                     {"worker", fault.worker},
                     {"version", format_as(fault.version)},
                     {"action", name_of(fault.action)},
                     {"seconds", fmt::format("{}", fault.seconds)}});
  }
  return entry;
}

template <class Enum>
Enum named(const json::value& name) {
  Enum value{};
  if (!boost::describe::enum_from_string(name.as_string().c_str(), value)) {
    throw std::invalid_argument("unknown name");
  }
  return value;
}

core::Checkpoint to_checkpoint(const json::value& entry) {
  core::Checkpoint checkpoint{protocol::Version{entry.at("step").to_number<std::int32_t>()},
                              entry.at("position").to_number<std::uint64_t>()};
  for (const auto& [rank, digest] : entry.at("digests").as_object()) {
    checkpoint.digests[std::stoi(rank)] = digest.to_number<std::uint64_t>();
  }
  for (const auto& [name, bytes] : entry.at("files").as_object()) {
    checkpoint.files.push_back({name, bytes.to_number<std::uint64_t>()});
  }
  return checkpoint;
}

protocol::Fault to_fault(const json::value& fault) {
  return {.at = named<protocol::Phase>(fault.at("at")),
          .worker = fault.at("worker").to_number<int>(),
          .version = protocol::Version{fault.at("version").to_number<std::int32_t>()},
          .action = named<protocol::FaultAction>(fault.at("action")),
          .seconds = std::stod(fault.at("seconds").as_string().c_str()),
          .role = named<protocol::PeerRole>(fault.at("role"))};
}

Journal to_journal(const Entries& entries) {
  const json::value job = json::parse(entries.at("job"));
  Journal journal{std::string(job.at("yaml").as_string()), job.at("steps").to_number<int>()};
  for (const auto& [key, digest] : job.at("inputs").as_object()) {
    journal.inputs.push_back({key, std::string(digest.as_string())});
  }
  if (const json::value checkpoint = json::parse(entries.at("checkpoint")); !checkpoint.is_null()) {
    journal.history.checkpoint = to_checkpoint(checkpoint);
    journal.checkpoint_row_at = checkpoint.at("row_at").to_number<std::uint64_t>();
    if (const json::value* const seal = checkpoint.as_object().if_contains("carried")) {
      journal.carried = {seal->at("bytes").to_number<std::uint64_t>(),
                         seal->at("crc32").to_number<std::uint32_t>(), seal->at("outdated").as_bool()};
    }
  }
  for (const json::value faults = json::parse(entries.at("fired_faults"));
       const auto& fault : faults.as_array()) {
    journal.history.fired_faults.push_back(to_fault(fault));
  }
  for (const json::value files = json::parse(entries.at("model_files"));
       const auto& file : files.as_array()) {
    journal.model_files.emplace_back(file.as_string());
  }
  return journal;
}

}  // namespace

Journal read_journal(const std::filesystem::path& run_dir) {
  const Entries entries = read_entries(run_dir / kJournalFile);
  try {
    return to_journal(entries);
  } catch (const std::exception&) {
    throw BadFolder("{} is damaged (an entry is missing or malformed)", (run_dir / kJournalFile).string());
  }
}

void write_journal(const std::filesystem::path& run_dir, const Journal& journal) {
  write_entries(run_dir / kJournalFile,
                {{"job", json::serialize(job_entry(journal))},
                 {"checkpoint", json::serialize(checkpoint_entry(journal))},
                 {"fired_faults", json::serialize(faults_entry(journal.history.fired_faults))},
                 {"model_files",
                  json::serialize(json::array(journal.model_files.begin(), journal.model_files.end()))}});
}

}  // namespace baton::coordinator
