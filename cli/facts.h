// What a command has to say, for people or as JSON.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace tilewright::cli {

/// Adds a newline if the text lacks one.
void print_text(const std::string& text);

using Fact = std::variant<std::string, double, int64_t, uint64_t, std::vector<std::string>,
                          std::map<std::string, int64_t>>;
using Facts = std::vector<std::pair<std::string, Fact>>;

/// One object, on one line.
void print_json(const Facts& facts);
/// A line that starts with a topic, in a column of its own.
void print_row(const std::string& topic, const std::string& text);

}  // namespace tilewright::cli
