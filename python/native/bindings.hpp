#pragma once

#include <nanobind/nanobind.h>

namespace baton::python {

void bind_kernels(nanobind::module_& module);
void bind_memory(nanobind::module_& module);
void bind_probe(nanobind::module_& module);

}  // namespace baton::python
