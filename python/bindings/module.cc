#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace tilewright::python;
  module.doc() = "The native core of Tilewright.";
  // A part comes after those whose types it mentions.
  bind_errors(module);
  bind_ir(module);
  bind_script(module);
  bind_te(module);
  bind_schedule(module);
  bind_interpreter(module);
  bind_cuda(module);
  bind_kernel(module);
  bind_meta(module);
  bind_database(module);
  bind_compiler(module);
  bind_einsum(module);
  bind_remote(module);
  bind_simulator(module);
}
