#include "weights/window.hpp"

namespace baton::weights {
namespace {

bool is_the_scale_of_a_whole_tensor(const std::string& name, const Manifest& manifest) {
  constexpr std::string_view kScale = "_scale";
  const TensorRun* weight =
      name.ends_with(kScale) ? manifest.find(name.substr(0, name.size() - kScale.size())) : nullptr;
  // FP8 in blocks has another suffix.
  return weight != nullptr &&
         std::holds_alternative<kernels::Fp8Scheme>(
             manifest.parameters()[manifest.tensors()[weight->first].parameter].scheme.value());
}

Shape shape_in_a_checkpoint(const Target& target, const Manifest& manifest) {
  if (const TensorRun* run = manifest.find(target.name)) {
    return run->shape;
  }
  if (target.name.ends_with(kShapeSuffix) || is_the_scale_of_a_whole_tensor(target.name, manifest)) {
    return {target.elements};
  }
  return {target.extent.rows, target.extent.columns};
}

}  // namespace

std::vector<Window> windows_of(const Destinations& destinations) {
  std::vector<Window> windows(destinations.rounds.back().window + 1);
  for (std::size_t index = 0; index < destinations.targets.size(); ++index) {
    if (const Target& target = destinations.targets[index]; target.place == Place::arena) {
      windows[target.window].push_back({target.name, target.dtype,
                                        shape_in_a_checkpoint(target, destinations.manifest), target.offset,
                                        target.end() - target.offset, index});
    }
  }
  return windows;
}

}  // namespace baton::weights
