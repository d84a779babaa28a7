#include "worker/workbench.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::worker {

using weights::Band;
using weights::Move;
using weights::Target;

Workbench::Workbench(const weights::Destinations& destinations, memory::Region& arena,
                     kernels::Kernels& kernels, const std::string& device, std::uint64_t bytes)
    : destinations_(destinations), arena_(arena), kernels_(kernels) {
  if (bytes > 0) {
    region_ = memory::reserve_region(device, bytes);
    region_->allocate();
    region_->write(0, std::as_bytes(std::span(destinations.shape_table)));
  }
}

std::byte* Workbench::address_of(const Target& target) const {
  return (target.place == weights::Place::arena ? arena_ : *region_).data() + target.offset;
}

void Workbench::write_shapes(std::size_t window, weights::Ledger& ledger) {
  std::vector<Move> moves;
  std::ranges::copy_if(destinations_.shape_moves, std::back_inserter(moves),
                       [&](const Move& move) { return destinations_.targets[move.target].window == window; });
  carry_out(moves, ledger);
}

void Workbench::quantize(const weights::Round& round, weights::Ledger& ledger) {
  std::vector<kernels::IntQuantization> ints;
  std::vector<kernels::Fp8Quantization> floats;
  std::vector<const Band*> int_bands;
  std::vector<const Band*> float_bands;
  std::vector<Move> moves;
  for (const Band& band : round.bands) {
    if (!ledger.is_filled(band.target)) {
      continue;
    }
    const Target& target = destinations_.targets[band.target];
    const kernels::Weight weight{address_of(target), target.dtype, band.box.rows.size, band.box.columns.size};
    const auto output = [&](std::size_t index) { return region_->data() + band.outputs[index]; };
    if (const auto* scheme = std::get_if<kernels::IntScheme>(&band.scheme)) {
      ints.push_back({weight, *scheme, output(0), output(1), scheme->symmetric ? nullptr : output(2)});
      int_bands.push_back(&band);
    } else {
      floats.push_back({weight, std::get<kernels::Fp8Scheme>(band.scheme), output(0), output(1)});
      float_bands.push_back(&band);
    }
    moves.insert(moves.end(), band.moves.begin(), band.moves.end());
  }
  run(&kernels::Kernels::quantize_int, ints, int_bands);
  run(&kernels::Kernels::quantize_fp8, floats, float_bands);
  carry_out(moves, ledger);
}

template <class Item>
void Workbench::run(void (kernels::Kernels::*quantizer)(std::span<const Item>),
                    const std::vector<Item>& items, const std::vector<const Band*>& bands) {
  try {
    if (!items.empty()) {
      (kernels_.*quantizer)(items);
    }
  } catch (const kernels::UnquantizableWeight& bad) {
    const Band& band = *bands[bad.item];
    throw std::domain_error(fmt::format("{} cannot be quantized: it has {} at row {}, column {}",
                                        destinations_.targets[band.target].name, bad.fault,
                                        band.box.rows.start + bad.row, band.box.columns.start + bad.column));
  }
}

void Workbench::carry_out(std::span<const Move> moves, weights::Ledger& ledger) {
  std::vector<kernels::Transfer> transfers;
  for (const Move& move : moves) {
    const Target& target = destinations_.targets[move.target];
    const std::size_t size = kernels::size_of(target.dtype);
    for (const weights::Runs& run : move.runs.each()) {
      transfers.push_back({region_->data() + move.offset + run.from * size,
                           address_of(target) + run.to * size, run.length, target.dtype, target.dtype,
                           target.key, run.to});
    }
  }
  if (transfers.empty()) {
    return;
  }
  std::vector<kernels::TransferDigests> digests(transfers.size());
  kernels_.transfer(transfers, digests, kernels::Reuse::late);
  auto digest = digests.begin();
  for (const Move& move : moves) {
    for (const weights::Runs& run : move.runs.each()) {
      ledger.record_write(move.target, run, digest++->converted);
    }
  }
}

}  // namespace baton::worker
