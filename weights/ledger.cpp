#include "weights/ledger.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace baton::weights {
namespace {

using Names = std::vector<std::string>;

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

Ledger::Ledger(const Manifest& manifest, const Plan& plan)
    : manifest_(manifest),
      plan_(plan),
      converted_(manifest.tensors().size()),
      damaged_in_transit_(manifest.tensors().size()) {}

void Ledger::record(const Piece& piece, kernels::Digest sent, kernels::TransferDigests seen) {
  if (sent != seen.read) {
    damaged_in_transit_[piece.tensor] = true;
  }
  if (piece.repeat) {
    repeats_[{piece.tensor, piece.source}] += seen.converted;
  } else {
    writes_.push_back({piece.tensor, piece.position, piece.elements});
    converted_[piece.tensor] += seen.converted;
  }
}

std::optional<std::string> Ledger::coverage_fault() const {
  const std::vector<Tensor>& tensors = manifest_.tensors();
  std::vector<Write> writes = writes_;
  std::ranges::sort(writes);
  Names missing;
  Names twice;
  auto write = writes.begin();
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    std::uint64_t covered = 0;
    bool gap = false;
    bool overlap = false;
    for (; write != writes.end() && write->tensor == tensor; ++write) {
      gap = gap || write->position > covered;
      overlap = overlap || write->position < covered;
      covered = std::max(covered, write->position + write->elements);
    }
    if (gap || covered != tensors[tensor].elements) {
      missing.push_back(tensors[tensor].name + (covered > 0 ? " (in part)" : ""));
    }
    if (overlap) {
      twice.push_back(tensors[tensor].name);
    }
  }
  Names unequal;
  for (const auto& [place, digest] : repeats_) {
    const auto [tensor, source] = place;
    if (digest != converted_[tensor]) {
      unequal.push_back(
          fmt::format("{} (sent again as {})", tensors[tensor].name, plan_.source_names[source]));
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
  for (std::size_t tensor = 0; tensor < converted_.size(); ++tensor) {
    if (damaged_in_transit_[tensor]) {
      in_transit.push_back(manifest_.tensors()[tensor].name);
    }
    if (read_back[tensor] != converted_[tensor]) {
      in_arena.push_back(manifest_.tensors()[tensor].name);
    }
  }
  return report(
      {{"different from what the trainer sent", in_transit}, {"different in the engine's memory", in_arena}});
}

kernels::Digest Ledger::total() const { return std::reduce(converted_.begin(), converted_.end()); }

}  // namespace baton::weights
