#pragma once

namespace CLI {
class App;
}

namespace headrace::cli {

/// Adds `headrace serve`, which runs when the command line has been parsed.
void add_serve_command(CLI::App& app);

}  // namespace headrace::cli
