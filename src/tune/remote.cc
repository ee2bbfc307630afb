#include "tilewright/tune/remote.h"

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/database.h"
#include "tilewright/tune/stored_arrays.h"

namespace tilewright {

template <class Wire>
void transfer(Wire& wire, Failure& failure) {
  auto& [reason, detail] = failure;
  wire(reason, detail);
}
template <class Wire>
void transfer(Wire& wire, Measurement& measurement) {
  auto& [seconds, failure, error] = measurement;
  wire(seconds, failure, error);
}

namespace {

using runtime::decode;
using runtime::encode;
using Measurements = std::vector<Measurement>;

std::string request_for(std::span<const runtime::Image> images, const MeasureOptions& options,
                        bool is_check) {
  std::vector<std::string> bytes;
  for (const runtime::Image& image : images) bytes.push_back(image.serialize());
  runtime::WireWriter writer;
  writer(bytes, options, is_check);
  return std::move(writer.bytes);
}

/// A level such as x86-64-v3 suits any processor that has it. A model suits only itself.
void require_hardware(const Target& target) {
  if (target.gpu) runtime::cuda::require_timings();
  const Target here = target.gpu ? Target::parse("cuda") : Target::host();
  const bool matches = target.gpu
                           ? target_key(here) == target_key(target)
                           : here.threads == target.threads &&
                                 (here.cpu == target.cpu || target.cpu.starts_with("x86-64") ||
                                  target.cpu == "generic");
  if (!matches) fail(ErrorKind::kArgument, "it has {}", here.description());
  target.check_runs_here();
}

Workload workload_in(std::string_view job) {
  runtime::WireReader reader(job);
  std::string build;
  reader(build);
  if (build != build_id()) fail(ErrorKind::kArgument, "it has another build of Tilewright");
  Workload workload;
  Target target;
  std::string script;
  StoredArrays constants;
  StoredArrays inputs;
  reader(target, script, workload.entry, constants, inputs, workload.seed);
  require_hardware(target);
  workload.module = parse_module(script);
  workload.constants = restored(std::move(constants));
  workload.inputs = restored(std::move(inputs));
  workload.is_for_device = target.gpu.has_value();
  return workload;
}

}  // namespace

std::string describe_job(const Workload& workload, const Target& target) {
  runtime::WireWriter writer;
  writer(build_id(), target, to_script(workload.module), workload.entry, stored(workload.constants),
         stored(workload.inputs), workload.seed);
  return std::move(writer.bytes);
}

RemoteMeasurer::RemoteMeasurer(std::string_view job) : measurer_(workload_in(job)) {}

std::string RemoteMeasurer::answer(std::string_view request) {
  std::vector<std::string> bytes;
  MeasureOptions options;
  bool is_check = false;
  runtime::WireReader{request}(bytes, options, is_check);
  std::vector<runtime::Image> images;
  images.reserve(bytes.size());
  for (const std::string& image : bytes) images.push_back(runtime::Image::deserialize(image));
  return encode(is_check ? Measurements{{.failure = measurer_.check(images.at(0), options.timeout),
                                         .error = measurer_.error()}}
                         : measurer_.race(images, options));
}

Measurements RemoteRunner::measure(std::span<const runtime::Image> images,
                                   const MeasureOptions& options) {
  std::vector<std::string> requests;
  for (const runtime::Image& image : images)
    requests.push_back(request_for({&image, 1}, options, false));
  Measurements all;
  for (const std::string& answer : ask(requests)) all.push_back(decode<Measurements>(answer).at(0));
  return all;
}

Measurements RemoteRunner::race(std::span<const runtime::Image> images,
                                const MeasureOptions& options) {
  return decode<Measurements>(ask({request_for(images, options, false)}).at(0));
}

Measurement RemoteRunner::check(const runtime::Image& image, double timeout) {
  return decode<Measurements>(ask({request_for({&image, 1}, {.timeout = timeout}, true)}).at(0))
      .at(0);
}

}  // namespace tilewright
