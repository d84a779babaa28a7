#include "coordinator/run/log_summary.hpp"

#include <boost/json/parse.hpp>

#include "coordinator/run/layout.hpp"
#include "coordinator/run/log.hpp"

namespace baton::coordinator {
namespace {

namespace json = boost::json;

/// A line of the log. One that is damaged has no fields.
class Row {
 public:
  explicit Row(std::string_view line) {
    boost::system::error_code damaged;
    if (json::value parsed = json::parse(line, damaged); parsed.is_object()) {
      fields_ = std::move(parsed.get_object());
    }
  }

  std::optional<std::string> text(std::string_view name) {
    const json::string* const value = fields_[name].if_string();
    return value != nullptr ? std::optional<std::string>(*value) : std::nullopt;
  }

  std::optional<int> number(std::string_view name) {
    const std::int64_t* const value = fields_[name].if_int64();
    return value != nullptr ? std::optional(static_cast<int>(*value)) : std::nullopt;
  }

 private:
  json::object fields_;
};

core::End to_end(Row& row) {
  if (row.text("status") == "ok") {
    return {};
  }
  return {.failure = row.text("message").value_or(""), .signal = row.text("signal")};
}

}  // namespace

LogSummary summarize_log(const std::filesystem::path& run_dir) {
  std::optional<int> step;
  std::optional<int> checkpoint;
  std::optional<core::End> end;
  bool is_last = true;
  read_backwards(run_dir / kEventsFile, [&](std::string_view line) {
    Row row(line);
    const auto event = row.text("event");
    if (std::exchange(is_last, false) && event == "end") {
      end = to_end(row);
    } else if (event == "start" || (event == "recovery" && row.text("action") == "roll_back")) {
      checkpoint = row.number("version");
    } else if (event == "checkpoint") {
      checkpoint = row.number("step");
    } else if (event == "step" && !step) {
      step = row.number("step");
    }
    return !checkpoint;
  });
  return {step.value_or(checkpoint.value_or(0)), checkpoint.value_or(0), end};
}

}  // namespace baton::coordinator
