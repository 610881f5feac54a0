// How an embedding interpreter stays responsive while the engine works.
#pragma once

namespace tdstore::core {

// Both run on the thread that called the engine.
struct Host {
  // The call is about to block or to work for long. May come many times in one call.
  void (*before_long_work)() = nullptr;
  // Comes every few tens of milliseconds of waiting. Throws to abandon the call.
  void (*check_interrupt)() = nullptr;
};

// Call it before any other function of the engine.
void set_host(Host host);

}  // namespace tdstore::core
