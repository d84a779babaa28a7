#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "kernels/kernels.hpp"
#include "python/native/bindings.hpp"

namespace baton::python {
namespace {

namespace nb = nanobind;
using namespace kernels;

using CopyTable = nb::ndarray<const std::uint64_t, nb::shape<-1, 5>, nb::c_contig, nb::device::cpu>;
using Digests = nb::ndarray<nb::numpy, std::uint64_t, nb::ndim<1>>;

std::byte* pointer(std::uintptr_t address) { return reinterpret_cast<std::byte*>(address); }

template <class T>
T known(std::optional<T> value, std::string_view what, std::string_view name, std::string_view choices) {
  if (!value) {
    throw std::invalid_argument(fmt::format("{} must be {}, not '{}'", what, choices, name));
  }
  return *value;
}

std::unique_ptr<Kernels> make_kernels(const std::string& device, unsigned threads) {
  if (device == "cpu") {
    return make_simd_kernels(threads);
  }
  throw std::invalid_argument(fmt::format("device must be cpu or cuda:N, not '{}'", device));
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
    std::vector<TransferDigests> digests(digest ? transfers.size() : 0);
    without_gil([&] { kernels_->transfer(transfers, digests, Reuse::soon); });
    std::vector<Digest> read(digests.size());
    std::ranges::transform(digests, read.begin(), &TransferDigests::read);
    return Digests(read.data(), {read.size()}).cast(nb::rv_policy::copy);
  }

  void relayout(std::uintptr_t source, std::uintptr_t destination, std::uint64_t experts, std::uint64_t rows,
                std::uint64_t columns, const std::string& dtype, const std::string& layout_name,
                const std::string& role, bool to_runtime) {
    const ExpertShape shape{known(parse_role(role), "role", role, "w13 or w2"),
                            known(parse_dtype(dtype), "dtype", dtype, "one that checkpoints use"), rows,
                            columns};
    const Layout layout =
        known(parse_layout(layout_name), "layout", layout_name, "canonical, transposed or blocked");
    if (const auto obstacle = layout_obstacle(shape, layout)) {
      throw std::invalid_argument(*obstacle);
    }
    const std::uint64_t bytes = rows * columns * size_of(shape.dtype);
    std::vector<Relayout> matrices(experts);
    for (std::uint64_t i = 0; i < experts; ++i) {
      matrices[i] = {pointer(source + i * bytes), pointer(destination + i * bytes), shape, layout};
    }
    without_gil([&] { to_runtime ? kernels_->to_runtime(matrices) : kernels_->to_canonical(matrices); });
  }

 private:
  template <class Call>
  void without_gil(const Call& call) {
    const nb::gil_scoped_release released;
    const std::lock_guard lock(mutex_);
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
      .def("relayout", &PythonKernels::relayout, "source"_a, "destination"_a, "experts"_a, "rows"_a,
           "columns"_a, "dtype"_a, "layout"_a, "role"_a, "to_runtime"_a);
}

}  // namespace baton::python
