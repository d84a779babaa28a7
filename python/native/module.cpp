#include "python/native/bindings.hpp"

NB_MODULE(_native, module) {
  // A GPU back end is cached for the life of the process, which nanobind would report as a leak.
  nanobind::set_leak_warnings(false);
  baton::python::bind_kernels(module);
  baton::python::bind_memory(module);
  baton::python::bind_probe(module);
}
