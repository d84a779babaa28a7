#pragma once

#include <memory>
#include <string>

#include "memory/region.hpp"
#include "weights/ledger.hpp"

namespace baton::worker {

/// Where bands of weights are assembled, from however many pieces, and quantized into the arena.
/// The destinations, the arena and the kernels outlive it.
class Workbench {
 public:
  Workbench(const weights::Destinations& destinations, memory::Region& arena, kernels::Kernels& kernels,
            const std::string& device, std::uint64_t bytes);

  /// Of a target's first element, here or in the arena.
  std::byte* address_of(const weights::Target& target) const;

  void write_shapes(std::size_t window, weights::Ledger& ledger);
  /// Leaves out bands that are not whole, which coverage then reports. Throws, naming the tensor and the
  /// place, for a value that cannot be quantized.
  void quantize(const weights::Round& round, weights::Ledger& ledger);

 private:
  template <class Item>
  void run(void (kernels::Kernels::*quantizer)(std::span<const Item>), const std::vector<Item>& items,
           const std::vector<const weights::Band*>& bands);
  void carry_out(std::span<const weights::Move> moves, weights::Ledger& ledger);

  const weights::Destinations& destinations_;
  memory::Region& arena_;
  kernels::Kernels& kernels_;
  /// Null if nothing is quantized.
  std::unique_ptr<memory::Region> region_;
};

}  // namespace baton::worker
