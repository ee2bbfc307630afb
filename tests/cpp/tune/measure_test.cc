#include "tilewright/tune/measure.h"

#include <cmath>
#include <fstream>
#include <sstream>

#include <gmock/gmock.h>

#include "tilewright/ir/build.h"
#include "tilewright/ir/interface.h"
#include "tilewright/runtime/timing.h"

namespace tilewright {
namespace {

using testing::HasSubstr;

class Measure : public testing::Test {
 protected:
  Measure() {
    const Var i("i");
    std::vector<Param> params;
    for (const char* name : {"A", "W", "B"}) {
      params.push_back({Var(name, kHandle), make_buffer(name, kFloat32, {integer(1000)})});
    }
    const Expr sum = 2 * load(params[1].buffer, {i}) + load(params[0].buffer, {i});
    const Stmt body = loop(i, integer(1000), store(params[2].buffer, {i}, sum));
    const runtime::Array weights(kFloat32, {1000});
    for (float value = 0; float& weight : weights.elements<float>()) weight = std::sin(++value);
    workload = {.module = module_of(PrimFunc({.name = "f", .params = params, .body = body})),
                .entry = "main",
                .constants = {{"W", weights}}};
  }

  runtime::Image planted(const std::string& fault) const {
    std::ostringstream file;
    file << std::ifstream(PLANTED_KERNEL).rdbuf();
    std::string object = file.str();
    object.replace(object.find("<planted fault>"), fault.size() + 1, fault + '\0');
    return {signature_of(workload.module.functions.at("main"), {"W"}), object, {"planted"}, {4000}};
  }

  static std::string text(const std::optional<Failure>& failure) {
    return failure ? std::string(spelling(failure->reason)) + ": " + failure->detail : "";
  }

  Workload workload;
};

TEST_F(Measure, NamesEachFaultAndRecovers) {
  Measurer measurer(workload);
  for (const auto& [fault, expected] : std::map<std::string, std::string>{
           {"abort", "crash: Aborted"},
           {"exit", "crash: exit status 3"},
           {"assert", "error: planted"},
           {"alignment", "error: planted"},
           {"memory", "error: f: out of memory"},
           {"short", "wrong value: `B[999]` was not written"},
           {"overrun", "out of bounds: it wrote past the end of `B`"},
           {"underrun", "out of bounds: it wrote before `B`"},
           {"overread", "wrong value: `B[999]`"},
           {"input", "wrong value: the input `A` was changed"},
           {"value", "wrong value: `B[517]` is"},
       }) {
    EXPECT_THAT(text(measurer.check(planted(fault))), testing::StartsWith(expected));
    EXPECT_EQ(text(measurer.check(planted("none"))), "") << "after " << fault;
  }
}

TEST_F(Measure, KillsACandidateThatHangs) {
  Measurer measurer(workload);
  EXPECT_THAT(text(measurer.measure(planted("hang"), {.timeout = 0.05}).failure),
              HasSubstr("timeout"));
  const Measurement next = measurer.measure(planted("none"));
  EXPECT_EQ(text(next.failure), "");
  EXPECT_TRUE(next.seconds > 0 && std::isfinite(next.seconds));
}

TEST_F(Measure, CanBeInterrupted) {
  bool is_armed = false;
  workload.poll = [&] {
    if (is_armed) throw std::logic_error("interrupted");
  };
  Measurer measurer(workload);
  is_armed = true;
  EXPECT_THROW(measurer.measure(planted("hang")), std::logic_error);
  is_armed = false;
  EXPECT_EQ(text(measurer.check(planted("none"))), "");
}

TEST_F(Measure, BlamesOnlyTheCulpritInARace) {
  Measurer measurer(workload);
  const std::vector<Measurement> results =
      measurer.race(std::vector{planted("none"), planted("abort"), planted("none")}, {});
  EXPECT_EQ(text(results[0].failure) + text(results[2].failure), "");
  EXPECT_THAT(text(results[1].failure), HasSubstr("crash"));
}

TEST_F(Measure, RunsOnceWhatIsTooSlow) {
  const runtime::Array a(kFloat32, {1000});
  const runtime::Array b(kFloat32, {1000});
  const std::vector executables{runtime::Executable(planted("none"), workload.constants)};
  const std::vector<runtime::Argument> arguments{a, b};
  EXPECT_EQ(runtime::time_in_turn(executables, arguments, 1, 0).front().calls, 1);
  EXPECT_EQ(b.elements<float>()[7], 2 * workload.constants["W"].elements<float>()[7]);
}

}  // namespace
}  // namespace tilewright
