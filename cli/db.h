// `tilewright db`, which looks after the tuning database.
#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace tilewright::cli {

void add_db_command(CLI::App& app);

}  // namespace tilewright::cli
