#include "tilewright/ir/interpret.h"

#include "arguments.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/verify.h"

namespace tilewright::python {
namespace {

nb::object interpret_program(nb::handle program, const nb::args& objects) {
  const Module module = module_from(program);
  verify(module);
  const std::string entry = entry_of(module);
  const runtime::Signature signature = signature_of(module.functions.at(entry));
  const Arguments arguments(objects, signature);
  runtime::Slot result{};
  {
    const nb::gil_scoped_release unlock;
    result = interpret(module, entry, arguments.get(), check_signals);
  }
  return result_to_python(result, signature.result);
}

}  // namespace

Module module_from(nb::handle program) {
  if (nb::isinstance<PrimFunc>(program)) return module_of(nb::cast<PrimFunc>(program));
  if (nb::isinstance<Module>(program)) return nb::cast<Module>(program);
  fail(ErrorKind::kArgument, "the program must be a PrimFunc or an IRModule, not {}",
       nb::inst_name(program).c_str());
}

void bind_interpreter(nb::module_& module) {
  module.def(
      "interpret", interpret_program,
      nb::sig("def interpret(program: PrimFunc | IRModule, /, *args: object) -> typing.Any"),
      "Runs a program as the language defines it, and returns its result if it has one.\n\n"
      "It takes the arguments that a kernel takes. Every access is checked against its bounds.");
}

}  // namespace tilewright::python
