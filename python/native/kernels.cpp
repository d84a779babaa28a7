#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "kernels/kernels.hpp"
#include "kernels/reuse.hpp"
#include "memory/region.hpp"
#include "python/native/bindings.hpp"

namespace baton::python {
namespace {

namespace nb = nanobind;
using namespace kernels;

using CopyTable = nb::ndarray<const std::uint64_t, nb::shape<-1, 5>, nb::c_contig, nb::device::cpu>;
/// A row is a piece of the wire's `fill`.
using FillPieces = nb::ndarray<const std::uint64_t, nb::shape<-1, 6>, nb::c_contig, nb::device::cpu>;
/// A row has an address and a number of bytes.
using Buffers = nb::ndarray<const std::uint64_t, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu>;
using Buffer = std::pair<std::uintptr_t, std::uint64_t>;
/// Address, dtype, rows and columns.
using WeightFields = std::tuple<std::uintptr_t, std::string, std::uint64_t, std::uint64_t>;
using Digests = nb::ndarray<nb::numpy, std::uint64_t, nb::ndim<1>>;

std::byte* pointer(std::uintptr_t address) { return reinterpret_cast<std::byte*>(address); }

std::byte* within(const Buffer& buffer, std::uint64_t offset, std::uint64_t bytes) {
  const auto [address, size] = buffer;
  if (offset > size || bytes > size - offset) {
    throw std::out_of_range("a piece is out of bounds");
  }
  return pointer(address + offset);
}

template <class T>
T known(std::optional<T> value, std::string_view what, std::string_view name, std::string_view choices) {
  if (!value) {
    throw std::invalid_argument(fmt::format("{} must be {}, not '{}'", what, choices, name));
  }
  return *value;
}

DType dtype_named(const std::string& name) {
  return known(parse_dtype(name), "dtype", name, "one that checkpoints use");
}

void require_none(const std::optional<std::string>& obstacle) {
  if (obstacle) {
    throw std::invalid_argument(*obstacle);
  }
}

Weight weight_of(const WeightFields& fields) {
  const auto& [address, dtype, rows, columns] = fields;
  return {pointer(address), dtype_named(dtype), rows, columns};
}

std::byte* output(const nb::callable& allocate, const char* name, Extent extent, DType dtype) {
  const std::string dtype_name(name_of(dtype));
  return pointer(nb::cast<std::uintptr_t>(allocate(name, extent.rows, extent.columns, dtype_name)));
}

std::unique_ptr<Kernels> make_kernels(const std::string& device, unsigned threads) {
  const auto ordinal = memory::cuda_ordinal(device);
  return ordinal ? make_cuda_kernels(*ordinal) : make_simd_kernels(threads);
}

/// Takes raw addresses, so the Python caller answers for their sizes and lifetimes.
class PythonKernels {
 public:
  PythonKernels(const std::string& device, unsigned threads) : kernels_(make_kernels(device, threads)) {}

  nb::object copy(const CopyTable& table, bool digest) {
    std::vector<Transfer> transfers(table.shape(0));
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      transfers[i] = {pointer(table(i, 0)), pointer(table(i, 1)), table(i, 2), DType::uint8,
                      DType::uint8,         table(i, 3),          table(i, 4)};
    }
    return transfer(transfers, digest);
  }

  /// Without a staging buffer it only reads.
  nb::object fill(const FillPieces& pieces, const Buffers& tensors, const std::optional<Buffer>& staging,
                  bool digest) {
    std::vector<Transfer> transfers(pieces.shape(0));
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      const std::uint64_t tensor = pieces(i, 0);
      const std::uint64_t bytes = pieces(i, 2);
      if (tensor >= tensors.shape(0)) {
        throw std::out_of_range("a piece names no tensor");
      }
      transfers[i] = {within({tensors(tensor, 0), tensors(tensor, 1)}, pieces(i, 1), bytes),
                      staging ? within(*staging, pieces(i, 3), bytes) : nullptr,
                      bytes,
                      DType::uint8,
                      DType::uint8,
                      pieces(i, 4),
                      pieces(i, 5)};
    }
    return transfer(transfers, digest);
  }

  void relayout(std::uintptr_t source, std::uintptr_t destination, std::uint64_t experts, std::uint64_t rows,
                std::uint64_t columns, const std::string& dtype, const std::string& layout_name,
                const std::string& role, bool to_runtime) {
    const ExpertShape shape{known(parse_role(role), "role", role, "w13 or w2"), dtype_named(dtype), rows,
                            columns};
    const Layout layout =
        known(parse_layout(layout_name), "layout", layout_name, "canonical, transposed or blocked");
    require_none(layout_obstacle(shape, layout));
    const std::uint64_t bytes = rows * columns * size_of(shape.dtype);
    std::vector<Relayout> matrices(experts);
    for (std::uint64_t i = 0; i < experts; ++i) {
      matrices[i] = {pointer(source + i * bytes), pointer(destination + i * bytes), shape, layout};
    }
    without_gil([&] { to_runtime ? kernels_->to_runtime(matrices) : kernels_->to_canonical(matrices); });
  }

  // The quantizers get each output from allocate(name, rows, columns, dtype), which returns its address.

  void quantize_int(const WeightFields& fields, unsigned bits, std::optional<std::uint64_t> group_size,
                    bool symmetric, const nb::callable& allocate) {
    const Weight weight = weight_of(fields);
    const IntScheme scheme{bits, group_size, symmetric};
    require_none(quantization_obstacle(weight, scheme));
    const IntShapes shapes = output_shapes(weight, scheme);
    const IntQuantization item{
        weight, scheme, output(allocate, "weight_packed", shapes.packed, DType::int32),
        output(allocate, "weight_scale", shapes.scales, weight.dtype),
        symmetric ? nullptr : output(allocate, "weight_zero_point", shapes.zero_points, DType::int32)};
    without_gil([&] { kernels_->quantize_int({&item, 1}); });
  }

  void quantize_fp8(const WeightFields& fields, std::optional<std::pair<std::uint64_t, std::uint64_t>> block,
                    bool ue8m0, const nb::callable& allocate) {
    const Weight weight = weight_of(fields);
    const Fp8Scheme scheme{block ? std::optional(Extent{block->first, block->second}) : std::nullopt, ue8m0};
    require_none(quantization_obstacle(weight, scheme));
    const Fp8Quantization item{weight, scheme,
                               output(allocate, "weight", {weight.rows, weight.columns}, DType::float8_e4m3),
                               output(allocate, block ? "weight_scale_inv" : "weight_scale",
                                      scale_shape(weight, scheme), DType::float32)};
    without_gil([&] { kernels_->quantize_fp8({&item, 1}); });
  }

 private:
  nb::object transfer(std::span<const Transfer> transfers, bool digest) {
    std::uint64_t bytes = 0;
    for (const Transfer& each : transfers) {
      bytes += each.elements;
    }
    std::vector<TransferDigests> digests(digest ? transfers.size() : 0);
    without_gil([&] { kernels_->transfer(transfers, digests, reuse_of(bytes)); });
    std::vector<Digest> read(digests.size());
    std::ranges::transform(digests, read.begin(), &TransferDigests::read);
    return Digests(read.data(), {read.size()}).cast(nb::rv_policy::copy);
  }

  template <class Call>
  void without_gil(const Call& call) {
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(mutex_);
    call();
  }

  std::mutex mutex_;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace

void bind_kernels(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<PythonKernels>(module, "Kernels")
      .def(nb::init<const std::string&, unsigned>(), "device"_a, "threads"_a)
      .def("copy", &PythonKernels::copy, "table"_a.noconvert(), "digest"_a)
      .def("fill", &PythonKernels::fill, "pieces"_a, "tensors"_a.noconvert(), "staging"_a.none(), "digest"_a)
      .def("relayout", &PythonKernels::relayout, "source"_a, "destination"_a, "experts"_a, "rows"_a,
           "columns"_a, "dtype"_a, "layout"_a, "role"_a, "to_runtime"_a)
      .def("quantize_int", &PythonKernels::quantize_int, "weight"_a, "bits"_a, "group_size"_a.none(),
           "symmetric"_a, "allocate"_a)
      .def("quantize_fp8", &PythonKernels::quantize_fp8, "weight"_a, "block"_a.none(), "ue8m0"_a,
           "allocate"_a);
}

}  // namespace baton::python
