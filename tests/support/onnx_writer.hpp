// Writes ONNX models that are small enough to read in a test.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/models.hpp"

namespace ridgeline::test {

using Sizes = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

/// The codes of TensorProto.DataType.
enum class Element : std::uint8_t {
  Float = 1,
  Uint8 = 2,
  Int8 = 3,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Half = 10,
  Int4 = 22,
};

/// A declared dimension: a size, or a name. An empty name is neither.
struct OnnxDim {
  OnnxDim(int fixed) : size(fixed) {}
  OnnxDim(const char* name) : symbol(name) {}
  std::int64_t size = -1;
  std::string symbol;
};

class OnnxGraph;

struct OnnxAttribute {
  OnnxAttribute(const std::string& name, int number) : OnnxAttribute(name, Sizes{number}) {}
  OnnxAttribute(const std::string& name, Element type);
  OnnxAttribute(const std::string& name, const Sizes& numbers);
  OnnxAttribute(const std::string& name, double number);
  OnnxAttribute(const std::string& name, const char* text);
  OnnxAttribute(const std::string& name, const OnnxGraph& body);
  /// Inside a function: whatever the caller gives as `argument`.
  static OnnxAttribute reference(const std::string& name, const std::string& argument);

  std::string message;
};
using OnnxAttributes = std::vector<OnnxAttribute>;

/// A graph, a body or a function. What makes a tensor returns its name.
class OnnxGraph {
 public:
  /// Generated names start with `prefix`, so a body needs one of its own.
  explicit OnnxGraph(std::string prefix = "t") : prefix_(std::move(prefix)) {}

  std::string input(const std::string& name, const std::vector<OnnxDim>& dims = {},
                    Element type = Element::Float);
  void output(const std::string& name);
  /// A `value_info` entry.
  void declare(const std::string& name, const std::vector<OnnxDim>& dims);

  /// An initializer with no values.
  std::string weight(const Sizes& dims, Element type = Element::Float);
  std::string raw(const Sizes& dims, Element type, const std::string& bytes);
  std::string external(const Sizes& dims, Element type, const std::string& location,
                       int offset = 0);
  std::string sparse(const Sizes& dims, std::int64_t values);
  std::string ints(const Sizes& values);
  std::string integer(std::int64_t value);
  std::string real(float value);
  std::string boolean(bool value);

  /// A node with one output, after which it is named. `type` may be "domain:Op".
  std::string op(const std::string& type, const Names& inputs,
                 const OnnxAttributes& attributes = {});
  /// The same with named outputs. Gives the first.
  std::string node(const std::string& type, const Names& inputs, const Names& outputs,
                   const OnnxAttributes& attributes = {});
  /// Makes the inputs, nodes and outputs of `body` the function "local:NAME".
  void function(const std::string& name, const OnnxGraph& body);

  /// The GraphProto.
  const std::string& message() const { return message_; }
  /// The ModelProto.
  std::string model(int opset = 21) const;
  /// Of the model, with its tensors listed. It is called "test.onnx" in messages.
  Analysis analysis(const Query& query = {}) const;

 private:
  std::string fresh_name() { return prefix_ + std::to_string(names_++); }
  std::string initializer(const Sizes& dims, Element type, const std::string& data_fields);

  std::string prefix_;
  int names_ = 0;
  std::string message_;
  std::string as_function_;
  std::string functions_;
};

/// Throws if the analysis does not list that tensor.
Sizes shape_in(const Analysis& analysis, const std::string& tensor);

/// The little-endian bytes of `values`.
std::string int64_bytes(const Sizes& values);

}  // namespace ridgeline::test
