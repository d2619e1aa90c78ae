// Field numbers are those of onnx.proto. Messages join by concatenation.
#include "support/onnx_writer.hpp"

#include <protozero/pbf_writer.hpp>
#include <stdexcept>

namespace ridgeline::test {
namespace {

std::string text_field(std::uint32_t tag, const std::string& text) {
  std::string field;
  protozero::pbf_writer(field).add_string(tag, text);
  return field;
}

std::string number_fields(std::uint32_t tag, const Sizes& numbers) {
  std::string fields;
  for (const std::int64_t number : numbers) protozero::pbf_writer(fields).add_int64(tag, number);
  return fields;
}

std::string tensor_header(const std::string& name, const Sizes& dims, Element type) {
  return number_fields(1, dims) + number_fields(2, {static_cast<int>(type)}) + text_field(8, name);
}

std::string value_info(const std::string& name, const std::vector<OnnxDim>& dims, Element type) {
  std::string shape;
  for (const OnnxDim& dim : dims) {
    shape +=
        text_field(1, dim.size >= 0 ? number_fields(1, {dim.size}) : text_field(2, dim.symbol));
  }
  const std::string tensor = number_fields(1, {static_cast<int>(type)}) + text_field(2, shape);
  return text_field(1, name) + text_field(2, text_field(1, tensor));
}

}  // namespace

OnnxAttribute::OnnxAttribute(const std::string& name, Element type)
    : OnnxAttribute(name, static_cast<int>(type)) {}

OnnxAttribute::OnnxAttribute(const std::string& name, const Sizes& numbers)
    : message(text_field(1, name) + number_fields(8, numbers)) {}

OnnxAttribute::OnnxAttribute(const std::string& name, double number)
    : message(text_field(1, name)) {
  protozero::pbf_writer(message).add_float(2, static_cast<float>(number));
}

OnnxAttribute::OnnxAttribute(const std::string& name, const char* text)
    : message(text_field(1, name) + text_field(4, text)) {}

OnnxAttribute::OnnxAttribute(const std::string& name, const OnnxGraph& body)
    : message(text_field(1, name) + text_field(6, body.message())) {}

OnnxAttribute OnnxAttribute::reference(const std::string& name, const std::string& argument) {
  OnnxAttribute attribute(name, Sizes{});
  attribute.message += text_field(21, argument);
  return attribute;
}

std::string OnnxGraph::input(const std::string& name, const std::vector<OnnxDim>& dims,
                             Element type) {
  message_ += text_field(11, value_info(name, dims, type));
  as_function_ += text_field(4, name);
  return name;
}

void OnnxGraph::output(const std::string& name) {
  message_ += text_field(12, text_field(1, name));
  as_function_ += text_field(5, name);
}

void OnnxGraph::declare(const std::string& name, const std::vector<OnnxDim>& dims) {
  message_ += text_field(13, value_info(name, dims, Element::Float));
}

std::string OnnxGraph::initializer(const Sizes& dims, Element type,
                                   const std::string& data_fields) {
  std::string name = fresh_name();
  message_ += text_field(5, tensor_header(name, dims, type) + data_fields);
  return name;
}

std::string OnnxGraph::weight(const Sizes& dims, Element type) {
  return external(dims, type, "absent.bin");
}

std::string OnnxGraph::raw(const Sizes& dims, Element type, const std::string& bytes) {
  return initializer(dims, type, text_field(9, bytes));
}

std::string OnnxGraph::external(const Sizes& dims, Element type, const std::string& location,
                                int offset) {
  const auto entry = [](const std::string& key, const std::string& value) {
    return text_field(13, text_field(1, key) + text_field(2, value));
  };
  return initializer(dims, type,
                     entry("location", location) + entry("offset", std::to_string(offset)) +
                         number_fields(14, {1}));
}

std::string OnnxGraph::sparse(const Sizes& dims, std::int64_t values) {
  std::string name = fresh_name();
  message_ += text_field(15, text_field(1, tensor_header(name, {values}, Element::Float)) +
                                 text_field(2, tensor_header("", {values}, Element::Int64)) +
                                 number_fields(3, dims));
  return name;
}

std::string OnnxGraph::ints(const Sizes& values) {
  return raw({std::ssize(values)}, Element::Int64, int64_bytes(values));
}

std::string OnnxGraph::integer(std::int64_t value) {
  return initializer({}, Element::Int64, number_fields(7, {value}));
}

std::string OnnxGraph::real(float value) {
  std::string field;
  protozero::pbf_writer(field).add_float(4, value);
  return initializer({}, Element::Float, field);
}

std::string OnnxGraph::boolean(bool value) {
  return initializer({}, Element::Bool, number_fields(5, {value ? 1 : 0}));
}

std::string OnnxGraph::op(const std::string& type, const Names& inputs,
                          const OnnxAttributes& attributes) {
  return node(type, inputs, {fresh_name()}, attributes);
}

std::string OnnxGraph::node(const std::string& type, const Names& inputs, const Names& outputs,
                            const OnnxAttributes& attributes) {
  const auto colon = type.find(':');
  std::string node = text_field(4, type.substr(colon + 1));
  if (colon != std::string::npos) node += text_field(7, type.substr(0, colon));
  for (const std::string& name : inputs) node += text_field(1, name);
  for (const std::string& name : outputs) node += text_field(2, name);
  for (const OnnxAttribute& attribute : attributes) node += text_field(5, attribute.message);
  message_ += text_field(1, node);
  as_function_ += text_field(7, node);
  return outputs.at(0);
}

void OnnxGraph::function(const std::string& name, const OnnxGraph& body) {
  functions_ += text_field(25, text_field(1, name) + text_field(10, "local") + body.as_function_);
}

std::string OnnxGraph::model(int opset) const {
  return number_fields(1, {10}) + text_field(7, message_) +
         text_field(8, number_fields(2, {opset})) + functions_;
}

Analysis OnnxGraph::analysis(const Query& query) const {
  return analyze(parse_model(model(), "test.onnx", query), {.tensors = true});
}

Sizes shape_in(const Analysis& analysis, const std::string& tensor) {
  for (const auto& [name, shape] :
       analysis.tensors.value_or(decltype(analysis.tensors)::value_type{})) {
    if (name != tensor) continue;
    Sizes sizes;
    for (const Dim& dim : shape) sizes.push_back(dim.size.value());
    return sizes;
  }
  throw std::out_of_range("no shape for " + tensor);
}

std::string int64_bytes(const Sizes& values) {
  std::string bytes;
  for (const std::int64_t value : values) {
    for (unsigned shift = 0; shift < 64; shift += 8)
      bytes += static_cast<char>(static_cast<std::uint64_t>(value) >> shift);
  }
  return bytes;
}

}  // namespace ridgeline::test
