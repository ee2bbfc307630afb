// What each subcommand does, apart from how the command line spells it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilewright::cli {

/// The options of every subcommand. Each list holds NAME=VALUE pairs.
struct Options {
  std::string file;
  std::string function;
  std::string target = "cpu";
  std::string rules = "auto";
  std::vector<std::string> constants;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::optional<double> seconds;
  std::optional<int64_t> trials;
  uint64_t seed = 0;
  bool interpret = false;
  bool trace = false;
  bool lowered = false;
  bool assembly = false;
  bool ptx = false;
  bool resources = false;
};

/// Adds a newline if the text lacks one.
void print_text(const std::string& text);

void tune_command(const Options& options);
void run_command(const Options& options);
void show_command(const Options& options);
void doctor_command();

}  // namespace tilewright::cli
