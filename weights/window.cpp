#include "weights/window.hpp"

namespace baton::weights {
namespace {

Shape shape_in_a_checkpoint(const Target& target, const Manifest& manifest) {
  if (const TensorRun* run = manifest.find(target.name)) {
    return run->shape;
  }
  if (target.name.ends_with(kShapeSuffix) || (target.elements == 1 && target.name.ends_with("_scale"))) {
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
