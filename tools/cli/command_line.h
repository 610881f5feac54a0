// The verbs' options and help. The native program and the Python package both run this.
#pragma once

#include <functional>
#include <string>

namespace tdstore::cli {

// What differs between those two.
struct Program {
  // Comes before a command that builds files, which a signal should remove again.
  std::function<void()> before_writing;
  // Runs the viewer, and returns the exit status. Port 0 means any.
  std::function<int(const std::string& path, int port, bool as_json)> serve;
};

// Returns the exit status, and throws on an error. `words` begin with the program's name.
int run_command_line(int count, const char* const* words, const Program& program);

}  // namespace tdstore::cli
