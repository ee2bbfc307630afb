// Runners that Python code carries to other machines.
#include "tilewright/tune/remote.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tuning.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

/// It is called without the interpreter's lock.
class PythonRunner final : public RemoteRunner {
 public:
  PythonRunner(nb::handle runner, const Workload& workload, const Target& target)
      : poll_(workload.poll) {
    const std::string job = describe_job(workload, target);
    const nb::gil_scoped_acquire lock;
    nb::object fleet =
        runner.attr("_start")(as_bytes(job), target.description(), target.gpu ? 0 : target.threads);
    width_ = nb::cast<size_t>(fleet.attr("width"));
    needs_quiet_ = nb::cast<bool>(fleet.attr("shares_processors"));
    fleet_ = fleet.release();
  }
  PythonRunner(const PythonRunner&) = delete;
  PythonRunner& operator=(const PythonRunner&) = delete;
  ~PythonRunner() override {
    const nb::gil_scoped_acquire lock;
    const nb::error_scope pending;
    const nb::object closed = nb::steal(PyObject_CallMethod(fleet_.ptr(), "close", nullptr));
    if (!closed) PyErr_WriteUnraisable(fleet_.ptr());
    fleet_.dec_ref();
  }

  size_t width() const override { return width_; }
  bool needs_quiet() const override { return needs_quiet_; }

 private:
  std::vector<std::string> ask(const std::vector<std::string>& requests) override {
    const nb::gil_scoped_acquire lock;
    nb::list sent;
    for (const std::string& request : requests) sent.append(as_bytes(request));
    std::vector<std::string> answers;
    for (const nb::handle answer : fleet_.attr("ask")(sent, nb::cpp_function(poll_))) {
      const nb::bytes bytes(answer);
      answers.emplace_back(bytes.c_str(), bytes.size());
    }
    return answers;
  }

  Poll poll_;
  nb::handle fleet_;
  size_t width_ = 1;
  bool needs_quiet_ = false;
};

}  // namespace

void choose_runner(nb::handle runner, TuneOptions& options) {
  if (runner.is_none()) return;
  if (!nb::hasattr(runner, "_start"))
    fail(ErrorKind::kArgument, "`runner` must be a RayRunner or None, not {}",
         nb::inst_name(runner).c_str());
  options.runner = [runner](const Workload& workload, const Target& target) {
    return std::make_unique<PythonRunner>(runner, workload, target);
  };
}

void bind_remote(nb::module_& module) {
  nb::class_<RemoteMeasurer>(module, "RemoteMeasurer", "Measures candidates for another process.")
      .def(
          "__init__",
          [](RemoteMeasurer* self, const nb::bytes& job) {
            const std::string_view bytes(job.c_str(), job.size());
            const nb::gil_scoped_release unlock;
            new (self) RemoteMeasurer(bytes);
          },
          "job"_a)
      .def(
          "answer",
          [](RemoteMeasurer& self, const nb::bytes& request) {
            const auto answer = [&, bytes = std::string_view(request.c_str(), request.size())] {
              const nb::gil_scoped_release unlock;
              return self.answer(bytes);
            };
            return as_bytes(answer());
          },
          "request"_a);
}

}  // namespace tilewright::python
