#include "weights/cuts.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>

namespace baton::weights {
namespace {

/// What the features come in, of which a rank gets a whole number.
enum class Unit : std::uint8_t { feature, head, kv_head, vocabulary };

struct Rule {
  std::string_view module;
  Group group;
  Axis axis;
  Unit unit = Unit::feature;
};

// An MLP in an MoE layer is a shared expert, and goes with tp.
constexpr std::array<Rule, 11> kRules{{
    {".self_attn.q_proj", Group::tp, Axis::rows, Unit::head},
    {".self_attn.q_b_proj", Group::tp, Axis::rows, Unit::head},
    {".self_attn.kv_b_proj", Group::tp, Axis::rows, Unit::head},
    {".self_attn.k_proj", Group::tp, Axis::rows, Unit::kv_head},
    {".self_attn.v_proj", Group::tp, Axis::rows, Unit::kv_head},
    {".self_attn.o_proj", Group::o_proj_tp, Axis::columns},
    {".gate_proj", Group::mlp_tp, Axis::rows},
    {".up_proj", Group::mlp_tp, Axis::rows},
    {".down_proj", Group::mlp_tp, Axis::columns},
    {"embed_tokens", Group::embedding_tp, Axis::rows, Unit::vocabulary},
    {"lm_head", Group::lm_head_tp, Axis::rows, Unit::vocabulary},
}};

/// As vLLM pads it, so that the same ranks hold the same tokens.
constexpr std::uint64_t kVocabularyStep = 64;

std::optional<Rule> rule_for(const Parameter& parameter, std::string_view name,
                             const Architecture& architecture, const Parallel& parallel) {
  if (parameter.role) {
    const Axis axis = parameter.role == kernels::Role::w13 ? Axis::rows : Axis::columns;
    return parallel.ep == 1 ? std::optional(Rule{name, Group::tp, axis}) : std::nullopt;
  }
  const std::string_view module = name.substr(0, name.rfind('.'));
  const auto* found =
      std::ranges::find_if(kRules, [&](const Rule& rule) { return module.ends_with(rule.module); });
  if (found == kRules.end()) {
    return std::nullopt;
  }
  // The bias of a layer that is cut by its inputs is added once, after the sum.
  const bool is_cut_bias = name.ends_with(".bias") && found->axis == Axis::rows;
  if (!name.ends_with(".weight") && !is_cut_bias) {
    return std::nullopt;
  }
  Rule rule = *found;
  if (rule.group == Group::mlp_tp && module.find(".mlp.") == std::string_view::npos) {
    return std::nullopt;
  }
  if (rule.group == Group::mlp_tp && is_in_moe_layer(name, architecture)) {
    rule.group = Group::tp;
  }
  return rule;
}

class Cutter {
 public:
  Cutter(const Rule& rule, std::string_view name, std::uint64_t features, std::uint64_t size)
      : rule_(rule), name_(name), features_(features), size_(size) {}

  Range piece(std::uint64_t index, const Architecture& architecture) const {
    if (rule_.unit == Unit::vocabulary) {
      const std::uint64_t padded = round_up(features_, kVocabularyStep);
      require_divides(size_, padded, "rows, once rounded up to a multiple of 64,");
      return overlap({index * (padded / size_), padded / size_}, Range{0, features_});
    }
    std::uint64_t pieces = size_;
    if (rule_.unit == Unit::head) {
      require_divides(size_, architecture.attention_heads, "attention heads");
    } else if (rule_.unit == Unit::kv_head && architecture.kv_heads > 0 &&
               size_ % architecture.kv_heads == 0) {
      pieces = architecture.kv_heads;
    } else if (rule_.unit == Unit::kv_head) {
      require_divides(size_, architecture.kv_heads, "KV heads");
    }
    require_divides(pieces, features_, axis_name());
    return {index / (size_ / pieces) * (features_ / pieces), features_ / pieces};
  }

  void require_whole_units(Range range, const Scheme& scheme) const {
    const std::uint64_t step =
        rule_.axis == Axis::rows ? cut_step_of(scheme).rows : cut_step_of(scheme).columns;
    for (const std::uint64_t edge : {range.start, range.end()}) {
      if (range.size > 0 && edge % step != 0 && edge != features_) {
        refuse(fmt::format("cuts the {} {} of {} at {}, which is inside a quantization unit of {}", features_,
                           axis_name(), name_, edge, step));
      }
    }
  }

 private:
  std::string_view axis_name() const { return rule_.axis == Axis::rows ? "rows" : "columns"; }

  void require_divides(std::uint64_t pieces, std::uint64_t count, std::string_view what) const {
    if (count == 0 || count % pieces != 0) {
      refuse(fmt::format("does not divide the {} {} of {}", count, what, name_));
    }
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    throw CannotShard(name_of(rule_.group), fmt::format("{} {} {}", name_of(rule_.group), size_, reason));
  }

  Rule rule_;
  std::string_view name_;
  std::uint64_t features_;
  std::uint64_t size_;
};

}  // namespace

bool is_in_moe_layer(std::string_view name, const Architecture& architecture) {
  constexpr std::string_view kMark = "layers.";
  const std::size_t mark = name.find(kMark);
  if (mark == std::string_view::npos) {
    return false;
  }
  name.remove_prefix(mark + kMark.size());
  std::uint64_t layer = 0;
  return std::from_chars(name.begin(), name.end(), layer).ec == std::errc{} &&
         architecture.moe_layers.contains(layer);
}

Extent projection_of(const Parameter& parameter) {
  if (!parameter.role) {
    return parameter.matrix;
  }
  return {parameter.tensors.shape[1] / (parameter.role == kernels::Role::w13 ? 2 : 1),
          parameter.matrix.columns};
}

std::optional<Cut> cut_of(const Parameter& parameter, std::string_view name, const Architecture& architecture,
                          const Parallel& parallel, int rank) {
  const auto rule = rule_for(parameter, name, architecture, parallel);
  const int size = rule ? parallel.size_of(rule->group) : 1;
  if (size == 1) {
    return std::nullopt;
  }
  const Extent projection = projection_of(parameter);
  const Cutter cutter(*rule, name, rule->axis == Axis::rows ? projection.rows : projection.columns, size);
  const Range range = cutter.piece(rank % size, architecture);
  if (parameter.scheme) {
    cutter.require_whole_units(range, *parameter.scheme);
  }
  return Cut{rule->group, rule->axis, range};
}

}  // namespace baton::weights
