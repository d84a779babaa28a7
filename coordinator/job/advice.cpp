#include "coordinator/job/advice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <vector>

#include "coordinator/job/node.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {
namespace {

constexpr std::size_t kLongestSlip = 64;

/// Insertions, deletions, changes and swaps of neighbours, whatever the case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t change = same(a[i - 1], b[j - 1]) ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

/// For each name in the schema, the dotted keys that end in it.
using Homes = std::map<std::string_view, std::vector<std::string>>;

void gather_homes(const Key& section, const std::string& path, Homes& homes) {
  for (const Key& key : section.keys) {
    const std::string dotted = join_key(path, key.name);
    homes[key.name].push_back(path.empty() ? dotted + " (at the top level)" : dotted);
    gather_homes(key, key.type == Type::list ? dotted + "[]" : dotted, homes);
  }
}

std::vector<std::string_view> names_in(const Key& section) {
  std::vector<std::string_view> names(section.keys.size());
  std::ranges::transform(section.keys, names.begin(), &Key::name);
  return names;
}

std::string nested_form(std::string_view dotted) {
  const auto dot = dotted.find('.');
  return dot == std::string_view::npos
             ? fmt::format("{}: ...", dotted)
             : fmt::format("{}: {{{}}}", dotted.substr(0, dot), nested_form(dotted.substr(dot + 1)));
}

}  // namespace

std::optional<std::string_view> nearest(std::string_view word, std::span<const std::string_view> candidates) {
  if (word.size() > kLongestSlip) {
    return std::nullopt;
  }
  std::optional<std::string_view> best;
  std::size_t best_distance = std::max<std::size_t>(1, word.size() / 3) + 1;
  for (const std::string_view candidate : candidates) {
    if (const auto distance = edit_distance(word, candidate); distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string explain_unknown_key(std::string_view name, const Key& section) {
  static const Homes homes = [] {
    Homes all;
    gather_homes(schema(), "", all);
    return all;
  }();
  if (const auto home = homes.find(name); home != homes.end()) {
    return fmt::format("misplaced key. It belongs at {}", fmt::join(home->second, " or "));
  }
  if (name.find("\u00A0") != std::string_view::npos) {
    return "the key has a no-break space (U+00A0). Retype it as an ordinary space";
  }
  if (name.find_first_of(":=") != std::string_view::npos) {
    return "unknown key. Write `key: value`, with a colon and then a space";
  }
  if (name.find('.') != std::string_view::npos && name.size() <= kLongestSlip) {
    return fmt::format("dots join keys only before an override's `=`. Nest them: `{}`", nested_form(name));
  }
  if (const auto sibling = nearest(name, names_in(section))) {
    return fmt::format("unknown key {}. Did you mean {}?", quote(name), *sibling);
  }
  std::vector<std::string_view> all_names(homes.size());
  std::ranges::transform(homes, all_names.begin(), &Homes::value_type::first);
  if (const auto other = nearest(name, all_names)) {
    return fmt::format("unknown key {}. Did you mean {}?", quote(name), fmt::join(homes.at(*other), " or "));
  }
  return fmt::format("unknown key {}. The keys here are {}", quote(name), key_names(section));
}

std::string key_names(const Key& section) { return fmt::to_string(fmt::join(names_in(section), ", ")); }

}  // namespace baton::job
