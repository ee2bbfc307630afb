// A trace as TVM's JSON. What that form has no spelling for is an object with one key:
// {"$expr": tree} or {"$map": [inputs, outputs, inverse]}, where a tree is [operator, type, ...].

#include <cmath>
#include <set>

#include <nlohmann/json.hpp>

#include "tilewright/ir/build.h"
#include "tilewright/schedule/map_graph.h"
#include "tilewright/schedule/naming.h"
#include "tilewright/schedule/trace.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNesting = 256;

[[noreturn]] void reject(std::string_view problem) { fail(ErrorKind::kArgument, "{}", problem); }

/// The library would convert a float of any size, which is undefined.
int64_t whole(const Json& json) {
  if (!json.is_number_integer()) reject(json.dump() + " is not an integer");
  return json.get<int64_t>();
}

/// A `pad_value` is always stored as a map. These start its inputs' names if it was given as a
/// number, or as an expression.
constexpr std::string_view kFromNumber = "indices_";
constexpr std::string_view kFromExpr = "unused_";
constexpr size_t kPadValueAt = 2;  // Among the attributes.

/// Among attributes a map is a string like any other, so only the primitive tells.
bool has_map_attributes(const Primitive& primitive) {
  return primitive.name == "transform_layout" || primitive.name == "transform_block_layout";
}

class Writer {
 public:
  Json step(const InstructionFields& instruction) {
    Json json = {instruction.primitive->kind, nullptr, nullptr, Json::array()};
    json[1] = write(instruction.inputs(), true);
    json[2] = write(instruction.attrs(), false);
    const std::string_view name = instruction.primitive->name;
    if (name == "transform_layout") store_padding_as_map(json[1].back(), json[2][kPadValueAt]);
    if (name == "annotate_buffer_access") {
      json[1] = Json::array({json[1][0], json[2][0], json[2][1] == "write" ? 1 : 0, json[2][2]});
      json[2] = Json::array();
    }
    for (Json& input : json[1]) store_as_graph(input);
    for (Json& attribute : json[2]) {
      if (has_map_attributes(*instruction.primitive)) store_as_graph(attribute);
    }
    for (const Value& output : instruction.outputs) {
      json[3].push_back(names_.define(output));
      defined_.insert(json[3].back().get<std::string>());
    }
    return json;
  }

  /// Among inputs a bare string is a name, so a literal one carries quotes.
  Json write(const Value& value, bool is_input) const {
    if (value.is_none()) return is_input ? Json("None") : Json();
    if (const auto* flag = value.as<bool>()) return *flag;
    if (const auto* number = value.as<int64_t>()) return *number;
    if (const auto* number = value.as<double>()) {
      return std::isfinite(*number) ? Json(*number) : Json{{"$float", fmt::format("{}", *number)}};
    }
    if (const auto* text = value.as<std::string>()) return is_input ? '"' + *text + '"' : *text;
    if (const auto* map = value.as<IndexMap>()) return {{"$map", write(*map)}};
    if (const auto* list = value.as<Value::List>()) {
      Json json = Json::array();
      for (const Value& item : *list) json.push_back(write(item, is_input));
      return json;
    }
    if (const auto* dict = value.as<Value::Dict>()) {
      Json json = Json::object();
      for (const auto& [key, item] : *dict) json[key] = write(item, is_input);
      return dict->size() == 1 && dict->begin()->first.starts_with('$') ? Json{{"$dict", json}}
                                                                        : json;
    }
    if (const auto* expr = value.as<Expr>(); expr && !(is_input && names_.find(value))) {
      return {{"$expr", tree(*expr, {})}};
    }
    return names_.of(value);
  }

 private:
  std::optional<std::string> as_graph(const Json& map) const {
    return schedule::graph_of(map,
                              [&](const std::string& name) { return defined_.contains(name); });
  }

  void store_as_graph(Json& json) const {
    if (!json.contains("$map")) return;
    if (std::optional<std::string> graph = as_graph(json.front())) json = *std::move(graph);
  }

  void store_padding_as_map(const Json& layout, Json& padding) const {
    const bool is_expr = padding.contains("$expr");
    const Json value =
        is_expr                      ? padding.front()
        : padding.contains("$float") ? Json::array({"float", "float32", padding.front()})
        : padding.is_number_float()  ? Json::array({"float", "float32", padding.dump()})
        : padding.is_number()        ? Json::array({"int", "int32", padding})
                                     : Json();
    if (value.is_null() || !layout.contains("$map") || layout.front()[1].empty()) return;
    Json inputs = Json::array();
    for (const Json& index : layout.front()[1]) {
      inputs.push_back(Json::array(
          {fmt::format("{}{}", is_expr ? kFromExpr : kFromNumber, inputs.size()), index[1]}));
    }
    if (auto graph = as_graph(Json::array({inputs, Json::array({value}), nullptr})))
      padding = *std::move(graph);
  }

  Json write(const IndexMap& map) const {
    Json json = Json::array({Json::array(), Json::array(), nullptr});
    for (const Var& input : map.inputs) {
      json[0].push_back(Json::array({input.name(), input.dtype().name()}));
    }
    for (const Expr& output : map.outputs) json[1].push_back(tree(output, map.inputs));
    if (map.given_inverse) json[2] = write(*map.given_inverse);
    return json;
  }

  Json tree(const Expr& expr, const std::vector<Var>& inputs) const {
    const auto node = [&](std::string_view op, const std::vector<Expr>& operands,
                          const Json& leaf = {}) {
      Json json = Json::array({op, expr.dtype().name()});
      if (!leaf.is_null()) json.push_back(leaf);
      for (const Expr& operand : operands) json.push_back(tree(operand, inputs));
      return json;
    };
    return expr.match(
        [&](const IntImm& imm) { return node("int", {}, imm.value); },
        [&](const FloatImm& imm) { return node("float", {}, fmt::format("{}", imm.value)); },
        [&](const StringImm& imm) { return node("string", {}, imm.value); },
        [&](const Variable& variable) {
          const auto input = std::ranges::find(inputs, Var::from(expr));
          if (input != inputs.end()) return node("input", {}, input - inputs.begin());
          const std::string* sample = names_.find(expr);
          return sample ? node("sample", {}, *sample)
                        : node("symbol", {}, std::string(variable.name));
        },
        [&](const Cast& cast) { return node("cast", {cast.value}); },
        [&](const Binary& b) { return node(spelling(b.op), {b.a, b.b}); },
        [&](const Not& n) { return node("not", {n.a}); },
        [&](const Select& s) { return node("select", {s.condition, s.true_value, s.false_value}); },
        [&](const Call& call) { return node("call", call.args, info(call.op).name); },
        [&](const auto&) -> Json { reject("`" + to_script(expr) + "` has no JSON form"); });
  }

  schedule::Naming names_;
  std::set<std::string> defined_;
};

class Reader {
 public:
  Instruction step(Json json) {
    if (!json.is_array() || json.size() != 4 || !json[1].is_array() || !json[2].is_array() ||
        !json[3].is_array()) {
      reject("expected [kind, inputs, attrs, outputs]");
    }
    const Primitive* primitive = find_primitive(json[0].get<std::string>());
    if (!primitive) reject("there is no primitive " + json[0].dump());
    for (Json& input : json[1]) unpack_graph(input);
    for (Json& attribute : json[2]) {
      if (has_map_attributes(*primitive)) unpack_graph(attribute);
    }
    if (primitive->name == "transform_layout" && json[2].size() > kPadValueAt)
      restore_padding(json[2][kPadValueAt]);
    if (primitive->name == "annotate_buffer_access" && json[1].size() == 4) {
      json[2] = Json::array({json[1][1], whole(json[1][2]) != 0 ? "write" : "read", json[1][3]});
      json[1] = Json::array({json[1][0]});
    }
    const Value inputs = read(json[1], true);
    const Value attrs = read(json[2], false);
    std::vector<Value> outputs;
    for (const Json& output : json[3]) {
      const auto name = output.get<std::string>();
      if (name == "_") {
        outputs.emplace_back();
      } else if (name.starts_with('l')) {
        outputs.emplace_back(LoopRV{fresh_id(), {}});
      } else if (name.starts_with('b')) {
        outputs.emplace_back(BlockRV{fresh_id(), {}});
      } else if (name.starts_with('v')) {
        outputs.emplace_back(Expr(Var(name)));
      } else {
        reject("the output " + output.dump() + " does not start with b, l or v");
      }
      defined_[name] = outputs.back();
    }
    return Instruction(InstructionFields::from_parts(*primitive, *inputs.as<Value::List>(),
                                                     *attrs.as<Value::List>(), std::move(outputs)));
  }

  Value read(const Json& json, bool is_input) {
    if (json.is_null()) return {};
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_integer()) return json.get<int64_t>();
    if (json.is_number()) return json.get<double>();
    if (json.is_array()) {
      Value::List list;
      for (const Json& item : json) list.push_back(read(item, is_input));
      return list;
    }
    if (json.is_object()) {
      const std::string tag = json.size() == 1 ? json.begin().key() : "";
      if (tag == "$expr") return tree(json.front(), {});
      if (tag == "$map") return index_map(json.front());
      if (tag == "$float") return real(json.front());
      Value::Dict dict;
      for (const auto& [key, item] : (tag == "$dict" ? json.front() : json).items()) {
        dict.emplace(key, read(item, is_input));
      }
      return dict;
    }
    const auto text = json.get<std::string>();
    if (!is_input) return text;
    if (text == "None") return {};
    if (text.size() >= 2 && text.front() == '"' && text.back() == '"') {
      return text.substr(1, text.size() - 2);
    }
    return named(text);
  }

 private:
  void unpack_graph(Json& json) const {
    if (!json.is_string() || !json.get_ref<const std::string&>().starts_with('{')) return;
    json = {{"$map", schedule::map_in_graph(json.get<std::string>(), [&](const std::string& name) {
               return defined_.contains(name);
             })}};
  }

  static void restore_padding(Json& padding) {
    if (!padding.contains("$map")) return;
    const Json map = padding.front();
    if (map.at(0).empty() || map.at(1).size() != 1) return;
    const std::string first = map[0].at(0).at(0);
    const Json& value = map[1].at(0);
    const bool is_int = value.at(0) == "int" && value.at(1) == "int32";
    if (first.starts_with(kFromNumber) && is_int) {
      padding = value.at(2);
    } else if (first.starts_with(kFromNumber) && value[0] == "float" && value.at(1) == "float32") {
      padding = {{"$float", value.at(2)}};
    } else if (first.starts_with(kFromExpr) &&
               value.dump().find(R"(["input")") == std::string::npos) {
      padding = {{"$expr", value}};
    }
  }

  const Value& named(const std::string& name) const {
    const auto found = defined_.find(name);
    if (found == defined_.end()) reject("no earlier step makes `" + name + "`");
    return found->second;
  }

  static double real(const Json& json) {
    return std::strtod(json.get<std::string>().c_str(), nullptr);
  }

  static DType dtype_of(const Json& json) {
    const std::optional<DType> dtype = DType::parse(json.get<std::string>());
    if (!dtype || dtype->is_vector()) reject(json.dump() + " is not a scalar type");
    return *dtype;
  }

  IndexMap index_map(const Json& json) {
    IndexMap map;
    for (const Json& input : json.at(0)) {
      map.inputs.emplace_back(input.at(0).get<std::string>(), dtype_of(input.at(1)));
    }
    for (const Json& output : json.at(1)) map.outputs.push_back(tree(output, map.inputs));
    if (!json.at(2).is_null()) map.given_inverse = std::make_shared<IndexMap>(index_map(json[2]));
    return map;
  }

  Expr tree(const Json& json, const std::vector<Var>& inputs) {
    const auto op = json.at(0).get<std::string>();
    const DType dtype = dtype_of(json.at(1));
    const auto operand = [&](size_t i) { return tree(json.at(i + 2), inputs); };
    if (op == "int") return constant(dtype, whole(json.at(2)));
    if (op == "float") return float_constant(dtype, real(json.at(2)));
    if (op == "string") return string_constant(json.at(2).get<std::string>());
    if (op == "input" && static_cast<size_t>(whole(json.at(2))) < inputs.size())
      return inputs[json[2].get<size_t>()];
    if (op == "sample") {
      if (const auto* sample = named(json.at(2).get<std::string>()).as<Expr>()) return *sample;
    }
    if (op == "symbol") {
      const auto name = json.at(2).get<std::string>();
      return symbols_.try_emplace(name, name, dtype).first->second;
    }
    if (op == "cast") return cast(dtype, operand(0));
    if (op == "not") return logical_not(operand(0));
    if (op == "select") return select(operand(0), operand(1), operand(2));
    if (const auto callee = op == "call" ? find_op(json.at(2).get<std::string>()) : std::nullopt) {
      if (callee == Op::kUndef) return {dtype, Call{Op::kUndef}};
      if (callee == Op::kIfThenElse) return if_then_else(operand(1), operand(2), operand(3));
      std::vector<Expr> args;
      for (size_t i = 1; i + 2 < json.size(); ++i) args.push_back(operand(i));
      if (info(*callee).op_class <= OpClass::kBits) return call(*callee, std::move(args));
    }
    for (int code = 0; code <= static_cast<int>(BinaryOp::kOr); ++code) {
      const auto candidate = static_cast<BinaryOp>(code);
      if (spelling(candidate) == op) return binary(candidate, operand(0), operand(1));
    }
    reject("`" + op + "` does not start an expression");
  }

  std::unordered_map<std::string, Value> defined_;
  std::unordered_map<std::string, Var> symbols_;
};

}  // namespace

std::string Trace::json() const {
  Writer writer;
  Json json = Json::array({Json::array(), Json::array()});
  for (size_t i = 0; i < steps.size(); ++i) {
    json[0].push_back(writer.step(*steps[i].instruction));
    if (steps[i].decision.is_none()) continue;
    json[1].push_back(Json::array({i, writer.write(steps[i].decision, false)}));
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Trace Trace::from_json(std::string_view text) {
  Trace trace;
  std::string where = "the trace";
  try {
    const Json json = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxNesting) fail(ErrorKind::kArgument, "it nests over {} deep", kMaxNesting);
      return true;
    });
    if (!json.is_array() || json.size() != 2 || !json[0].is_array() || !json[1].is_array()) {
      reject("expected [instructions, decisions]");
    }
    Reader reader;
    for (const Json& step : json[0]) {
      where = fmt::format("step {} of the trace", trace.steps.size());
      trace.steps.push_back({reader.step(step), {}});
    }
    where = "the trace's decisions";
    for (const Json& decision : json[1]) {
      const auto index = static_cast<size_t>(whole(decision.at(0)));
      if (index >= trace.steps.size() || !trace.steps[index].instruction->primitive->is_sampler()) {
        fail(ErrorKind::kArgument, "step {} is not a sampler", index);
      }
      trace.steps[index].decision = reader.read(decision.at(1), false);
    }
  } catch (const Json::exception& error) {
    fail(ErrorKind::kArgument, "{}: {}", where, error.what());
  } catch (const Error& error) {
    fail(ErrorKind::kArgument, "{}: {}", where, error.message());
  }
  return trace;
}

}  // namespace tilewright
