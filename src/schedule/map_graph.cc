#include "tilewright/schedule/map_graph.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "tilewright/ir/ops.h"
#include "tilewright/support/error.h"

namespace tilewright::schedule {
namespace {

using Json = nlohmann::json;

/// Nodes may be shared, or form a cycle, so a short graph could stand for a tree of any size. The
/// names and types in the tree may take this many times the graph's bytes.
constexpr int64_t kMaxGrowth = 16;
constexpr int kMaxDepth = 200;

/// In the order of `BinaryOp`.
constexpr std::string_view kBinaryTypes[] = {
    "Add", "Sub",        "Mul",       "Div",        "Mod",    "FloorDiv", "FloorMod", "Min",
    "Max", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LShift", "RShift",   "EQ",       "NE",
    "LT",  "LE",         "GT",        "GE",         "And",    "Or"};
static_assert(std::size(kBinaryTypes) == static_cast<size_t>(BinaryOp::kOr) + 1);

/// A node that has only operands: how a tree starts, and the graph's type and fields.
struct Form {
  std::string op;
  std::string type;
  std::vector<const char*> fields;
};

const std::vector<Form>& forms() {
  static const std::vector<Form> all = [] {
    std::vector<Form> list{{"cast", "prim.Cast", {"value"}},
                           {"not", "prim.Not", {"a"}},
                           {"select", "prim.Select", {"condition", "true_value", "false_value"}}};
    for (size_t i = 0; i < std::size(kBinaryTypes); ++i) {
      list.push_back({std::string(spelling(static_cast<BinaryOp>(i))),
                      "prim." + std::string(kBinaryTypes[i]),
                      {"a", "b"}});
    }
    return list;
  }();
  return all;
}

/// TVM writes these bare, which is not JSON. The trees have them as strings.
constexpr std::pair<std::string_view, std::string_view> kNotFinite[] = {
    {"-Infinity", R"("-inf")"}, {"Infinity", R"("inf")"}, {"NaN", R"("nan")"}};

std::string with_values_respelt(std::string_view text, bool as_json) {
  constexpr std::string_view kKey = R"("value":)";
  std::string result;
  for (size_t at = 0; (at = text.find(kKey)) != std::string_view::npos;) {
    at = std::min(text.find_first_not_of(' ', at + kKey.size()), text.size());
    result += text.substr(0, at);
    text.remove_prefix(at);
    for (const auto& [bare, quoted] : kNotFinite) {
      if (!text.starts_with(as_json ? bare : quoted)) continue;
      result += as_json ? quoted : bare;
      text.remove_prefix((as_json ? bare : quoted).size());
    }
  }
  return result += text;
}

class GraphWriter {
 public:
  explicit GraphWriter(IsSample is_sample) : is_sample_(is_sample) {}

  std::optional<std::string> text(const Json& map) {
    const size_t root = add_map(map);
    if (!is_whole_) return std::nullopt;
    // The reader takes a graph with no version for one in an older form.
    const Json graph{
        {"root_index", root}, {"nodes", nodes_}, {"metadata", {{"tvm_version", "0.27.0"}}}};
    return with_values_respelt(graph.dump(-1, ' ', false, Json::error_handler_t::replace), false);
  }

 private:
  size_t add(std::string_view type, Json data) {
    nodes_.push_back({{"type", type}, {"data", std::move(data)}});
    return nodes_.size() - 1;
  }

  size_t add_typed(std::string_view type, const std::string& dtype, Json fields) {
    if (!types_.contains(dtype))
      types_[dtype] = add("ir.PrimType", {{"span", 0}, {"dtype", dtype}});
    fields["span"] = 0;
    fields["ty"] = types_[dtype];
    return add(type, std::move(fields));
  }

  size_t add_variable(const Json& name, const std::string& dtype) {
    return add_typed("ir.Var", dtype, {{"name", add("ffi.String", name)}});
  }

  size_t add_map(const Json& map) {
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
    for (const Json& input : map[0]) inputs.push_back(add_variable(input[0], input[1]));
    for (const Json& output : map[1]) outputs.push_back(add_tree(output, inputs));
    return add("tirx.IndexMap", {{"initial_indices", add("ffi.Array", inputs)},
                                 {"final_indices", add("ffi.Array", outputs)},
                                 {"inverse_index_map", map[2].is_null() ? 0 : add_map(map[2])}});
  }

  size_t add_tree(const Json& tree, const std::vector<size_t>& inputs) {
    const std::string op = tree[0];
    const std::string dtype = tree[1];
    if (op == "input") return inputs[tree[2].get<size_t>()];
    if (op == "int") return add_typed("ir.IntImm", dtype, {{"value", add("int", tree[2])}});
    if (op == "float") {
      const double value = std::strtod(tree[2].get<std::string>().c_str(), nullptr);
      return add_typed("ir.FloatImm", dtype,
                       {{"value", std::isfinite(value) ? Json(value)
                                  : std::isnan(value)  ? Json("nan")
                                                       : tree[2]}});
    }
    if (op == "sample" || op == "symbol") {
      const std::string name = tree[2];
      is_whole_ &= is_sample_(name) == (op == "sample");
      if (!free_.contains(name)) free_[name] = add_variable(name, dtype);
      return free_[name];
    }
    if (const auto form = std::ranges::find(forms(), op, &Form::op); form != forms().end()) {
      Json fields;
      for (size_t i = 2; const char* field : form->fields)
        fields[field] = add_tree(tree[i++], inputs);
      return add_typed(form->type, dtype, std::move(fields));
    }
    const std::optional<Op> callee =
        op == "call" ? find_op(tree[2].get<std::string>()) : std::nullopt;
    if (callee == Op::kBitNot)
      return add_typed("prim.BitwiseNot", dtype, {{"a", add_tree(tree[3], inputs)}});
    is_whole_ &= callee && (callee == Op::kIfThenElse || info(*callee).op_class == OpClass::kMaths);
    if (!is_whole_) return 0;
    std::vector<size_t> args;
    for (size_t i = 3; i < tree.size(); ++i) args.push_back(add_tree(tree[i], inputs));
    const std::string name =
        (callee == Op::kIfThenElse ? "prim." : "tirx.") + tree[2].get<std::string>();
    return add_typed("ir.Call", dtype,
                     {{"op", add("ir.Op", name)},
                      {"args", add("ffi.Array", args)},
                      {"attrs", 0},
                      {"ty_args", add("ffi.Array", Json::array())}});
  }

  IsSample is_sample_;
  Json nodes_ = Json::array({Json{{"type", "None"}}});
  std::map<std::string, size_t> types_;
  std::map<std::string, size_t> free_;
  bool is_whole_ = true;
};

void require_shallow(int depth) {
  if (depth > kMaxDepth) fail(ErrorKind::kArgument, "an index map nests over {} deep", kMaxDepth);
}

const Json& number_in(const Json& json) {
  if (!json.is_number_integer()) fail(ErrorKind::kArgument, "an index map has a bad integer");
  return json;
}

class GraphReader {
 public:
  GraphReader(const Json& nodes, int64_t bytes, IsSample is_sample)
      : nodes_(nodes), is_sample_(is_sample), bytes_left_(bytes * kMaxGrowth) {}

  Json map_at(const Json& position, int depth = 0) {
    require_shallow(depth);
    if (type_at(position) == "None") return nullptr;
    const Json& fields = data_at(position);
    Json map = Json::array({Json::array(), Json::array(), nullptr});
    map[2] = map_at(fields.at("inverse_index_map"), depth + 1);
    Inputs inputs;
    for (const Json& input : data_at(fields.at("initial_indices"))) {
      inputs[&node_at(input)] = map[0].size();
      map[0].push_back(Json::array({name_at(input), dtype_at(input)}));
    }
    for (const Json& output : data_at(fields.at("final_indices")))
      map[1].push_back(tree_at(output, inputs, depth));
    return map;
  }

 private:
  using Inputs = std::map<const Json*, size_t>;

  std::string text_of(const Json& json) {
    std::string text = json;
    if ((bytes_left_ -= std::ssize(text) + 1) < 0)
      fail(ErrorKind::kArgument, "an index map shares too many of its nodes");
    return text;
  }

  const Json& node_at(const Json& position) const {
    return nodes_.at(number_in(position).get<size_t>());
  }
  const Json& data_at(const Json& position) const { return node_at(position).at("data"); }
  std::string type_at(const Json& position) { return text_of(node_at(position).at("type")); }
  std::string dtype_at(const Json& position) {
    return text_of(data_at(data_at(position).at("ty")).at("dtype"));
  }
  std::string name_at(const Json& position) {
    return text_of(data_at(data_at(position).at("name")));
  }

  Json tree_at(const Json& position, const Inputs& inputs, int depth) {
    require_shallow(depth);
    const std::string type = type_at(position);
    const Json& fields = data_at(position);
    const auto node = [&](std::string_view op, const Json& leaf,
                          const Json& operands = Json::array()) {
      Json tree = Json::array({op, dtype_at(position)});
      if (!leaf.is_null()) tree.push_back(leaf);
      for (const Json& operand : operands) tree.push_back(tree_at(operand, inputs, depth + 1));
      return tree;
    };
    if (type == "ir.Var") {
      const auto input = inputs.find(&node_at(position));
      if (input != inputs.end()) return node("input", input->second);
      return node(is_sample_(name_at(position)) ? "sample" : "symbol", name_at(position));
    }
    if (type == "ir.IntImm") return node("int", number_in(data_at(fields.at("value"))));
    if (type == "ir.FloatImm") {
      const Json& value = fields.at("value");
      return node("float",
                  value.is_string() ? text_of(value) : fmt::format("{}", value.get<double>()));
    }
    if (type == "prim.BitwiseNot")
      return node("call", info(Op::kBitNot).name, Json::array({fields.at("a")}));
    if (type == "ir.Call") {
      const std::string name = text_of(data_at(fields.at("op")));
      return node("call", name.substr(name.rfind('.') + 1), data_at(fields.at("args")));
    }
    const auto form = std::ranges::find(forms(), type, &Form::type);
    if (form == forms().end()) fail(ErrorKind::kArgument, "an index map cannot hold a `{}`", type);
    Json operands = Json::array();
    for (const char* field : form->fields) operands.push_back(fields.at(field));
    return node(form->op, nullptr, operands);
  }

  const Json& nodes_;
  IsSample is_sample_;
  int64_t bytes_left_;
};

}  // namespace

std::optional<std::string> graph_of(const Json& map, IsSample is_sample) {
  return GraphWriter(is_sample).text(map);
}

Json map_in_graph(std::string_view text, IsSample is_sample) {
  const Json graph =
      Json::parse(with_values_respelt(text, true), [](int depth, Json::parse_event_t, Json&) {
        require_shallow(depth);
        return true;
      });
  return GraphReader(graph.at("nodes"), std::ssize(text), is_sample).map_at(graph.at("root_index"));
}

}  // namespace tilewright::schedule
