#include "weights/ledger.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace baton::weights {
namespace {

using Names = std::vector<std::string>;

/// A tensor's targets come one after another.
void add_once(Names& names, std::string name) {
  if (names.empty() || names.back() != name) {
    names.push_back(std::move(name));
  }
}

std::optional<std::string> report(std::initializer_list<std::pair<std::string_view, const Names&>> findings) {
  constexpr std::size_t kNamesShown = 5;
  Names parts;
  for (const auto& [label, names] : findings) {
    if (!names.empty()) {
      const auto shown = std::span(names).first(std::min(names.size(), kNamesShown));
      const std::size_t hidden = names.size() - shown.size();
      parts.push_back(fmt::format("{}: {}{}", label, fmt::join(shown, ", "),
                                  hidden > 0 ? fmt::format(" and {} more", hidden) : ""));
    }
  }
  if (parts.empty()) {
    return std::nullopt;
  }
  return fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace

Ledger::Ledger(const Destinations& destinations, const Plan& plan)
    : targets_(destinations.targets),
      plan_(plan),
      accounts_(targets_.size()),
      repeats_(plan.repeats.size()) {}

void Ledger::record(const Piece& piece, const Runs& run, kernels::Digest sent,
                    kernels::TransferDigests seen) {
  if (sent != seen.read) {
    accounts_[piece.target].damaged_in_transit = true;
  }
  if (const Content content = targets_[piece.target].content; content != Content::expert_scales) {
    const std::uint64_t bytes = run.length * kernels::size_of(piece.source_dtype);
    traffic_.read += bytes;
    traffic_.experts_read += content == Content::expert_weight ? bytes : 0;
  }
  if (piece.repeat) {
    repeats_[*piece.repeat] += seen.converted;
  } else {
    record_write(piece.target, run, seen.converted);
  }
}

void Ledger::record_write(std::size_t target, const Runs& run, kernels::Digest digest) {
  Account& account = accounts_[target];
  if (!account.writes.empty() && account.writes.back().end() == run.to) {
    account.writes.back().size += run.length;
  } else {
    account.writes.push_back({run.to, run.length});
  }
  account.written += run.length;
  account.digest += digest;
  const Target& written = targets_[target];
  if (written.place == Place::arena && written.content != Content::other) {
    (written.content == Content::expert_weight ? traffic_.expert_payload_written
                                               : traffic_.expert_scales_written) +=
        run.length * kernels::size_of(written.dtype);
  }
}

bool Ledger::is_filled(std::size_t target) const {
  return accounts_[target].written == targets_[target].elements;
}

std::optional<std::string> Ledger::coverage_fault() const {
  Names missing;
  Names twice;
  std::vector<Range> writes;
  for (std::size_t target = 0; target < targets_.size(); ++target) {
    writes = accounts_[target].writes;
    std::ranges::sort(writes, {}, &Range::start);
    std::uint64_t covered = 0;
    bool gap = false;
    bool overlap = false;
    for (const Range& write : writes) {
      gap = gap || write.start > covered;
      overlap = overlap || write.start < covered;
      covered = std::max(covered, write.end());
    }
    if (gap || covered != targets_[target].elements) {
      add_once(missing, targets_[target].name + (covered > 0 ? " (in part)" : ""));
    }
    if (overlap) {
      add_once(twice, targets_[target].name);
    }
  }
  Names unequal;
  for (std::size_t index = 0; index < repeats_.size(); ++index) {
    const auto& [target, name] = plan_.repeats[index];
    if (repeats_[index] != accounts_[target].digest) {
      add_once(unequal, fmt::format("{} (sent again as {})", targets_[target].name, name));
    }
  }
  return report({{"missing", missing},
                 {"unexpected", plan_.unexpected},
                 {"mismatched", plan_.mismatched},
                 {"written twice", twice},
                 {"tied but different", unequal}});
}

std::optional<std::string> Ledger::digest_fault(std::span<const kernels::Digest> read_back) const {
  Names in_transit;
  Names in_arena;
  for (std::size_t target = 0; target < targets_.size(); ++target) {
    if (accounts_[target].damaged_in_transit) {
      add_once(in_transit, targets_[target].name);
    }
    if (targets_[target].place == Place::arena && read_back[target] != accounts_[target].digest) {
      add_once(in_arena, targets_[target].name);
    }
  }
  return report(
      {{"different from what the trainer sent", in_transit}, {"different in the engine's memory", in_arena}});
}

kernels::Digest Ledger::total() const {
  kernels::Digest total = 0;
  for (std::size_t target = 0; target < targets_.size(); ++target) {
    total += targets_[target].place == Place::arena ? accounts_[target].digest : 0;
  }
  return total;
}

}  // namespace baton::weights
