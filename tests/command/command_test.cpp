// The command and the examples, run as a user would.
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/fixtures.hpp"

namespace plait::fixtures {
namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

struct Session : Folder {
  // Runs a shell line in the folder, with the built programs on the path.
  int shell(const std::string& line) {
    const std::string examples = std::filesystem::absolute("examples");
    write("line.sh", "PATH='" PLAIT_PROGRAMS "':$PATH; examples='" + examples + "'\n" + line);
    const std::string run = "cd '" + *this / "" + "' && sh -e line.sh >stdout 2>stderr";
    const int status = std::system(run.c_str());  // NOLINT(bugprone-command-processor)
    out = read_file(*this / "stdout");
    err = read_file(*this / "stderr");
    UNSCOPED_INFO(line << "\n" << out << err);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void save(const std::string& name,
            std::initializer_list<std::pair<const char*, std::vector<int64_t>>> shapes) {
    std::vector<const char*> names;
    std::vector<Buffer> buffers;
    std::vector<Tensor> tensors;
    for (const auto& [key, shape] : shapes) {
      names.push_back(key);
      tensors.push_back(buffers.emplace_back(PLAIT_F32, shape.size(), shape.data()).tensor());
      cli::fill_seeded(tensors.back(), {-0.3, 0.3}, std::string_view(key).size());
    }
    TensorFile::save(*this / name, names, tensors);
  }

  std::string out, err;
};

TEST_CASE_METHOD(Session, "The examples run") {
  CHECK(shell("host_threadpool; two_runtimes; partitions; ahead_of_time model.plait") == 0);
  CHECK(shell("plait check $examples model.plait") == 0);
  CHECK_THAT(out, ContainsSubstring("3 of 3 passed"));
}

TEST_CASE_METHOD(Session, "run takes and gives row-major tensors, keyed by id where unnamed") {
  write("graph.json", R"({"graph": [{"id": 0, "kind": "Subtract",
    "inputs": [{"id": 4, "dtype": "f32", "shape": [2, 3], "stride": [1, 2]},
               {"id": 5, "dtype": "f32", "shape": [3], "data": [1, 2, 3]}],
    "outputs": [{"id": 6, "shape": [2, 3], "stride": [1, 4]}]}]})");
  float values[] = {10, 20, 30, 40, 50, 60};
  const int64_t shape[] = {2, 3};
  TensorFile::save(*this / "in", {"4"}, {{values, sizeof values, PLAIT_F32, 2, shape}});
  REQUIRE(shell("plait run graph.json --inputs in --outputs out --profile trace.json") == 0);
  const TensorFile outputs(*this / "out");
  CHECK(outputs[0].first == std::string("6"));
  CHECK(List(floats(outputs[0].second), 6).to_vector() ==
        std::vector<float>{9, 18, 27, 39, 48, 57});
  CHECK(Json::parse(read_file(*this / "trace.json"))["traceEvents"][0]["ph"] == "X");
  CHECK_THAT(out, ContainsSubstring("time_us"));
}

TEST_CASE_METHOD(Session,
                 "An artifact gives its graph's results, on any runtime and instruction set") {
  save("weights", {{"up_weight", {64, 256}}, {"up_bias", {256}}, {"down_weight", {256, 64}}});
  save("x", {{"x", {5, 64}}});
  save("all",
       {{"x", {5, 64}}, {"up_weight", {64, 256}}, {"up_bias", {256}}, {"down_weight", {256, 64}}});
  CHECK(shell(R"(
    plait compile $examples/mlp.json -o mlp.plait --weights weights --threads 3
    plait run $examples/mlp.json --inputs all --outputs expected --threads 3
    for runtime in omp tbb threadpool seq; do
      plait run mlp.plait --inputs x --outputs actual --runtime $runtime --threads 2
      cmp expected actual
    done
    run_artifact mlp.plait x embedded
    cmp expected embedded
    PLAIT_MAX_ISA=avx2 plait compile $examples/mlp.json -o avx2.plait --weights weights --threads 3
    cmp mlp.plait avx2.plait
    PLAIT_MAX_ISA=avx2 plait check mlp.plait)") == 0);

  REQUIRE(shell("plait bench mlp.plait --threads 2 --seconds 0.01 --json") == 0);
  const Json bench = Json::parse(out);
  CHECK((bench["nthr"] == 3 && bench["median_ms"] > 0 && bench["compile_ms"] > 0));
  REQUIRE(
      shell(
          "plait compile mlp.plait -o two.plait --threads 2 >&2; plait explain two.plait --json") ==
      0);
  CHECK(Json::parse(out)["nthr"] == 2);
}

TEST_CASE_METHOD(Session, "The inputs' shapes bind a saved plan anew, and solve formulas") {
  write("graph.json", R"({"graph": [{"id": 0, "kind": "Neg", "outputs": [1],
    "inputs": [{"id": 0, "name": "x", "dtype": "f32", "shape": ["2 * n + 1"]}]}]})");
  save("x", {{"x", {7}}});
  REQUIRE(shell("plait compile graph.json -o bound.plait --dim n=5") == 0);
  for (const std::string graph : {"graph.json", "bound.plait"}) {
    CHECK(shell("plait run --inputs x " + graph) == 0);
    CHECK_THAT(out, ContainsSubstring("f32[7]"));
  }
}

TEST_CASE_METHOD(Session, "explain and devices print text, JSON and DOT") {
  REQUIRE(shell("plait explain $examples/attention.json --threads 3 --json") == 0);
  const Json report = Json::parse(out);
  CHECK((report["nthr"] == 3 && report["scratchpad_bytes"] > 0));
  CHECK(report["partitions"][0]["steps"][0]["kind"] == "fused");
  REQUIRE(shell("plait explain $examples/attention.json --option attention=decomposed") == 0);
  CHECK_THAT(out, ContainsSubstring("decomposed"));
  REQUIRE(shell("plait explain $examples/mlp.json --dim rows=7 --dot") == 0);
  CHECK_THAT(out, ContainsSubstring("op0 -> op1;") && ContainsSubstring("x: f32[7, 64]"));
  REQUIRE(shell("plait devices --json") == 0);
  CHECK(Json::parse(out)[0].at("max_threads_per_compute_unit").is_null());
}

TEST_CASE_METHOD(Session, "Wrong usage exits with 2, and bad input with 1") {
  for (const char* usage : {"", "frobnicate", "run", "run g --runtime gcd", "run g --threads 0",
                            "run g --threads 5000", "run g --device tpu", "run g --option fuse=no",
                            "run g --dim n", "compile g", "explain g --json --dot"}) {
    CHECK(shell(std::string("plait ") + usage) == 2);
  }
  CHECK(shell("plait --help") == 0);

  write("cut.json", read_file("examples/mlp.json").substr(0, 300));
  save("typo", {{"X", {5, 64}}});
  save("wide", {{"x", {5, 65}}});
  const std::pair<const char*, const char*> kCases[] = {
      {"run absent.json", "absent.json: No such file"},
      {"explain cut.json", "cut.json: invalid JSON"},
      {"check cut.json $examples/mlp.json", "1 of 2 passed"},
      {"run $examples/mlp.json --inputs typo", "no tensor \"X\""},
      {"run $examples/mlp.json --inputs wide", "\"x\" is f32[5, 65]"},
      {"run $examples/mlp.json --dim rows=5000", "from 1 to 4096"},
      {"run $examples/mlp.json --device cuda:99", "CUDA"},
      {"run $examples/mlp.json --outputs absent/out", "cannot write absent/out"},
      {"compile cut.json -o ./cut.json", "will not write over"},
      {"compile $examples/mlp.json -o a --weights typo", "none of the graph's inputs"}};
  for (const auto& [arguments, message] : kCases) {
    CHECK(shell(std::string("plait ") + arguments) == 1);
    CHECK_THAT(out + err, ContainsSubstring(message));
  }
}

TEST_CASE("Each C and C++ block in the manual is taken from an example") {
  const auto without_spaces = [](std::string text) {
    std::erase_if(text, [](unsigned char c) { return std::isspace(c); });
    return text;
  };
  std::string examples;
  for (const auto& entry : std::filesystem::directory_iterator("examples")) {
    examples += without_spaces(read_file(entry.path()));
  }
  for (const char* page : {"docs/embedding.md", "docs/ahead-of-time.md"}) {
    const std::string text = read_file(page);
    REQUIRE(text.contains("\n```c"));
    for (size_t at = 0; (at = text.find("\n```c", at)) != text.npos;) {
      at = text.find('\n', at + 1);
      const std::string block = text.substr(at, text.find("```", at) - at);
      if (block.contains("find_package")) continue;
      INFO(block);
      CHECK(examples.contains(without_spaces(block)));
    }
  }
}

TEST_CASE_METHOD(Session, "The manual's commands and graph files run") {
  int blocks = 0;
  for (const char* page : {"docs/command.md", "docs/ahead-of-time.md", "docs/formats.md"}) {
    const std::string text = read_file(page);
    for (const std::string language : {"sh", "json"}) {
      const std::string fence = "\n```" + language + "\n";
      for (size_t at = 0; (at = text.find(fence, at)) != text.npos; ++blocks) {
        at += fence.size();
        const std::string block = text.substr(at, text.find("```", at) - at);
        write("block.json", block);
        CHECK(shell(language == "sh" ? "ln -sfn $examples examples\n" + block
                                     : "plait check block.json") == 0);
      }
    }
  }
  CHECK(blocks >= 3);
}

}  // namespace
}  // namespace plait::fixtures
