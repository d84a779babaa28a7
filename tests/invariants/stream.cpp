#include "tests/invariants/stream.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace baton::invariants {

using enum Promise;

Verdict Stream::train(const core::StepRecord& record) {
  const auto first = static_cast<std::uint64_t>(record.step - 1) * facts_.prompts_per_step;
  for (std::size_t index = 0; index < record.rows.size(); ++index) {
    const std::uint64_t position = record.positions.at(index);
    if (!facts_.streams && position != first + index) {
      return broken(each_prompt_once, "step {} has position {} in the place of {}", record.step, position,
                    first + index);
    }
    if (auto violation = settle(position, record.rows[index], {record.step, true})) {
      return violation;
    }
  }
  return check_overtaken(record.step);
}

Verdict Stream::filter(const core::FilteredRecord& record, int step) {
  return settle(record.position, record.row, {step, false});
}

Verdict Stream::settle(std::uint64_t position, std::uint64_t row, Fate fate) {
  if (const auto [earlier, is_new] = fates_.emplace(position, fate); !is_new) {
    return broken(each_prompt_once, "step {} has position {}, which step {} has {}", fate.step, position,
                  earlier->second.step, earlier->second.is_trained ? "trained" : "dropped");
  }
  if (const std::uint64_t known = rows_.emplace(position, row).first->second; known != row) {
    return broken(each_prompt_once, "step {} comes again with row {} in the place of row {}", fate.step, row,
                  known);
  }
  const std::uint64_t epoch = position / facts_.data_rows;
  if (std::count_if(rows_.lower_bound(epoch * facts_.data_rows),
                    rows_.lower_bound((epoch + 1) * facts_.data_rows),
                    [&](const auto& entry) { return entry.second == row; }) > 1) {
    return broken(each_prompt_once, "step {} trains row {} a second time in epoch {}", fate.step, row, epoch);
  }
  return std::nullopt;
}

// Groups begin in order, so one has begun by the time that a later one is trained.
Verdict Stream::check_overtaken(int step) const {
  std::uint64_t waiting = 0;
  while (fates_.contains(waiting)) {
    ++waiting;
  }
  for (auto later = fates_.upper_bound(waiting); later != fates_.end(); ++later) {
    if (later->second.is_trained && later->second.step + facts_.patience() <= step) {
      return broken(no_starvation, "position {} still waits after step {}, and step {} trained position {}",
                    waiting, step, later->second.step, later->first);
    }
  }
  return std::nullopt;
}

Verdict Stream::keep(const core::Checkpoint& checkpoint) {
  const int step = format_as(checkpoint.version);
  std::multiset<std::uint64_t> carried;
  for (const protocol::CarriedGroup& group : checkpoint.carried) {
    carried.insert(group.position);
  }
  const std::uint64_t end = std::max({checkpoint.position, fates_.empty() ? 0 : fates_.rbegin()->first + 1,
                                      carried.empty() ? 0 : *carried.rbegin() + 1});
  for (std::uint64_t position = 0; position < end; ++position) {
    const auto fate = fates_.find(position);
    const bool is_taken = position < checkpoint.position;
    // A group may be dropped while the checkpoint is written, or just before.
    if (fate != fates_.end() && is_taken && !carried.contains(position)) {
      fate->second.step = std::min(fate->second.step, step);
    }
    const std::size_t places =
        carried.count(position) + (fate != fates_.end() && fate->second.step <= step ? 1 : 0);
    if (places != (is_taken ? 1U : 0U)) {
      return broken(each_prompt_once,
                    "the checkpoint of version {} is at position {}, and accounts {} times for position {}",
                    step, checkpoint.position, places, position);
    }
  }
  return std::nullopt;
}

void Stream::return_to(int step) {
  std::erase_if(fates_, [&](const auto& entry) { return entry.second.step > step; });
}

std::map<std::uint64_t, std::uint64_t> Stream::trained() const {
  std::map<std::uint64_t, std::uint64_t> rows;
  for (const auto& [position, fate] : fates_) {
    if (fate.is_trained) {
      rows[position] = rows_.at(position);
    }
  }
  return rows;
}

}  // namespace baton::invariants
