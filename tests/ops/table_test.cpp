// The table itself: its errors, and the page that is generated from it.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/text.hpp"
#include "graph/ops/kind.hpp"
#include "ops/single_op.hpp"

namespace plait::testing {
namespace {

using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;

void expect_error(const std::string& kind, const Arrays& inputs, const Attributes& attributes,
                  const std::string& cause) {
  CHECK_THROWS_WITH(graph::lower(graph_of(kind, inputs, attributes)),
                    ContainsSubstring("op 7 'subject' (" + kind + ")") && ContainsSubstring(cause));
}

TEST_CASE("a malformed op gets an error that names it and the cause") {
  const Array x = {{2, 3}}, image = {{1, 4, 4, 3}};
  expect_error("Softsign", {x}, {}, "unknown op kind");
  expect_error("Add", {x}, {}, "its ports are a, b -> y");
  expect_error("Add", {x, {{4}}}, {}, "[2, 3] and [4] do not broadcast");
  expect_error("Add", {x, {{3}}}, {{"auto_broadcast", "none"s}}, "auto_broadcast is none");
  expect_error("Elu", {x}, {}, "alpha is missing");
  expect_error("Elu", {x}, {{"alpha", "one"s}}, "alpha must have type f32");
  expect_error("Exp", {x}, {{"alpah", 1.0}}, "no attribute 'alpah'");
  expect_error("GELU", {x}, {{"mode", "gelu"s}}, "not one of gelu_erf|gelu_tanh");
  expect_error("SoftMax", {x}, {{"axis", int64_t{2}}}, "axis 2 is out of range");
  expect_error("LayerNorm", {x, {{2}}}, {}, "gamma has shape [2]");
  expect_error("Broadcast", {{{1}}}, {{"shape", Dims{1 << 30, 1 << 30}}}, "overflows");
  expect_error("ScaledDotProductAttention", {x, {{5, 3}}, {{4, 3}}}, {},
               "K has length 5, but V has length 4");
  expect_error("Interpolate", {image}, {{"mode", "linear"s}, {"sizes", Dims{0, 2}}},
               "sizes must be above zero");
  expect_error("Interpolate", {image},
               {{"mode", "linear"s}, {"scales", std::vector{HUGE_VAL, 2.0}}},
               "scales must be finite");
  expect_error("MaxPool", {image},
               {{"strides", Dims{0, 1}},
                {"kernel", Dims{2, 2}},
                {"pads_begin", Dims{0, 0}},
                {"pads_end", Dims{0, 0}}},
               "strides is [0, 1]");
}

TEST_CASE("an index that leaves its own axis fails, even if it stays inside the tensor") {
  const Array x = {{2, 2}, {1, 2, 3, 4}}, zero = {{1}, {0}, DType::s64},
              two = {{1}, {2}, DType::s64};
  CHECK_THROWS_WITH(evaluate("Gather", {x, zero, two}), ContainsSubstring("out of range"));
}

TEST_CASE("inference fills in outputs, checks declared ones and gives reasons") {
  graph::Graph graph =
      graph_of("MatMul", {{{5, 2, 3}, {}, DType::bf16}, {{3}, {}, DType::bf16}}, {});
  graph.ops.push_back({8, "", "Wildcard", {}, {2}, {3}});
  graph.ops.push_back({9, "", "Exp", {}, {3}, {4}});
  const std::vector<std::string> reasons = graph::infer_shapes(graph);
  CHECK(graph.tensors[2].shape == Dims{5, 2});
  CHECK(graph.tensors[2].dtype == DType::bf16);
  CHECK(reasons[0].empty());
  CHECK_THAT(reasons[1], ContainsSubstring("Wildcard"));
  CHECK_THAT(reasons[2], ContainsSubstring("tensor 3 is not known"));
  graph.tensors[2].shape = Dims{5, 3};
  CHECK_THROWS_WITH(graph::infer_shapes(graph), ContainsSubstring("declared with shape [5, 3]"));
}

std::string describe_attributes(const graph::OpKind& kind) {
  std::string cell;
  std::istringstream words(kind.attributes);
  for (std::string word; words >> word;) {
    cell += cell.empty() ? "`" : " `";
    for (const char letter : word) cell += letter == '|' ? "\\|" : std::string(1, letter);
    cell += '`';
  }
  return cell;
}

TEST_CASE("docs/ops.md lists the table; PLAIT_UPDATE_DOCS=1 rewrites it") {
  std::ostringstream file;
  file << std::ifstream("docs/ops.md").rdbuf();
  const std::string marker = "<!-- The rest is generated from the op table. -->\n";
  REQUIRE(file.str().contains(marker));
  std::string page = file.str().substr(0, file.str().find(marker)) + marker;
  for (const graph::OpFamily& family : graph::op_families()) {
    page += text("\n## ", family.title,
                 "\n\n| Kind | Ports | Attributes | Notes |\n|---|---|---|---|\n");
    for (const graph::OpKind& kind : family.kinds) {
      page += text("| ", kind.name, " | `", kind.signature, "` | ", describe_attributes(kind),
                   " | ", kind.meaning, " |\n");
    }
  }
  if (std::getenv("PLAIT_UPDATE_DOCS")) std::ofstream("docs/ops.md") << page;
  CHECK(file.str() == page);
}

}  // namespace
}  // namespace plait::testing
