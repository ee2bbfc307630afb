#include "commands.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>

#include <unistd.h>

#include "npy.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/interpret.h"
#include "tilewright/script/parse.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/compile.h"
#include "tilewright/tune/export.h"
#include "tilewright/tune/report.h"
#include "tilewright/tune/roofline.h"

namespace tilewright::cli {
namespace {

using runtime::Array;
using runtime::NamedArrays;

std::map<std::string, std::string> split_pairs(const std::vector<std::string>& pairs) {
  std::map<std::string, std::string> values;
  for (const std::string& pair : pairs) {
    const size_t at = pair.find('=');
    if (at == std::string::npos) fail(ErrorKind::kArgument, "`{}` is not NAME=VALUE", pair);
    if (!values.emplace(pair.substr(0, at), pair.substr(at + 1)).second) {
      fail(ErrorKind::kArgument, "`{}` is given twice", pair.substr(0, at));
    }
  }
  return values;
}

/// An array of rank 0 if all of `text` is a `T`, else a null one.
template <class T>
Array parse_number(const std::string& text, DType dtype) {
  const Array number(dtype, {});
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number.elements<T>()[0]);
  return error == std::errc{} && stop == end ? number : Array();
}

NamedArrays read_values(const std::vector<std::string>& pairs) {
  NamedArrays arrays;
  for (const auto& [name, text] : split_pairs(pairs)) {
    Array& value = arrays[name] = parse_number<int64_t>(text, kInt64);
    if (!value) value = parse_number<double>(text, kFloat64);
    if (!value) value = read_npy(text);
  }
  return arrays;
}

SizeRanges read_ranges(const std::vector<std::string>& pairs) {
  SizeRanges ranges;
  for (const auto& [name, text] : split_pairs(pairs)) {
    const size_t colon = text.find(':');
    const Array least = parse_number<int64_t>(text.substr(0, colon), kInt64);
    const Array most =
        colon == std::string::npos ? least : parse_number<int64_t>(text.substr(colon + 1), kInt64);
    if (!least || !most)
      fail(ErrorKind::kArgument, "`{}={}` is not NAME=LEAST:MOST or NAME=SIZE", name, text);
    ranges[name] = {least.elements<int64_t>()[0], most.elements<int64_t>()[0]};
  }
  return ranges;
}

struct Program {
  explicit Program(const Options& from) : module(parse_module_file(from.file)) {
    options.entry = from.function.empty() ? entry_of(module) : from.function;
    if (!module.functions.contains(options.entry)) {
      fail(ErrorKind::kArgument, "{} has no function `{}`", from.file, options.entry);
    }
    options.target = Target::parse(from.target);
    options.constants = read_values(from.constants);
    options.algebraic = from.algebraic;
    options.shapes = read_ranges(from.shapes);
  }

  Module module;
  CompileOptions options;
};

Kernel tune_program(const Program& program, const Options& options, const NamedArrays& inputs) {
  const bool is_watched = isatty(STDERR_FILENO) != 0;
  const auto show_progress = [&](const TuneProgress& state) {
    if (!is_watched || state.trials == 0) return;
    fmt::print(stderr, "\33[Ktuning {:3.0f}%, {} trials, best {}\r", state.fraction * 100,
               state.trials, duration_text(state.best_time));
  };
  Kernel kernel = tune(program.module, {.compile = program.options,
                                        .seconds = options.seconds,
                                        .trials = options.trials,
                                        .inputs = inputs,
                                        .seed = options.seed,
                                        .progress = show_progress,
                                        .rules = rules_named(options.rules)});
  if (kernel.summary())
    fmt::print(stderr, "{}{}\n", is_watched ? "\33[K" : "", kernel.summary()->text());
  for (const Variant& variant : kernel.variants()) {
    if (variant.summary) fmt::print(stderr, "  {}; {}\n", variant.text(), variant.summary->text());
  }
  return kernel;
}

/// Adds zeros for the outputs that have no value, after checking that nothing else is missing.
void complete(NamedArrays& arrays, const runtime::Signature& signature,
              const std::map<std::string, std::string>& files) {
  const std::vector<runtime::Slot> symbols = runtime::infer_symbols(signature, arrays, 0);
  for (const auto& file : files) {
    const auto found =
        std::ranges::find(signature.parameters, file.first, &runtime::Parameter::name);
    if (found == signature.parameters.end() || !found->is_written) {
      fail(ErrorKind::kArgument, "`{}` is not an output of {}", file.first, signature.text());
    }
  }
  for (const runtime::Parameter& parameter : signature.parameters) {
    if (arrays.contains(parameter.name)) continue;
    if (!files.contains(parameter.name)) {
      fail(ErrorKind::kArgument, "{} needs {} {}=...", signature.text(),
           parameter.is_written ? "-o" : "-i", parameter.name);
    }
    std::vector<int64_t> shape;
    for (const runtime::Formula& extent : parameter.shape)
      shape.push_back(extent.evaluate(symbols.data()));
    arrays[parameter.name] = Array(parameter.dtype, shape);
  }
}

std::vector<runtime::Argument> arguments_for(const runtime::Signature& signature,
                                             const NamedArrays& arrays) {
  std::vector<runtime::Argument> arguments;
  for (const runtime::Parameter& parameter : signature.parameters) {
    if (!parameter.is_constant) arguments.emplace_back(arrays.at(parameter.name));
  }
  return arguments;
}

Fact result_of(runtime::Slot result, DType dtype) {
  if (dtype.is_float()) return result.real;
  return dtype.is_signed() ? Fact(result.integer) : Fact(static_cast<uint64_t>(result.integer));
}

std::string result_text(runtime::Slot result, DType dtype) {
  if (dtype.is_float()) return fmt::format("{}", result.real);
  return dtype.is_signed() ? std::to_string(result.integer)
                           : std::to_string(static_cast<uint64_t>(result.integer));
}

Kernel with_notes(Kernel kernel) {
  for (const std::string& note : kernel.notes()) fmt::print(stderr, "tilewright: note: {}\n", note);
  return kernel;
}

/// Tuned, if the options give a time for that.
Kernel kernel_for(const Program& program, const Options& options, const NamedArrays& inputs) {
  if (options.seconds) return with_notes(tune_program(program, options, inputs));
  Kernel kernel = with_notes(compile(program.module, program.options));
  try {
    if (const std::optional<double> error = kernel.error(inputs))
      fmt::print(stderr, "tilewright: note: {}\n", error_text(*error));
  } catch (const Error& error) {
    // A kernel can be shown or exported on a machine that cannot run it.
    warn(program.options, "the error is not measured: " + error.message());
  }
  return kernel;
}

/// Adds what only some kernels have to say.
Facts with_origin(Facts facts, const Kernel& kernel) {
  if (const std::optional<double> error = kernel.error()) facts.emplace_back("error", *error);
  std::vector<std::string> variants;
  for (const Variant& variant : kernel.variants()) variants.push_back(variant.text());
  if (!variants.empty()) facts.emplace_back("variants", variants);
  return facts;
}

}  // namespace

void tune_command(const Options& options) {
  const NamedArrays inputs = read_values(options.inputs);
  const Kernel kernel = with_notes(tune_program(Program(options), options, inputs));
  const TuningSummary summary = kernel.summary().value_or(TuningSummary{});
  options.json ? print_json(with_origin({{"target", kernel.target().description()},
                                         {"best_time", summary.best_time},
                                         {"initial_time", summary.initial_time},
                                         {"flops", summary.flops},
                                         {"trials", summary.trials},
                                         {"seconds", summary.seconds},
                                         {"rejected", summary.rejected},
                                         {"notes", kernel.notes()},
                                         {"trace", kernel.trace()}},
                                        kernel))
               : print_text(kernel.trace());
  if (!options.report.empty()) write_file(options.report, report_html(kernel, inputs));
}

void bench_command(const Options& options) {
  const NamedArrays inputs = read_values(options.inputs);
  const Kernel kernel = kernel_for(Program(options), options, inputs);
  const Roofline it = measure_roofline(kernel, inputs, options.timing.value_or(0.5));
  const std::string bound = it.is_compute_bound() ? "arithmetic" : "memory";
  if (options.json) {
    return print_json({{"target", kernel.target().description()},
                       {"time", it.seconds},
                       {"flops", it.flops},
                       {"bytes", it.bytes},
                       {"peak_flops", it.peak_flops},
                       {"peak_bandwidth", it.peak_bandwidth},
                       {"bound", bound},
                       {"share_of_ceiling", it.floor() / it.seconds}});
  }
  print_row("target", kernel.target().description());
  print_row("time", duration_text(it.seconds));
  if (it.flops > 0)
    print_row("arithmetic", fmt::format("{:.1f} of {:.1f} GFLOP/s", it.flops / it.seconds * 1e-9,
                                        it.peak_flops * 1e-9));
  print_row("memory", fmt::format("{:.1f} of {:.1f} GB/s", it.bytes / it.seconds * 1e-9,
                                  it.peak_bandwidth * 1e-9));
  print_row("ceiling",
            fmt::format("{:.0f}% of what {} allows", 100 * it.floor() / it.seconds, bound));
}

void export_command(const Options& options) {
  const Kernel kernel = kernel_for(Program(options), options, read_values(options.inputs));
  const std::vector<std::string> paths = export_kernel(kernel, options.library, !options.no_shared);
  if (options.json) return print_json({{"files", paths}});
  for (const std::string& path : paths) print_text(path);
}

void run_command(const Options& options) {
  const Program program(options);
  const std::string& entry = program.options.entry;
  const runtime::Signature signature = signature_of(program.module.functions.at(entry));
  const std::map<std::string, std::string> files = split_pairs(options.outputs);
  const NamedArrays inputs = read_values(options.inputs);
  NamedArrays arrays = program.options.constants;
  arrays.insert(inputs.begin(), inputs.end());
  complete(arrays, signature, files);

  runtime::Slot result{};
  if (options.interpret) {
    result = interpret(program.module, entry, arguments_for(signature, arrays));
  } else {
    // The arguments of one call would fix the sizes that a range leaves open.
    const Kernel kernel =
        kernel_for(program, options, options.shapes.empty() ? inputs : NamedArrays());
    for (const runtime::Parameter& parameter : kernel.signature().parameters) {
      Array& array = arrays.at(parameter.name);
      if (kernel.target().gpu && parameter.is_array) array = array.on({kDLCUDA, 0});
    }
    result = kernel.executable().call(arguments_for(kernel.signature(), arrays));
  }
  std::vector<std::string> written;
  for (const auto& [name, path] : files)
    write_npy(written.emplace_back(path), arrays.at(name).on(runtime::kHost));
  Facts facts{{"files", written}};
  if (!signature.result.is_void())
    facts.emplace_back("result", result_of(result, signature.result));
  if (options.json) return print_json(facts);
  if (!signature.result.is_void()) print_text(result_text(result, signature.result));
}

void show_command(const Options& options) {
  const Kernel kernel = kernel_for(Program(options), options, {});
  const auto show = [&](const char* what, const std::string& text) {
    options.json ? print_json({{what, text}, {"notes", kernel.notes()}}) : print_text(text);
  };
  if (options.trace) return show("trace", kernel.trace());
  if (options.lowered) return show("lowered", lowered_script(kernel));
  if (options.ptx) return show("ptx", kernel.ptx());
  if (options.assembly) return show("source", kernel.source());
  if (!options.resources) return show("script", kernel.script());
  std::string lines;
  for (const runtime::cuda::Resources& resources : kernel.resources())
    lines += resources.text() + "\n";
  show("resources", lines);
}

}  // namespace tilewright::cli
