#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace baton::weights {

/// Each of these has a size of its own, under its name in engine.parallel.
enum class Group : std::uint8_t { tp, mlp_tp, o_proj_tp, lm_head_tp, embedding_tp };

inline constexpr std::array kGroups{Group::tp, Group::mlp_tp, Group::o_proj_tp, Group::lm_head_tp,
                                    Group::embedding_tp};

std::string_view name_of(Group group);

/// How one engine is spread over its ranks. With a size S, rank r holds piece r mod S.
struct Parallel {
  int ranks = 1;
  int tp = 1;
  int ep = 1;
  int mlp_tp = 1;
  int o_proj_tp = 1;
  int lm_head_tp = 1;
  int embedding_tp = 1;
  bool round_robin = false;

  /// Takes a job's engine.parallel, with every size filled in. Throws CannotShard.
  static Parallel parse(std::string_view json);

  int size_of(Group group) const;
  /// In ascending order, and none if there are too few to go round.
  std::vector<std::uint64_t> experts_of(int rank, std::uint64_t experts) const;
};

/// A model cannot be cut as asked. The text names the tensor and the numbers.
class CannotShard : public std::invalid_argument {
 public:
  CannotShard(std::string_view key, const std::string& reason) : std::invalid_argument(reason), key(key) {}

  /// The one to blame, within engine.parallel.
  std::string key;
};

}  // namespace baton::weights
