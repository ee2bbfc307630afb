// What each directive means.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/function_builder.h"
#include "tilewright/script/lexer.h"
#include "tilewright/script/limits.h"

namespace tilewright::script {

struct FunctionBuilder::Request : Invocation {
  Use use;
  std::span<const std::string> names;

  std::string name_at(size_t i, std::string_view otherwise) const {
    return i < names.size() ? names[i] : std::string(otherwise);
  }
};

struct FunctionBuilder::Rule {
  Value (FunctionBuilder::*run)(const Request&);
  uint8_t uses;
};

namespace {

template <class... Uses>
constexpr uint8_t any_of(Uses... uses) {
  return (static_cast<uint8_t>(uses) | ...);
}

/// The parameters of a directive that describes a buffer, after any that come first.
#define TW_BUFFER_PARAMETERS                                                             \
  "shape", "dtype", "data", "strides", "elem_offset", "scope", "align", "offset_factor", \
      "buffer_type", "axis_separators", "name", "layout", "annotations"

std::optional<DType> optional_dtype(const Value& value) {
  return value.is_none() ? std::nullopt : std::optional(to_dtype(value));
}

Expr optional_condition(const Value& value) {
  return value.is_none() ? Expr() : to_condition(value);
}

IterKind axis_kind(std::string_view name) {
  if (name == "axis.spatial") return IterKind::kSpatial;
  if (name == "axis.reduce") return IterKind::kReduce;
  return name == "axis.scan" ? IterKind::kScan : IterKind::kOpaque;
}

LoopKind loop_kind(std::string_view name) {
  if (name == "parallel") return LoopKind::kParallel;
  if (name == "vectorized") return LoopKind::kVectorized;
  if (name == "unroll") return LoopKind::kUnrolled;
  return name == "thread_binding" ? LoopKind::kThreadBinding : LoopKind::kSerial;
}

/// The parameters of each kind of loop, in their order.
Parameters loop_parameters(const Invocation& call) {
  if (call.name == "range") return call.bind(1, {"start", "stop", "step", "annotations"});
  if (call.name != "thread_binding") {
    return call.bind(1, {"start", "stop", "annotations", "step", "dtype", "unroll"});
  }
  const std::vector<Value>& given = call.arguments.positional;
  if (given.size() == 2 && given[1].as<std::string>()) {
    return call.bind(2, {"start", "thread", "annotations", "step", "dtype"});
  }
  return call.bind(1, {"start", "stop", "thread", "annotations", "step", "dtype"});
}

/// The type that an annotation such as `T.int32` or `T.handle("float32")` stands for.
DType annotated_type(const Value& type) {
  return type.as<Expr>() ? to_var(type).dtype() : to_dtype(type);
}

}  // namespace

const FunctionBuilder::Rule* FunctionBuilder::find_rule(std::string_view name) {
  using B = FunctionBuilder;
  constexpr uint8_t kAlone = any_of(Use::kAlone);
  constexpr uint8_t kAssigned = any_of(Use::kAssigned);
  constexpr uint8_t kFor = any_of(Use::kFor);
  constexpr uint8_t kWith = any_of(Use::kWith);
  static const std::unordered_map<std::string_view, Rule> kRules{
      {"range", {&B::loop, kFor}},
      {"serial", {&B::loop, kFor}},
      {"parallel", {&B::loop, kFor}},
      {"vectorized", {&B::loop, kFor}},
      {"unroll", {&B::loop, kFor}},
      {"thread_binding", {&B::loop, kFor}},
      {"grid", {&B::grid, kFor}},
      {"env_thread", {&B::env_thread, kAssigned}},
      {"launch_thread", {&B::launch_thread, kAlone | kAssigned | kWith}},
      {"block", {&B::block, kWith}},
      {"init", {&B::init, kWith}},
      {"axis.spatial", {&B::axis, kAlone | kAssigned}},
      {"axis.reduce", {&B::axis, kAlone | kAssigned}},
      {"axis.scan", {&B::axis, kAlone | kAssigned}},
      {"axis.opaque", {&B::axis, kAlone | kAssigned}},
      {"axis.remap", {&B::remap, kAlone | kAssigned}},
      {"where", {&B::where, kAlone}},
      {"reads", {&B::regions, kAlone}},
      {"writes", {&B::regions, kAlone}},
      {"block_attr", {&B::block_attr, kAlone}},
      {"func_attr", {&B::func_attr, kAlone}},
      {"func_name", {&B::func_attr, kAlone}},
      {"match_buffer", {&B::match_buffer, kAlone | kAssigned}},
      {"sblock_alloc_buffer", {&B::alloc_buffer, kAlone | kAssigned}},
      {"alloc_buffer", {&B::alloc_buffer, kAlone | kAssigned | kWith}},
      {"alloc_local", {&B::allocate, kAssigned | kWith}},
      {"alloc_shared", {&B::allocate, kAssigned | kWith}},
      {"allocate", {&B::allocate, kAssigned | kWith}},
      {"local_scalar", {&B::allocate, kAssigned}},
      {"decl_buffer", {&B::decl_buffer, kAlone | kAssigned | kWith}},
      {"Buffer", {&B::decl_buffer, kAssigned}},
      {"let", {&B::let, kAlone | kWith}},
      {"LetStmt", {&B::let, kAlone | kAssigned | kWith}},
      {"attr", {&B::attr, kAlone | kWith}},
      {"evaluate", {&B::evaluate, kAlone}},
      {"ret", {&B::jump, kAlone}},
      {"thread_return", {&B::jump, kAlone}},
      {"break_loop", {&B::jump, kAlone}},
      {"continue_loop", {&B::jump, kAlone}},
      {"Assert", {&B::check, kAlone | kWith}},
      {"buffer_store", {&B::vector_store, kAlone}},
      {"buffer_vstore", {&B::vector_store, kAlone}}};
  const auto found = kRules.find(name);
  return found == kRules.end() ? nullptr : &found->second;
}

bool is_directive(std::string_view name) { return FunctionBuilder::find_rule(name) != nullptr; }

Value FunctionBuilder::run(const Directive& directive, Use use, std::span<const std::string> names,
                           const Span& span) {
  const Request request{{directive.name, directive.arguments, span}, use, names};
  const Rule* rule = find_rule(directive.name);
  if (!rule) request.reject("does not belong here");
  if ((rule->uses & any_of(use)) == 0) {
    request.reject(rule->uses == any_of(Use::kFor)              ? "belongs in a `for` statement"
                   : rule->uses == any_of(Use::kWith)           ? "belongs in a `with` statement"
                   : (rule->uses & any_of(Use::kAssigned)) != 0 ? "must be assigned to a name"
                                                                : "is a statement of its own");
  }
  return (this->*rule->run)(request);
}

// ------------------------------------------------------------------------------------------ Loops

Var FunctionBuilder::open_loop(For loop, const std::string& name, std::optional<DType> dtype) {
  if (dtype && (!dtype->is_integer() || dtype->is_vector())) {
    fail(ErrorKind::kProgram, "a loop cannot count in {}", dtype->name());
  }
  Var var(name, dtype.value_or(common_type(loop.min.dtype(), loop.extent.dtype())));
  domains_[var] = {loop.min, loop.extent};
  loop.var = var;
  open(std::move(loop));
  return var;
}

Value FunctionBuilder::loop(const Request& request) {
  const Parameters p = loop_parameters(request);
  const Range bounds =
      p["stop"].is_none() ? to_range(p["start"]) : range_between(p["start"], p["stop"]);
  For fields{.min = bounds.min,
             .extent = bounds.extent,
             .kind = loop_kind(request.name),
             .annotations = to_attributes(p["annotations"]),
             .span = request.span};
  if (!p["step"].is_none()) {
    fields.step = to_index(to_expr(p["step"], bounds.extent.dtype()));
    if (as_int(fields.step).value_or(1) < 1) expected("a positive step", p["step"]);
    if (p["step"].is_plain_number() && is_int(fields.step, 1)) fields.step = {};
  }
  if (truth(p["unroll"]).value_or(false))
    fields.annotations["pragma_unroll"] = to_attribute(p["unroll"]);
  if (fields.kind == LoopKind::kThreadBinding) {
    if (p["thread"].is_none()) request.reject("needs `thread`");
    fields.thread = to_string(p["thread"]);
  }
  return Expr(open_loop(std::move(fields), request.name_at(0, "i"), optional_dtype(p["dtype"])));
}

Value FunctionBuilder::grid(const Request& request) {
  if (!request.arguments.keywords.empty()) request.reject("takes only extents");
  std::vector<Expr> vars;
  const std::vector<Value>& extents = request.arguments.positional;
  // One name for several loops holds the tuple of their variables.
  const bool is_packed = request.names.size() != extents.size();
  for (const Value& extent : extents) {
    const Range bounds = to_range(extent);
    const std::string name = is_packed ? fmt::format("{}{}", request.name_at(0, "i"), vars.size())
                                       : request.names[vars.size()];
    vars.push_back(
        open_loop({.min = bounds.min, .extent = bounds.extent, .span = request.span}, name));
  }
  return vars.size() == 1 ? Value(vars[0]) : tuple_of(vars);
}

Value FunctionBuilder::env_thread(const Request& request) {
  const Parameters p = request.bind(1, {"thread_tag", "dtype"});
  const Var var(request.name_at(0, "thread"), optional_dtype(p["dtype"]).value_or(kInt32));
  threads_[var] = to_string(p["thread_tag"]);
  return Expr(var);
}

Value FunctionBuilder::launch_thread(const Request& request) {
  const Parameters p = request.bind(2, {"thread", "extent"});
  const Var alias = p["thread"].as<std::string>() ? Var() : to_var(p["thread"]);
  if (alias && !threads_.contains(alias))
    expected("a thread's name or a T.env_thread", p["thread"]);
  const Range bounds = range(to_index(p["extent"]));
  const Var var(alias ? alias.name() : request.name_at(0, "thread"), bounds.extent.dtype());
  domains_[var] = bounds;
  if (alias) domains_[alias] = bounds;
  open(Launch{{.var = var,
               .min = bounds.min,
               .extent = bounds.extent,
               .kind = LoopKind::kThreadBinding,
               .thread = alias ? threads_[alias] : to_string(p["thread"]),
               .span = request.span},
              alias});
  return Expr(var);
}

// ----------------------------------------------------------------------------------------- Blocks

FunctionBuilder::OpenBlock& FunctionBuilder::described_block(const Request& request,
                                                             bool needs_written) {
  if (open_.back().branches || (needs_written && open_.back().block == 0)) {
    request.reject("belongs directly inside a block");
  }
  return std::get<OpenBlock>(open_[open_.back().block].header);
}

Value FunctionBuilder::block(const Request& request) {
  const Value& name = request.bind(0, {"name", "no_realize"})["name"];
  open(OpenBlock{{.name = name.is_none() ? "" : to_string(name), .span = request.span}});
  return {};
}

Value FunctionBuilder::init(const Request& request) {
  request.bind(0, {});
  if (described_block(request, true).block.init) request.reject("is given twice in this block");
  open(Init{});
  return {};
}

Expr FunctionBuilder::add_axis(const Request& request, size_t i, IterKind kind, const Range& domain,
                               const Expr& binding, std::optional<DType> dtype) {
  const DType widest = common_type(common_type(domain.min.dtype(), domain.extent.dtype()), kInt32);
  const Var var(request.name_at(i, "v"), dtype.value_or(widest));
  if (!var.dtype().is_integer() || var.dtype().is_vector()) request.reject("needs an integer type");
  described_block(request, true).block.iters.push_back({var, domain, kind, binding});
  domains_[var] = domain;
  return var;
}

Value FunctionBuilder::axis(const Request& request) {
  const Parameters p = request.bind(2, {"dom", "binding", "dtype"});
  return add_axis(request, 0, axis_kind(request.name), to_range(p["dom"]), to_index(p["binding"]),
                  optional_dtype(p["dtype"]));
}

Value FunctionBuilder::remap(const Request& request) {
  const Parameters p = request.bind(2, {"kinds", "bindings", "dtype"});
  const std::string kinds = to_string(p["kinds"]);
  const std::vector<Value> bindings = to_items(p["bindings"]);
  if (kinds.size() != bindings.size() || kinds.find_first_not_of("SR") != std::string::npos) {
    request.reject(fmt::format("needs an S or an R for each of its {} variables", bindings.size()));
  }
  std::vector<Expr> vars;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Var outer = to_var(bindings[i]);
    const auto domain = domains_.find(outer);
    if (domain == domains_.end()) {
      request.reject(fmt::format("needs loop variables, and `{}` is not one", outer.name()));
    }
    vars.push_back(add_axis(request, i, kinds[i] == 'S' ? IterKind::kSpatial : IterKind::kReduce,
                            Range(domain->second), outer, outer.dtype()));
  }
  return vars.size() == 1 ? Value(vars[0]) : tuple_of(vars);
}

Value FunctionBuilder::where(const Request& request) {
  Block& described = described_block(request, true).block;
  if (described.predicate) request.reject("is given twice in this block");
  const Value& predicate = request.bind(1, {"predicate"})["predicate"];
  if (!truth(predicate).value_or(false)) described.predicate = to_condition(predicate);
  return {};
}

Value FunctionBuilder::regions(const Request& request) {
  OpenBlock& opened = described_block(request, false);
  const bool is_read = request.name == "reads";
  if (std::exchange(is_read ? opened.has_reads : opened.has_writes, true)) {
    request.reject("is given twice in this block");
  }
  if (!request.arguments.keywords.empty()) request.reject("takes only regions");
  for (const Value& argument : request.arguments.positional) {
    for (const Value& item : to_items(argument)) {
      (is_read ? opened.block.reads : opened.block.writes).push_back(to_region(item));
    }
  }
  return {};
}

Value FunctionBuilder::block_attr(const Request& request) {
  Attributes& annotations = described_block(request, false).block.annotations;
  Attributes added = to_attributes(request.bind(1, {"attrs"})["attrs"]);
  annotations.merge(added);
  if (!added.empty()) request.reject(fmt::format("is given \"{}\" twice", added.begin()->first));
  return {};
}

Value FunctionBuilder::func_attr(const Request& request) {
  const Value& given = request.bind(1, {"attrs"})["attrs"];
  if (request.name == "func_name") {
    func_.name = to_string(given);
  } else {
    for (auto& [key, value] : to_attributes(given)) func_.attributes[key] = std::move(value);
  }
  return {};
}

// ---------------------------------------------------------------------------------------- Buffers

std::vector<Expr> FunctionBuilder::extents_from(const Value& value, DType dtype) {
  std::vector<Expr> extents;
  for (const Value& item : to_items(value)) {
    const auto* name = item.as<std::string>();
    if (name && !is_name(*name)) expected("an extent or the name of a symbol", item);
    extents.push_back(name ? symbol(*name, dtype) : to_index(item));
  }
  if (extents.size() > kMaxRank) fail(ErrorKind::kScript, "a buffer has at most {} axes", kMaxRank);
  return extents;
}

Buffer FunctionBuilder::buffer_from(const std::string& name, const Parameters& p,
                                    std::vector<Expr> shape, DType dtype, bool is_allocated) {
  if (!p["shape"].is_none()) shape = extents_from(p["shape"], kInt32);
  const DType index_type = shape.empty() ? kInt32 : shape[0].dtype();
  for (const Expr& extent : shape) {
    if (as_int(extent).value_or(0) < 0)
      fail(ErrorKind::kProgram, "`{}` has a negative extent", name);
  }
  BufferFields buffer{.name = name,
                      .dtype = optional_dtype(p["dtype"]).value_or(dtype),
                      .shape = std::move(shape),
                      .strides = extents_from(p["strides"], index_type)};
  if (buffer.dtype.is_void()) fail(ErrorKind::kProgram, "`{}` needs an element type", name);
  if (!buffer.strides.empty() && buffer.strides.size() != buffer.shape.size()) {
    fail(ErrorKind::kProgram, "`{}` has {} axes but {} strides", name, buffer.shape.size(),
         buffer.strides.size());
  }
  if (const auto* viewed = p["data"].as<Buffer>()) {
    buffer.data = (*viewed)->data;
  } else {
    buffer.data = p["data"].is_none() ? Var(name, kHandle) : to_var(p["data"]);
    if (!buffer.data.dtype().is_handle()) expected("a handle", p["data"]);
  }
  if (!p["scope"].is_none() && !to_string(p["scope"]).empty()) buffer.scope = to_string(p["scope"]);
  if (!p["align"].is_none() && to_integer(p["align"]) > 0)
    buffer.alignment = to_integer(p["align"]);
  const int64_t factor = p["offset_factor"].is_none() ? 0 : to_integer(p["offset_factor"]);
  buffer.offset_factor = std::max<int64_t>(factor, 1);
  if (!p["elem_offset"].is_none()) {
    const auto* symbol_name = p["elem_offset"].as<std::string>();
    buffer.elem_offset =
        symbol_name ? symbol(*symbol_name, index_type) : to_index(p["elem_offset"]);
    if (is_int(buffer.elem_offset, 0)) buffer.elem_offset = {};
  } else if (factor > 0 && !is_allocated) {
    buffer.elem_offset = Var(name + "_elem_offset", index_type);
  }
  for (const Value& item : to_items(p["axis_separators"])) {
    buffer.axis_separators.push_back(to_integer(item));
  }
  return Buffer(std::move(buffer));
}

Buffer declare_buffer(const Arguments& arguments) {
  const Parameters p("decl_buffer", arguments, 1, {TW_BUFFER_PARAMETERS});
  const std::string name = p["name"].is_none() ? "buffer" : to_string(p["name"]);
  return FunctionBuilder(name, {}, true, false).buffer_from(name, p, {}, kFloat32);
}

Value FunctionBuilder::add_parameter(const std::string& name, const Value& type) {
  const auto* directive = type.as<Shared<Directive>>();
  if (type.as<Buffer>() || (directive && (*directive)->name == "Buffer")) {
    const Buffer buffer =
        directive
            ? buffer_from(name, {"Buffer", (*directive)->arguments, 1, {TW_BUFFER_PARAMETERS}}, {},
                          kFloat32)
            : *type.as<Buffer>();
    func_.params.push_back({Var(name + "_handle", kHandle), buffer});
    return buffer;
  }
  // An earlier parameter's shape may have named it.
  const DType dtype = annotated_type(type);
  Var& var = symbols_[name];
  if (!var || var.dtype() != dtype) var = Var(name, dtype);
  if (dtype.is_handle()) handles_[var] = func_.params.size();
  func_.params.push_back({var});
  return Expr(var);
}

Value FunctionBuilder::match_buffer(const Request& request) {
  const Parameters p = request.bind(1, {"param", TW_BUFFER_PARAMETERS});
  const std::string name = request.name_at(0, "buffer");
  if (const auto* expr = p["param"].as<Expr>(); expr && expr->as<Variable>()) {
    const auto handle = handles_.extract(Var::from(*expr));
    if (!handle) request.reject("takes a region, or a handle parameter that is not matched yet");
    if (p["shape"].is_none()) request.reject("needs `shape`");
    return func_.params[handle.mapped()].buffer = buffer_from(name, p, {}, kFloat32);
  }
  BufferRegion source = to_region(p["param"]);
  std::vector<Expr> shape;
  for (const Range& range : source.ranges) shape.push_back(range.extent);
  BufferFields view = *buffer_from(name, p, std::move(shape), source.buffer->dtype);
  if (p["scope"].is_none()) view.scope = source.buffer->scope;
  const Buffer buffer(std::move(view));
  described_block(request, false).block.matches.push_back({buffer, std::move(source)});
  return buffer;
}

Value FunctionBuilder::alloc_buffer(const Request& request) {
  const Parameters p = request.bind(1, {TW_BUFFER_PARAMETERS});
  Buffer buffer = buffer_from(request.name_at(0, "buffer"), p, {}, kFloat32, true);
  if (request.use == Use::kWith || (is_tirx_ && request.name == "alloc_buffer")) {
    open(Allocate{buffer, {}, to_attributes(p["annotations"])});
  } else {
    std::get<OpenBlock>(open_[open_.back().block].header).block.allocations.push_back(buffer);
  }
  return buffer;
}

Value FunctionBuilder::allocate(const Request& request) {
  const std::string name = request.name_at(0, "buffer");
  if (request.name == "local_scalar") {
    return open_scalar(name,
                       optional_dtype(request.bind(0, {"dtype"})["dtype"]).value_or(kFloat32));
  }
  const Parameters p =
      request.bind(1, {"shape", "dtype", "scope", "condition", "annotations", "align"});
  BufferFields fields = *buffer_from(name, p, {}, kFloat32);
  if (request.name != "allocate") fields.scope = request.name.substr(request.name.find('_') + 1);
  const Buffer buffer(std::move(fields));
  open(Allocate{buffer, {}, to_attributes(p["annotations"])});
  return buffer;
}

Value FunctionBuilder::decl_buffer(const Request& request) {
  const Parameters p = request.bind(1, {TW_BUFFER_PARAMETERS});
  const Buffer buffer =
      buffer_from(request.name_at(0, "buffer"), p, {}, kFloat32, p["data"].is_none());
  if (p["data"].is_none()) {
    open(Allocate{buffer});
  } else {
    open(Declare{buffer});
  }
  return buffer;
}

// ------------------------------------------------------------------------------- Other statements

Value FunctionBuilder::let(const Request& request) {
  const Parameters p = request.name == "let" ? request.bind(2, {"var", "value"})
                                             : request.bind(1, {"value", "type_annotation", "var"});
  if (!p["var"].is_none()) {
    const Var var = to_var(p["var"]);
    open(Let{var, cast(var.dtype(), to_expr(p["value"], var.dtype()))});
    return Expr(var);
  }
  const Value& type = p["type_annotation"];
  const DType dtype = type.is_none() ? to_expr(p["value"]).dtype() : annotated_type(type);
  return Expr(open_let(request.name_at(0, "v"), cast(dtype, to_expr(p["value"], dtype))));
}

Value FunctionBuilder::attr(const Request& request) {
  const Parameters p = request.bind(1, {"node", "attr_key", "value"});
  if (const auto* hints = p["node"].as<Dictionary>()) {
    for (size_t i = 0; i < hints->keys.size(); ++i) {
      open(Attr{integer(0), to_string(hints->keys[i]), to_expr(hints->values[i])});
    }
  } else {
    const auto* buffer = p["node"].as<Buffer>();
    const Expr subject = buffer                ? Expr((*buffer)->data)
                         : p["node"].is_none() ? Expr()
                                               : to_expr(p["node"]);
    open(Attr{subject, to_string(p["attr_key"]), to_expr(p["value"])});
  }
  return {};
}

Value FunctionBuilder::evaluate(const Request& request) {
  const Value& value = request.bind(1, {"value"})["value"];
  if (const auto* inner = value.as<Shared<Directive>>())
    return run(**inner, Use::kAlone, {}, request.span);
  if (!value.as<int64_t>() || to_integer(value) != 0) emit(Evaluate{to_expr(value)});
  return {};
}

Value FunctionBuilder::jump(const Request& request) {
  if (request.name == "ret") {
    emit_jump(JumpKind::kReturn, request.bind(0, {"val", "dtype"})["val"]);
  } else {
    request.bind(0, {});
    emit(Jump{request.name == "thread_return" ? JumpKind::kThreadReturn
              : request.name == "break_loop"  ? JumpKind::kBreak
                                              : JumpKind::kContinue});
  }
  return {};
}

Value FunctionBuilder::check(const Request& request) {
  const Parameters p = request.bind(1, {"condition", "message", "error_kind"});
  emit_assert(p["condition"], p["message"], request.span);
  return {};
}

Value FunctionBuilder::vector_store(const Request& request) {
  const Parameters p = request.name == "buffer_store"
                           ? request.bind(3, {"buffer", "value", "indices", "predicate"})
                           : request.bind(3, {"buffer", "indices", "value", "predicate"});
  if (!p["buffer"].as<Buffer>()) expected("a buffer", p["buffer"]);
  const Buffer& buffer = *p["buffer"].as<Buffer>();
  const Expr value = to_expr(p["value"], buffer->dtype);
  emit(store(buffer, vector_indices(buffer, p["indices"], value.dtype().lanes), value,
             optional_condition(p["predicate"]), request.span));
  return {};
}

}  // namespace tilewright::script
