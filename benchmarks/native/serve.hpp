// How the harness talks to a contender in another process: one line of JSON when it is ready, then
// for each count that it reads, that many runs and the seconds that they took.
#pragma once

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

namespace bench {

using Json = nlohmann::json;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline void reply(const Json& value) { std::cout << value << '\n' << std::flush; }

// A count of 0 asks for the outputs to be saved.
template <class Run, class Save>
void serve(const Json& facts, const Run& run, const Save& save) {
  reply(facts);
  for (int64_t count = 0; std::cin >> count;) {
    if (count == 0) save();
    reply(seconds_of([&] {
      for (int64_t i = 0; i < count; ++i) run();
    }));
  }
}

// Gives `main` the first line of input, and reports a failure in place of a reply.
template <class Main>
int guarded(const Main& main) {
  try {
    std::string request;
    std::getline(std::cin, request);
    main(Json::parse(request));
    return 0;
  } catch (const std::exception& error) {
    std::cout << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace bench
