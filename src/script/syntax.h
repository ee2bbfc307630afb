// The syntax tree of the Python subset in which scripts are written.
#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <string_view>

#include "tilewright/support/error.h"

namespace tilewright::script {

/// Each comment lists the node's parts. A part marked `?` may be null.
enum class Form : uint8_t {
  kName,
  kNumber,
  kString,       // the next string of an implicit concatenation...
  kAttribute,    // object
  kIndex,        // object, subscript
  kSlice,        // start?, stop?, step?
  kCall,         // callee, arguments...
  kKeyword,      // value
  kUnpack,       // operand; the text is * or **
  kUnary,        // operand
  kBinary,       // left, right
  kChain,        // a comparison or chain, then a comparison that shares its left operand with it
  kConditional,  // condition, then, else
  kTuple,        // items...
  kList,         // items...
  kDict,         // key, value, key, value...
  kPython,       // An expression or statement outside the subset. The text says what it is.

  kSuite,      // statements...
  kAssign,     // value, targets...
  kAnnotated,  // target, annotation, value?
  kUpdate,     // target, value; the text is the operator
  kIf,         // condition, suite, else?
  kWhile,      // condition, suite
  kFor,        // target, iterable, suite
  kWith,       // context, target?, suite
  kAssert,     // condition, message?
  kJump,       // value?; the text is return, break or continue
  kImport,     // the imported kName; the text is its alias
  kParameter,  // annotation?, default?
  kVariadic,   // The parameter *text.
  kDef,        // a kList of decorators, suite, a kList of parameters, result?
  kClass,      // a kList of decorators, suite
};

struct Syntax {
  Form form;
  uint16_t depth = 1;
  uint32_t begin = 0;  // In a compound statement, the span is that of its header.
  uint32_t end = 0;
  std::string_view text;  // The name, literal or operator.
  std::span<const Syntax* const> parts;

  const Syntax& operator[](size_t i) const { return *parts[i]; }
};

/// Owns a text's nodes.
class SyntaxTree {
 public:
  /// The whole text, as a suite.
  explicit SyntaxTree(std::shared_ptr<const Source> source);
  /// The one statement that starts on `line`, at any indentation.
  SyntaxTree(std::shared_ptr<const Source> source, int line);

  const Syntax& root() const { return *root_; }
  const Source& source() const { return *source_; }
  Span span(const Syntax& node) const { return {source_, node.begin, node.end - node.begin}; }
  std::string_view text(const Syntax& node) const {
    return std::string_view(source_->text).substr(node.begin, node.end - node.begin);
  }

 private:
  std::shared_ptr<const Source> source_;
  std::pmr::monotonic_buffer_resource arena_;
  const Syntax* root_;
};

}  // namespace tilewright::script
