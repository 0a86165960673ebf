// redpoll state: backing up or moving a server's state.
#include "cli/output/format.h"
#include "cli/usage.h"
#include "services/server/state_copy.h"

namespace redpoll {
namespace {

Result<Report> copy_command(const StateCopyOptions& options) {
  const StateCopy done = RP_TRY(copy_state(options));
  return Report{Tree::Table{{"from", done.from}, {"to", done.to}, {"jobs", done.jobs}, {"rows", done.rows}},
                text(options.moves ? "Moved " : "Copied ", counted(done.jobs, "job"), " from ",
                     printable(done.from), " to ", printable(done.to), "\n")};
}

}  // namespace

void declare_state(Command& redpoll) {
  Command state = redpoll.command("state", "Back up or move a server's state", "state copy state backup");
  Command copy = state.command("copy", "Copy it as it is at one moment, even while it is served",
                               "state copy state postgresql://redpoll@db/redpoll");
  StateCopyOptions& options = copy.runs(copy_command);
  copy.required("FROM", options.from, "A state folder, or a PostgreSQL URL");
  copy.required("TO", options.to, "A new folder, or the URL of an empty database");
  copy.flag("--move", options.moves, "Retire FROM, so that no server starts on it again");
  copy.flag("--allow-damage", options.allows_damage, "Do not verify checksums, and so copy damaged jobs too");
}

}  // namespace redpoll
