// Writing links and successors. The caller holds the write mutex.
#pragma once

#include "store/session/session.h"

namespace tdstore::core {

// Gives the handle its writer number, and the kernel lock that says that its episodes may go on.
void claim_writer_number(Session& session);
// Lets a session on a rebuilt store continue the episodes of the one that it replaces.
void adopt_streams(Session& session, Streams streams);

// Points each row's predecessor at it, where that is live and not the row just before.
void write_successors(const WholeTable& table, const Window& window, int64_t first_id,
                      std::span<const Link> links);

void end_stream(Session& session, int64_t stream);

}  // namespace tdstore::core
