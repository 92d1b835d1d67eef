#include <cmath>
#include <nlohmann/json.hpp>

#include "api/fixtures.hpp"

namespace plait::fixtures {
namespace {

using Json = nlohmann::json;

// As oneDNN writes one: y = Clamp(a b^T), with the product's shape unknown.
constexpr const char* kDump = R"({
  "version": "3.13.1", "engine_kind": "cpu", "fpmath_mode": "strict",
  "fpmath_mode_apply_to_int": "false", "input_ports": [5, 5, 99], "output_ports": [8],
  "graph": [
    {"id": 18446744073709551615, "name": "product", "kind": "MatMul",
     "attrs": {"transpose_b": {"type": "bool", "value": 1},
               "partition_id": {"type": "string", "value": "3"}},
     "inputs": [
       {"id": 5, "dtype": "f32", "shape": [2, 3], "stride": [1, 2], "layout_type": "strided", "property_type": "undef"},
       {"id": 6, "dtype": "f32", "shape": [4, 3], "stride": [-9223372036854775808], "layout_type": "any", "property_type": "constant"}],
     "outputs": [{"id": 7, "dtype": "undef", "shape": [-9223372036854775808], "stride": [-9223372036854775808]}]},
    {"id": 1, "name": "clamp", "kind": "Clamp",
     "attrs": {"min": {"type": "f32", "value": 0}, "max": {"type": "f32", "value": inf}},
     "inputs": [{"id": 7, "dtype": "f32", "shape": [-9223372036854775808]}],
     "outputs": [{"id": 8, "dtype": "f32", "shape": [2, 4], "stride": [4, 1]}]}
  ]
})";

Plan compile_text(const std::string& json) {
  return compile(Graph::parse(json), Options().nthr(1));
}
Plan compile_changed(std::string_view from, std::string_view to) {
  return compile_text(replaced(kDump, from, to));
}

TEST_CASE("A oneDNN dump runs with its strides, unknown shapes and bare infinity") {
  const Plan plan = compile_text(kDump);
  REQUIRE((plan.inputs().size() == 2 && plan.outputs().size() == 1));
  CHECK(plan.inputs()[1].name == std::string("6"));
  const float a[] = {1, -1, 2, -2, 3, -3}, b[] = {1, 0, 0, 0, 1, 0, 0, 0, 1, -1, -1, -1};
  std::vector<float> y(8);
  plan.execute({tensor_at(plan.inputs()[0], a), tensor_at(plan.inputs()[1], b)},
               {tensor_at(plan.outputs()[0], y.data())});
  CHECK(y == std::vector<float>{1, 2, 3, 0, 0, 0, 0, 6});
}

TEST_CASE("Other spellings of a graph file give the same result") {
  const Bits expected = run(compile_text(kDump));
  Json reordered = Json::parse(replaced(kDump, "inf}", "\"inf\"}"));
  std::ranges::reverse(reordered["graph"]);
  for (const std::string& variant :
       {"\xEF\xBB\xBF" + std::string(kDump), replaced(kDump, "\n", "\r\n"), reordered.dump(),
        replaced(kDump, "\"value\": 1}", "\"value\": true}"), replaced(kDump, "inf}", "Infinity}"),
        replaced(kDump, "[2, 3]", "[2.0, 3.0]"), replaced(kDump, "775808", "776000"),
        replaced(kDump, R"({"type": "f32", "value": inf})", "inf"),
        replaced(kDump, R"({"type": "bool", "value": 1})", "1.0"),
        replaced(kDump, "product", "積 \\\"inf\\\""),
        replaced(kDump, "\"id\"", "\"extra\": {\"graph\": [null]}, \"id\""),
        replaced(kDump, R"({"type": "bool", "value": 1})", "true")}) {
    CAPTURE(variant);
    CHECK((run(compile_text(variant)) == expected));
  }
  const Folder folder;
  CHECK((run(compile(Graph::load(folder.write("gráfico ①.json", kDump)))) == expected));
}

TEST_CASE("A bare list holds integers if it is whole, and NaN in it is not a dimension") {
  const auto dequantise = [](const std::string& attributes) {
    return compile_text(
        R"({"graph": [{"id": 0, "kind": "Dequantize", "attrs": {)" + attributes +
        R"(}, "inputs": [{"id": 0, "dtype": "s8", "shape": [4]}], "outputs": [1]}]})");
  };
  CHECK((run(dequantise(R"("scales": [2], "zps": [3.0])")) ==
         run(dequantise(R"("scales": [2.0], "zps": [3])"))));
  CHECK_ERROR(dequantise(R"("scales": [2], "zps": [3.5])"), "zps must have type s64[]");
  CHECK(dequantise(R"("scales": [NaN])").dimensions().empty());
}

TEST_CASE("A tensor's producer overrules its readers, which must otherwise agree") {
  CHECK_NOTHROW(compile_text(replaced(
      replaced(kDump, R"("undef", "shape": [-9223372036854775808])", R"("f32", "shape": [2, 4])"),
      R"("f32", "shape": [-9223372036854775808])", R"("f32", "shape": [9, 9])")));
  CHECK_ERROR(compile_changed("\"id\": 6", "\"id\": 5"), "tensor 5 is described with two shapes");
}

TEST_CASE("A bad graph file gets an error that names the op or tensor and the cause") {
  CHECK_ERROR(compile_text(std::string(kDump, 700)), "invalid JSON");
  CHECK_ERROR(compile_text(""), "invalid JSON");
  CHECK_ERROR(compile_text("[]"), "holds an object");
  CHECK_ERROR(compile_text("{}"), "'graph' is missing");
  CHECK_ERROR(compile_text(R"({"graph": []})"), "no ops");
  CHECK_ERROR(compile_changed("\"Clamp\"", "\"Clomp\""), "'clamp' (Clomp): unknown op kind");
  CHECK_ERROR(compile_changed("\"id\": 5", "\"id\": 8"), "cycle");
  CHECK_ERROR(compile_changed("\"id\": 8", "\"id\": 7"), "tensor 7 is produced by both");
  CHECK_ERROR(compile_changed("18446744073709551615", "1"), "has the id of op 1 'product'");
  CHECK_ERROR(compile_changed("[4, 3]", "[4, 5]"), "'product' (MatMul)");
  CHECK_ERROR(compile_changed("[2, 4]", "[2, 3]"), "'clamp' (Clamp)");
  CHECK_ERROR(compile_changed("[4, 3]", "[4294967296, 4294967296]"), "tensor 6: shape");
  CHECK_ERROR(compile_changed("[4, 3]", "[-4, 3]"), "negative");
  CHECK_ERROR(compile_changed("[4, 3]", "[4.5, 3]"),
              "'shape' must be a 64-bit integer, but is 4.5");
  CHECK_ERROR(compile_changed("[4, 3]", "[NaN, 3]"), "'shape' must be a 64-bit integer");
  CHECK_ERROR(compile_changed("[1, 2]", "[1]"), "tensor 5 has rank 2 but 1 strides");
  CHECK_ERROR(compile_changed("[4, 1]", "[1, 1]"), "overlap");
  CHECK_ERROR(compile_changed("\"undef\", \"shape\"", "\"f128\", \"shape\""),
              "unknown dtype 'f128'");
  CHECK_ERROR(compile_changed("\"name\": \"clamp\"", "\"id\": 2"), "'id' appears twice");
  CHECK_ERROR(Graph::load("no/such/file.json"), "no/such/file.json: No such file");
}

TEST_CASE("Input past a limit is refused") {
  CHECK_ERROR(compile_text(std::string(1'000'000, '[')), "limit of 64 levels");
  CHECK_ERROR(compile_changed("[4, 3]", "[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4, 3]"), "limit of 12");
  const Folder folder;
  const std::string huge = folder.write("huge.json", "{");
  std::filesystem::resize_file(huge, int64_t{3} << 30);
  CHECK_ERROR(Graph::load(huge), "limit of 1 GiB");
}

TEST_CASE("A long chain of ops in reverse order is sorted without recursion") {
  const uint64_t length = testing::case_count(100'000);
  Graph graph;
  graph.add_tensor({0, PLAIT_F32, Shape{4}});
  for (uint64_t i = length; i-- > 0;) graph.add_op({i, "Neg", {i}, {i + 1}});
  CHECK(graph.ops()[0].id == 0);
  CHECK(Partitions(graph)[0].op_count == length);
}

TEST_CASE("Names stay text in every report") {
  const std::string name = "a\"];\n x -> y [label=\"&lt;\\N \x1B[2J \xFF é";
  Graph graph;
  graph.add_tensor({0, PLAIT_F32, Shape{4}, {}, name});
  graph.add_op({0, "Tanh", {0}, {1}, {}, name});
  const Plan plan = compile(graph, Options().set("profile", "true"));
  const Call call(plan);
  plait_step_time time = {-1, -1};
  plan.execute(call.inputs, call.outputs, {.times = &time, .time_count = 1});
  CHECK(time.duration_us >= 0);

  const std::string decoded = replaced(name, "\xFF", "\uFFFD");
  CHECK(Json::parse(plan.explain(PLAIT_FORMAT_JSON))["partitions"][0]["ops"][0]["name"] == decoded);
  const Json trace = Json::parse(plan.format_profile({time}, PLAIT_FORMAT_JSON));
  CHECK(trace["traceEvents"][0]["args"]["ops"][0]["name"] == decoded);
  const std::string shown = R"(a"];\x0a x -> y [label="&lt;\N \x1b[2J \xff é)";
  CHECK(plan.explain().contains(shown));
  CHECK(plan.format_profile({time}).contains(shown));
  CHECK(plan.explain(PLAIT_FORMAT_DOT)
            .find(R"(a\"];\\x0a x -> y [label=\"&amp;lt;\\N \\x1b[2J \\xff é)") !=
        std::string::npos);
  CHECK_ERROR(plan.execute({Tensor{}}, call.outputs), shown);
}

TEST_CASE("A safetensors file holds row-major values, whatever the strides and width") {
  const Folder folder;
  float columns[] = {1, 4, 2, 5, 3, 6};
  uint8_t nibbles[] = {0x8F, 0x07};
  const int64_t shape[] = {2, 3}, strides[] = {1, 2}, three = 3;
  TensorFile::save(
      folder / "t", {"nibbles", "matrix"},
      {{nibbles, 2, PLAIT_S4, 1, &three}, {columns, 24, PLAIT_F32, 2, shape, strides}});
  const TensorFile file(folder / "t");
  REQUIRE(file.size() == 2);
  CHECK(List(floats(file[0].second), 6).to_vector() == std::vector<float>{1, 2, 3, 4, 5, 6});
  CHECK(bytes_of(file[1].second) == "\xFF\xF8\x07");

  const std::string bytes = read_file(folder / "t");
  CHECK_ERROR(TensorFile(folder.write("cut", bytes.substr(0, bytes.size() - 1))), "'nibbles'");
  CHECK_ERROR(TensorFile(folder.write("shape", replaced(bytes, "[2,3]", "[2,4]"))),
              "needs 32 bytes");
  CHECK_ERROR(TensorFile(folder.write("text", kDump)), "not a safetensors file");
}

}  // namespace
}  // namespace plait::fixtures
