#include "weights/probe.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/native/bindings.hpp"

namespace baton::python {
namespace nb = nanobind;
namespace {

using Values = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

bool probe_passes(const Values& trainer, const Values& engine, std::size_t candidates,
                  const std::string& dtype, std::optional<double> tolerance) {
  return !weights::probe_fault(
      {trainer.data(), trainer.size()}, {engine.data(), engine.size()}, candidates,
      tolerance.value_or(weights::default_probe_tolerance(kernels::parse_dtype(dtype).value())));
}

}  // namespace

void bind_probe(nb::module_& module) { module.def("probe_passes", probe_passes); }

}  // namespace baton::python
