#include "coordinator/job/origins.hpp"

#include "coordinator/job/problems.hpp"

namespace baton::job {

void Origins::record(std::string dotted_key, std::string place) {
  places_.insert_or_assign(std::move(dotted_key), std::move(place));
}

bool Origins::was_written(std::string_view dotted_key) const { return places_.contains(dotted_key); }

const std::string& Origins::place_of(std::string_view dotted_key) const {
  if (const auto found = places_.find(dotted_key); found != places_.end()) {
    return found->second;
  }
  const auto cut = dotted_key.find_last_of(".[");
  return cut == std::string_view::npos ? file_ : place_of(dotted_key.substr(0, cut));
}

BadInput Origins::blame(std::string_view dotted_key, std::string_view message) const {
  return BadInput{problem_line(place_of(dotted_key), dotted_key, message)};
}

}  // namespace baton::job
