#include "tilewright/tune/compile.h"

#include "tilewright/ir/interface.h"
#include "tilewright/tune/build.h"
#include "tilewright/tune/space.h"

namespace tilewright {

Kernel compile(const Module& module, const CompileOptions& options) {
  const Builder builder(module, options);
  Schedule schedule(module);
  if (options.schedule && !is_scheduled(module.functions.at(builder.entry()))) {
    const Space space(module, builder.entry(), options.target, builder.constant_names());
    schedule = *space.build(space.best_guess());
  }
  return builder.kernel(schedule, builder.image(schedule.mod()));
}

Kernel compile(const PrimFunc& func, const CompileOptions& options) {
  return compile(module_of(func), options);
}

Kernel compile(const Schedule& schedule, const CompileOptions& options) {
  const Builder builder(schedule.mod(), options);
  return builder.kernel(schedule, builder.image(schedule.mod()));
}

}  // namespace tilewright
