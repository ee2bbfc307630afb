#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/verify.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/te.h"

namespace tilewright::te {
namespace {

/// An operation lists under this key the inputs that the tuner may lay out as it likes.
constexpr const char* kLayoutFree = "layout_free_placeholders";

class UniqueNames {
 public:
  std::string operator()(const std::string& base) {
    std::string name = base;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", base, ++suffixes_[base]);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

/// Rewrites a formula in terms of one block's axes and the function's buffers.
class Translator : public Mutator {
 public:
  explicit Translator(FunctionRef<Buffer(const Tensor&)> buffer_of) : buffer_of_(buffer_of) {}

  Expr mutate(const Expr& expr) override {
    const auto found = expr.as<Variable>() ? values.find(Var::from(expr)) : values.end();
    return found == values.end() ? descend(expr) : found->second;
  }
  using Mutator::mutate;
  Buffer mutate(const Buffer& tensor) override { return buffer_of_(tensor); }
  /// A formula may be used twice, but a variable is defined only once.
  Var define(const Var& var) override {
    Var fresh(var.name(), var.dtype());
    values[var] = fresh;
    return fresh;
  }

  VarMap values;

 private:
  FunctionRef<Buffer(const Tensor&)> buffer_of_;
};

class FunctionMaker {
 public:
  explicit FunctionMaker(std::optional<DType> index_type) : index_type_(index_type) {}

  PrimFunc make(const std::vector<std::variant<Tensor, Var>>& arguments) {
    FunctionFields func{.name = "main"};
    for (const auto& argument : arguments)
      func.params.push_back(parameter(argument, func.params.size()));
    for (const auto& argument : arguments) {
      if (const auto* tensor = std::get_if<Tensor>(&argument)) visit(*tensor);
    }
    func.attributes = {{"global_symbol", {string_constant("main")}},
                       {"tirx.noalias", {boolean(true)}}};
    if (!layout_free_.empty()) {
      std::vector<Attribute> places;
      for (const int64_t place : layout_free_) places.push_back({integer(place)});
      func.attributes["layout_free_buffers"] = {std::move(places)};
    }
    root_.body = seq(std::move(stages_));
    func.body = std::move(root_);
    return PrimFunc(std::move(func));
  }

 private:
  using Output = std::pair<const Operation*, size_t>;

  static Output output_of(const Tensor& tensor) {
    const Producer& producer = producer_of(tensor);
    return {producer.operation.get(), producer.output};
  }

  Expr as_index(const Expr& expr) const { return index_type_ ? cast(*index_type_, expr) : expr; }

  Buffer new_buffer(const std::string& name, DType dtype, std::vector<Expr> shape) {
    for (Expr& extent : shape) extent = as_index(extent);
    return make_buffer(buffer_names_(name), dtype, std::move(shape));
  }

  Param parameter(const std::variant<Tensor, Var>& argument, size_t place) {
    if (const auto* var = std::get_if<Var>(&argument)) return {*var};
    const auto& tensor = std::get<Tensor>(argument);
    Buffer& buffer = buffers_[output_of(tensor)];
    if (buffer)
      fail(ErrorKind::kProgram, "`{}` is among the arguments twice", tensor->name.c_str());
    buffer = new_buffer(tensor->name, tensor->dtype, tensor->shape);
    places_[tensor->data] = static_cast<int64_t>(place);
    return {Var("var_" + buffer->name, kHandle), buffer};
  }

  /// Adds the tensor's operation, after all that it depends on.
  void visit(const Tensor& wanted) {
    struct Step {
      Tensor tensor;
      bool is_ready;
    };
    for (std::vector<Step> steps{{wanted, false}}; !steps.empty();) {
      const Step step = std::move(steps.back());
      steps.pop_back();
      const Operation& operation = *output_of(step.tensor).first;
      if (step.is_ready) {
        add_stage(operation, step.tensor->shape);
      } else if (operation.outputs() == 0 && !buffers_.contains(output_of(step.tensor))) {
        fail(ErrorKind::kProgram, "the placeholder `{}` is read, but is not among the arguments",
             operation.name);
      } else if (operation.outputs() > 0 && visited_.insert(&operation).second) {
        steps.push_back({step.tensor, true});
        const std::vector<Tensor> inputs = inputs_of(operation);
        for (auto input = inputs.rbegin(); input != inputs.rend(); ++input)
          steps.push_back({*input, false});
      }
    }
  }

  void add_stage(const Operation& operation, const std::vector<Expr>& shape) {
    std::vector<Buffer> outputs;
    for (size_t i = 0; i < operation.outputs(); ++i) {
      Buffer& buffer = buffers_[{&operation, i}];
      if (!buffer) {
        const std::string name = operation.output_name(i);
        buffer = operation.code
                     ? new_buffer(name, operation.results[i]->dtype, operation.results[i]->shape)
                     : new_buffer(name, operation.body[i].dtype(), shape);
        root_.allocations.push_back(buffer);
      }
      outputs.push_back(buffer);
    }
    if (operation.code) return stages_.push_back(external_stage(operation, outputs));
    const auto buffer_of = [&](const Tensor& tensor) { return buffers_.at(output_of(tensor)); };
    Translator translator(buffer_of);
    std::vector<IterVar> loops = new_loops(operation.axes, translator);
    std::vector<Stmt> blocks;
    if (operation.body[0].as<Reduce>()) {
      blocks.push_back(reduction(operation, outputs, loops, translator));
    } else {
      for (size_t i = 0; i < outputs.size(); ++i) {
        Block block =
            new_block(operation.output_name(i), operation, operation.axes, loops, translator);
        block.body =
            store(outputs[i], position(block, outputs[i]), translator.mutate(operation.body[i]));
        blocks.push_back(arith::with_inferred_regions(std::move(block)));
      }
    }
    stages_.push_back(nest(loops, seq(std::move(blocks))));
  }

  /// One block with no axes, which reads and writes its buffers whole.
  Stmt external_stage(const Operation& operation, const std::vector<Buffer>& outputs) {
    Block block{.name = block_names_(operation.name), .annotations = operation.attributes};
    BufferMap buffers;
    for (const Tensor& operand : operation.operands) {
      const auto [entry, is_new] = buffers.emplace(operand, buffers_.at(output_of(operand)));
      if (is_new) block.reads.push_back(whole_region(entry->second));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      block.writes.push_back(whole_region(buffers[operation.results[i]] = outputs[i]));
    }
    block.body = clone(replace_buffers(operation.code, buffers));
    return block;
  }

  /// One loop variable for each axis. Until a block is made, the axis stands for it.
  std::vector<IterVar> new_loops(const std::vector<IterVar>& axes, Translator& translator) const {
    std::vector<IterVar> loops;
    for (const IterVar& axis : axes) {
      const Var var(axis.var.name(), index_type_.value_or(axis.var.dtype()));
      loops.push_back({var,
                       {cast(var.dtype(), translator.mutate(axis.domain.min)),
                        cast(var.dtype(), translator.mutate(axis.domain.extent))},
                       axis.kind});
      translator.values[axis.var] = var;
    }
    return loops;
  }

  static Stmt nest(const std::vector<IterVar>& loops, Stmt body) {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      body = For{loop->var, loop->domain.min, loop->domain.extent, std::move(body)};
    }
    return body;
  }

  /// A block with one axis for each of `loops`, for which `axes` then stand.
  Block new_block(const std::string& name, const Operation& operation,
                  const std::vector<IterVar>& axes, const std::vector<IterVar>& loops,
                  Translator& translator) {
    Block block{.name = block_names_(name), .annotations = operation.attributes};
    for (size_t i = 0; i < axes.size(); ++i) {
      const Var var("v_" + axes[i].var.name(), loops[i].var.dtype());
      block.iters.push_back({var, loops[i].domain, loops[i].kind, loops[i].var});
      translator.values[axes[i].var] = var;
    }
    if (const auto hint = block.annotations.extract(kLayoutFree)) note_layout_free(hint.mapped());
    return block;
  }

  void note_layout_free(const Attribute& hint) {
    const auto* items = std::get_if<std::vector<Attribute>>(&hint.value);
    for (const Attribute& item : items ? *items : std::vector{hint}) {
      const auto* data = std::get_if<Expr>(&item.value);
      const auto place = data ? places_.find(Var::from(*data)) : places_.end();
      if (place != places_.end()) layout_free_.insert(place->second);
    }
  }

  static std::vector<Expr> position(const Block& block, const Buffer& output) {
    std::vector<Expr> indices;
    for (size_t i = 0; i < output->shape.size(); ++i) indices.push_back(block.iters[i].var);
    return indices;
  }

  /// Adds to `loops` those of the reduction, unless their bounds depend on the output's position.
  /// Then they go in a block of their own.
  Stmt reduction(const Operation& operation, const std::vector<Buffer>& outputs,
                 std::vector<IterVar>& loops, Translator& translator) {
    const Reduce& fields = *operation.body[0].as<Reduce>();
    VarSet spatial;
    for (const IterVar& axis : operation.axes) spatial.insert(axis.var);
    const bool is_ragged = std::ranges::any_of(fields.axes, [&](const IterVar& axis) {
      return uses_any(axis.domain.min, spatial) || uses_any(axis.domain.extent, spatial);
    });
    std::vector<IterVar> axes = operation.axes;
    axes.insert(axes.end(), fields.axes.begin(), fields.axes.end());
    if (!is_ragged) {
      const bool is_empty = std::ranges::any_of(
          fields.axes, [](const IterVar& axis) { return is_int(axis.domain.extent, 0); });
      if (!is_empty)
        std::ranges::move(new_loops(fields.axes, translator), std::back_inserter(loops));
      Block block =
          new_block(operation.name, operation, is_empty ? operation.axes : axes, loops, translator);
      return accumulate(std::move(block), operation, outputs, translator, is_empty);
    }
    Block outer = new_block(operation.name + "_l1", operation, operation.axes, loops, translator);
    outer.annotations.clear();
    const std::vector<IterVar> inner_loops = new_loops(fields.axes, translator);
    std::vector<IterVar> drivers;
    for (const IterVar& iter : outer.iters)
      drivers.push_back({iter.var, {iter.var, constant(iter.var.dtype(), 1)}});
    drivers.insert(drivers.end(), inner_loops.begin(), inner_loops.end());
    Block inner = new_block(operation.name, operation, axes, drivers, translator);
    outer.body =
        nest(inner_loops, accumulate(std::move(inner), operation, outputs, translator, false));
    return arith::with_inferred_regions(std::move(outer));
  }

  static Stmt accumulate(Block block, const Operation& operation,
                         const std::vector<Buffer>& outputs, Translator& translator,
                         bool is_empty) {
    const Reduce& fields = *operation.body[0].as<Reduce>();
    const Reducer& reducer = fields.reducer;
    std::vector<Buffer> totals(fields.source.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      totals.at(operation.body[i].as<Reduce>()->value_index) = outputs[i];
    if (totals.size() != outputs.size() || std::ranges::count(totals, Buffer()) > 0) {
      fail(ErrorKind::kProgram, "`{}` must give each of its reduction's {} values once",
           operation.name, totals.size());
    }
    const std::vector<Expr> at = position(block, totals[0]);
    std::vector<Stmt> inits;
    for (size_t i = 0; i < totals.size(); ++i) {
      inits.push_back(
          store(totals[i], at,
                translator.mutate(fields.init.empty() ? reducer.identity[i] : fields.init[i])));
    }
    (is_empty || fields.axes.empty() ? block.body : block.init) = seq(std::move(inits));
    if (is_empty) return arith::with_inferred_regions(std::move(block));
    for (size_t i = 0; i < totals.size(); ++i) {
      const Expr term = fields.condition
                            ? if_then_else(fields.condition, fields.source[i], reducer.identity[i])
                            : fields.source[i];
      translator.values[reducer.lhs[i]] = load(totals[i], at);
      translator.values[reducer.rhs[i]] = cast(totals[i]->dtype, translator.mutate(term));
    }
    block.body = seq({block.body, update(totals, at, translator.mutate_all(reducer.result))});
    return arith::with_inferred_regions(std::move(block));
  }

  /// Every new value is computed before any is stored.
  static Stmt update(const std::vector<Buffer>& totals, const std::vector<Expr>& at,
                     const std::vector<Expr>& values) {
    if (totals.size() == 1) return store(totals[0], at, values[0]);
    std::vector<Var> names;
    std::vector<Stmt> stores;
    for (const Buffer& total : totals) {
      names.emplace_back("v_" + total->name, total->dtype);
      stores.push_back(store(total, at, names.back()));
    }
    Stmt body = seq(std::move(stores));
    for (size_t i = totals.size(); i-- > 0;)
      body = Let{names[i], cast(names[i].dtype(), values[i]), std::move(body)};
    return body;
  }

  std::optional<DType> index_type_;
  std::map<Output, Buffer> buffers_;
  std::unordered_set<const Operation*> visited_;
  std::unordered_map<Var, int64_t> places_;  // Of the arguments, by their data.
  std::set<int64_t> layout_free_;
  UniqueNames buffer_names_;
  UniqueNames block_names_;
  Block root_{.name = block_names_("root")};
  std::vector<Stmt> stages_;
};

}  // namespace

PrimFunc create_prim_func(const std::vector<std::variant<Tensor, Var>>& arguments,
                          std::optional<DType> index_type) {
  if (index_type && (!index_type->is_index() || index_type->is_vector())) {
    fail(ErrorKind::kArgument, "the index type must be int32 or int64, not {}", index_type->name());
  }
  PrimFunc func = FunctionMaker(index_type).make(arguments);
  verify(func);
  return func;
}

}  // namespace tilewright::te
