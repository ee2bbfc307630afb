// TVM stores an index map as the text of a graph, whose nodes name each other by position. These
// translate between that and the trees of `trace_json.cc`.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "tilewright/support/function_ref.h"

namespace tilewright::schedule {

/// Whether a name is that of a sampled value. Any other free variable is a symbol of the function.
using IsSample = FunctionRef<bool(const std::string&)>;

/// Nothing, if the map holds what a graph cannot.
std::optional<std::string> graph_of(const nlohmann::json& map, IsSample is_sample);
nlohmann::json map_in_graph(std::string_view text, IsSample is_sample);

}  // namespace tilewright::schedule
