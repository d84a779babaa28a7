#include "tests/faults/events.hpp"

#include <algorithm>
#include <boost/json.hpp>
#include <fstream>

namespace baton::faults {

namespace json = boost::json;

std::int64_t Event::number(const char* field) const {
  return json::parse(line).at(field).to_number<std::int64_t>();
}

std::string Event::text(const char* field) const {
  return json::value_to<std::string>(json::parse(line).at(field));
}

std::vector<std::uint64_t> Event::numbers(const char* field) const {
  return json::value_to<std::vector<std::uint64_t>>(json::parse(line).at(field));
}

bool Event::is(std::string_view wanted, const std::string& fields) const {
  if (kind != wanted) {
    return false;
  }
  const json::value row = json::parse(line);
  return std::ranges::all_of(json::parse(fields).as_object(),
                             [&](const auto& field) { return row.at(field.key()) == field.value(); });
}

Events select(std::span<const Event> events, std::string_view kind, const std::string& fields) {
  Events selected;
  std::ranges::copy_if(events, std::back_inserter(selected),
                       [&](const Event& event) { return event.is(kind, fields); });
  return selected;
}

const Events& EventLog::read() {
  std::ifstream stream(file_);
  stream.seekg(consumed_);
  for (std::string line; std::getline(stream, line) && !stream.eof(); consumed_ = stream.tellg()) {
    const json::value row = json::parse(line);
    events_.push_back({row.at("t").to_number<double>(), json::value_to<std::string>(row.at("event")), line});
  }
  return events_;
}

}  // namespace baton::faults
