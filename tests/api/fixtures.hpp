// Graphs, tensors and files for the tests that use only the public interface.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cli/buffer.hpp"
#include "cli/seeds.hpp"
#include "support/scale.hpp"

// The call must fail with a message that holds `part`.
#define CHECK_ERROR(call, part) CHECK_THROWS_WITH(call, Catch::Matchers::ContainsSubstring(part))

namespace plait::fixtures {

using cli::Buffer;
using Bits = std::vector<std::string>;

inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data), static_cast<size_t>(tensor.bytes)};
}
inline float* floats(const Tensor& tensor) { return static_cast<float*>(tensor.data); }

// Seeded inputs, and room for the outputs.
struct Call {
  explicit Call(const Plan& plan, uint64_t seed = 0) {
    auto roles = cli::deduce_roles(plan.graph());
    buffers.reserve(plan.inputs().size() + plan.outputs().size());
    for (const plait_port& port : plan.inputs()) {
      cli::fill_seeded(inputs.emplace_back(buffers.emplace_back(port.tensor).tensor()),
                       roles[port.id], seed + inputs.size());
    }
    for (const plait_port& port : plan.outputs()) {
      outputs.push_back(buffers.emplace_back(port.tensor).tensor());
    }
  }

  Bits run(const Plan& plan, const Runtime& runtime = {}, void* scratchpad = nullptr) const {
    for (const Tensor& output : outputs)
      std::fill_n(static_cast<char*>(output.data), output.bytes, 0);
    plan.execute(inputs, outputs, runtime, scratchpad, plan.scratchpad_bytes());
    Bits bits;
    for (const Tensor& output : outputs) bits.emplace_back(bytes_of(output));
    return bits;
  }

  std::vector<Buffer> buffers;
  std::vector<Tensor> inputs, outputs;
};

inline Bits run(const Plan& plan, const Runtime& runtime = {}) {
  return Call(plan).run(plan, runtime);
}

inline Plan load(const std::string& bytes) {
  return Plan::load(copied(bytes.data(), std::ssize(bytes)));
}

inline void add_weights(Graph& graph, uint64_t id, const std::vector<int64_t>& shape,
                        uint64_t seed = 0, plait_dtype dtype = PLAIT_F32,
                        cli::Role role = {-0.1, 0.1}) {
  const Buffer data(dtype, static_cast<int>(shape.size()), shape.data());
  cli::fill_seeded(data.tensor(), role, seed);
  graph.add_tensor({id, dtype, Shape(shape.begin(), shape.end())});
  graph.set_data(id, copied(data.memory().get(), data.tensor().bytes));
}

// Two layers with weights, a row reduction and a residual. All ids start from `first`.
inline Graph mlp(const Dim& rows, int64_t width = 96, uint64_t first = 0, uint64_t seed = 0) {
  const uint64_t x = first, up = first + 1, down = first + 2, next = first + 3;
  Graph graph;
  graph.add_tensor({x, PLAIT_F32, Shape{rows, width}, {}, "x"});
  graph.add_tensor({.id = next + 3, .name = "y"});
  add_weights(graph, up, {width, 2 * width}, seed);
  add_weights(graph, down, {width, 2 * width}, seed + 1);
  graph.add_op({first, "MatMul", {x, up}, {next}});
  graph.add_op({first + 1, "LogSoftmax", {next}, {next + 1}});
  graph.add_op({first + 2, "MatMul", {next + 1, down}, {next + 2}, {{"transpose_b", true}}});
  graph.add_op({first + 3, "Add", {next + 2, x}, {next + 3}});
  return graph;
}

inline Graph attention(const Dim& queries, const Dim& keys, uint64_t first = 0) {
  Graph graph;
  graph.add_tensor({first, PLAIT_F32, Shape{2, 4, queries, 32}, {}, "q"});
  graph.add_tensor({first + 1, PLAIT_F32, Shape{2, 2, keys, 32}, {}, "k"});
  graph.add_tensor({first + 2, PLAIT_F32, Shape{2, 2, keys, 32}, {}, "v"});
  graph.add_op({first,
                "ScaledDotProductAttention",
                {first, first + 1, first + 2},
                {first + 3},
                {{"causal", "bottom_right"}},
                "attend"});
  return graph;
}

inline std::string read_file(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  REQUIRE(text.contains(from));
  for (size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

class Folder {
 public:
  Folder() : path_(std::filesystem::temp_directory_path() / "plait-test-XXXXXX") {
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
  Folder(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  std::string write(const std::string& name, std::string_view contents) const {
    std::filesystem::remove(*this / name);  // Truncating it would wait for the disk.
    std::ofstream(*this / name, std::ios::binary) << contents;
    return *this / name;
  }
  auto file_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

 private:
  std::string path_;
};

// Whether `body` returns true in a forked child.
template <class Body>
bool holds_in_child(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    // NOLINTNEXTLINE(bugprone-exception-escape): an exception must end the child.
    _exit([&]() noexcept { return body(); }() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace plait::fixtures
