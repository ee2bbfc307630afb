// What each subcommand does, apart from how the command line spells it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "facts.h"

namespace tilewright::cli {

/// The options of every subcommand. Each list holds NAME=VALUE pairs.
struct Options {
  std::string file;
  std::string function;
  std::string target = "cpu";
  std::string rules = "auto";
  std::vector<std::string> constants;
  std::vector<std::string> shapes;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::optional<double> seconds;
  std::optional<int64_t> trials;
  uint64_t seed = 0;
  bool algebraic = false;
  bool interpret = false;
  bool trace = false;
  bool lowered = false;
  bool assembly = false;
  bool ptx = false;
  bool resources = false;
  bool json = false;
  bool no_shared = false;
  std::string report;
  std::string library;           // Where to export.
  std::optional<double> timing;  // How long to time for.
};

void tune_command(const Options& options);
void run_command(const Options& options);
void show_command(const Options& options);
void bench_command(const Options& options);
void export_command(const Options& options);
void doctor_command(const Options& options);

}  // namespace tilewright::cli
