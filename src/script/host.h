// Lets a script use the language that it is embedded in.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tilewright/script/value.h"

namespace tilewright::script {

/// The parser asks the host only for what it cannot do itself. Each method throws an `Error`.
class Host {
 public:
  virtual ~Host() = default;
  /// A name that the script does not define.
  virtual std::optional<Value> look_up(std::string_view name) = 0;
  virtual Value attribute(const Value& object, std::string_view name) = 0;
  virtual Value index(const Value& object, const Value& index) = 0;
  virtual Value call(const Value& callee, const Arguments& arguments) = 0;
  /// The items of an object that can be iterated over.
  virtual std::vector<Value> items(const Value& object) = 0;
  /// An expression outside the subset, which sees the script's `names`. A host may decline.
  virtual std::optional<Value> evaluate(std::string_view source,
                                        const std::vector<Keyword>& names) = 0;
};

/// The function, module or macro whose definition starts on `line`. `decorator` takes the place of
/// the decorators that are written there.
Value parse_definition(std::shared_ptr<const Source> source, int line, const Value& decorator,
                       std::shared_ptr<Host> host);

/// The functions and modules of a whole text, in order. `host` may be null.
std::vector<Value> parse_definitions(std::shared_ptr<const Source> source,
                                     std::shared_ptr<Host> host);
/// What `parse_module` makes of them.
Module module_of(const std::vector<Value>& definitions, std::string_view path);

}  // namespace tilewright::script
