#include "tilewright/tune/kernel_cache.h"

#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/runtime/cache.h"
#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"
#include "tilewright/support/files.h"

namespace tilewright {

KernelCache::KernelCache(const Module& module, const Builder& builder, const Target& target)
    : module_(module), builder_(builder) {
  if (runtime::cache_folder().empty()) return;
  runtime::WireWriter key;
  key(build_id(), target, builder.entry(), builder.constant_names(), to_script(module),
      structural_hash(module));
  if (target.gpu)
    key(runtime::cuda::is_simulated(), runtime::cuda::compiler_named(target.cuda_compiler));
  for (const auto& [name, func] : module.functions) {
    // The script may spell these differently, and leaves out where an assertion was written.
    key(std::string(func->name));
    for (const auto& [var, buffer] : func->params)
      key(buffer ? std::string(buffer->name) : var.name());
    for_each<Assert>(func->body, [&](const Assert& it) { key(it.span ? it.span.render("") : ""); });
  }
  key_ = std::move(key.bytes);
}

std::optional<Kernel> KernelCache::get(const std::string& how,
                                       FunctionRef<std::optional<Kernel>()> make) const {
  const std::string key = key_ + runtime::encode(how);
  if (const std::optional<std::string> entry =
          key_.empty() ? std::nullopt : runtime::find_cached(key)) {
    const auto parts = runtime::decode<std::vector<std::string>>(*entry);
    return builder_.kernel(parse_module(parts[0]), parts[1], runtime::Image::deserialize(parts[2]));
  }
  std::optional<Kernel> kernel = make();
  if (kernel && !key_.empty()) {
    runtime::store_cached(key,
                          runtime::encode(std::vector{to_script(kernel->module()), kernel->trace(),
                                                      kernel->executable().image().serialize()}));
  }
  return kernel;
}

runtime::Image KernelCache::image() const {
  if (key_.empty()) return builder_.image(module_);
  if (const std::optional<std::string> entry = runtime::find_cached(key_))
    return runtime::Image::deserialize(*entry);
  runtime::Image image = builder_.image(module_);
  runtime::store_cached(key_, image.serialize());
  return image;
}

}  // namespace tilewright
