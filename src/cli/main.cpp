// The command line of `plait`.
#include <plait/plait.hpp>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "arguments.hpp"

namespace {

using namespace plait::cli;

constexpr int kBadInput = 1, kWrongUsage = 2;

std::pair<std::string, std::string> split_pair(const char* flag, const std::string& pair) {
  const size_t equals = pair.find('=');
  if (equals == pair.npos) throw CLI::ValidationError(flag, "expected NAME=VALUE, got " + pair);
  return {pair.substr(0, equals), pair.substr(equals + 1)};
}

void check_option(const char* flag, const std::string& name, const std::string& value) {
  try {
    plait::Options().set(name, value);
  } catch (const plait::Error& error) {
    throw CLI::ValidationError(flag, error.what());
  }
}

void add_common_flags(CLI::App& app, Arguments& arguments) {
  const auto add_repeated = [&](const char* flag, const char* help, auto take) {
    app.add_option(flag)
        ->description(help)
        ->type_name("NAME=VALUE")
        ->expected(1)
        ->take_all()
        ->each([=](const std::string& pair) { std::apply(take, split_pair(flag, pair)); });
  };
  app.add_option("--runtime", arguments.runtime, "Threading runtime")
      ->check(CLI::IsMember({"omp", "tbb", "threadpool", "seq"}))
      ->capture_default_str();
  app.add_option("--threads", arguments.threads, "The pool's size, and nthr for a JSON graph")
      ->check(CLI::Range(1, 4096));
  app.add_option("--device", arguments.device, "cpu, cuda or cuda:N")
      ->each([](const std::string& name) { check_option("--device", "device", name); });
  add_repeated("--option", "A compile option, such as attention=decomposed",
               [&](const std::string& name, const std::string& value) {
                 check_option("--option", name, value);
                 arguments.options[name] = value;
               });
  add_repeated("--dim", "The value of a named dimension",
               [&](const std::string& name, const std::string& value) {
                 if (!CLI::detail::lexical_cast(value, arguments.dimensions[name])) {
                   throw CLI::ValidationError("--dim", value + " is not an integer");
                 }
               });
}

int parse_and_run(int argc, char** argv) {
  Arguments arguments;
  int (*chosen)(const Arguments&) = nullptr;
  CLI::App app("Compiles and runs deep-learning graphs.", "plait");
  app.set_version_flag("--version", plait_version());
  app.require_subcommand(1);
  add_common_flags(app, arguments);

  const auto add_command = [&](const char* name, const char* help, auto* command) -> CLI::App& {
    CLI::App& sub = *app.add_subcommand(name, help)->callback([&, command] { chosen = command; });
    add_common_flags(sub, arguments);
    return sub;
  };
  const auto add_graph = [&](CLI::App& sub) {
    sub.add_option("GRAPH", arguments.graph, "A oneDNN Graph JSON file or a .plait artifact")
        ->required();
  };
  const auto add_inputs = [&](CLI::App& sub) {
    sub.add_option("--inputs", arguments.inputs, "A safetensors file; what it lacks is seeded");
    sub.add_option("--seed", arguments.seed, "Changes the seeded inputs");
  };

  CLI::App& run = add_command("run", "Execute a graph once", run_command);
  add_graph(run);
  add_inputs(run);
  run.add_option("--outputs", arguments.outputs, "Write the outputs to this safetensors file");
  run.add_option("--profile", arguments.profile, "Time each step, and write a Chrome trace here");

  CLI::App& bench = add_command("bench", "Time a graph", bench_command);
  add_graph(bench);
  add_inputs(bench);
  bench.add_option("--seconds", arguments.seconds, "How long to measure for")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  bench.add_flag("--json", arguments.json, "Print JSON");

  CLI::App& check = add_command("check", "Compare with the reference back end", check_command);
  check.add_option("GRAPH", arguments.graphs, "Graphs, artifacts or folders of them")->required();
  add_inputs(check);

  CLI::App& explain = add_command("explain", "Show the partitions and steps", explain_command);
  add_graph(explain);
  explain.add_flag("--json", arguments.json, "Print JSON")
      ->excludes(explain.add_flag("--dot", arguments.dot, "Print a Graphviz drawing"));

  CLI::App& compile = add_command("compile", "Write a .plait artifact", compile_command);
  add_graph(compile);
  compile.add_option("-o,--output", arguments.artifact, "The file to write")->required();
  compile.add_option("--weights", arguments.weights, "A safetensors file of inputs to build in");

  add_command("devices", "List the devices", devices_command)
      .add_flag("--json", arguments.json, "Print JSON");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  return chosen(arguments);
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // Passing a file-size limit is then an error like a full disk.
  try {
    const int status = parse_and_run(argc, argv);
    if (std::fflush(stdout) == 0 && !std::ferror(stdout)) return status;
    std::perror("plait: cannot write the output");
  } catch (const std::bad_alloc&) {
    std::fputs("plait: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "plait: %s\n", error.what());
  }
  return kBadInput;
}
