#include <nanobind/nanobind.h>

NB_MODULE(_core, module) { module.doc() = "The native core of Tilewright."; }
