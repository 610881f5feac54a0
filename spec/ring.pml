/* Append, update, flush, rollback and the lock-free read, as spec/protocols.md states them.
 * tests/python/test_protocol_model.py checks it. Each switch removes one safeguard:
 *
 *   -DNO_TAIL_CHECK     the reader does not read `tail` again
 *   -DNO_UNDO           the reader does not lay the log's old bytes over its copy
 *   -DNO_ORIGIN_CHECK   the reader does not read `undo_origin` again
 *   -DNO_ROLLBACK       the next lock holder does not write a dead updater's old bytes back
 *   -DNO_TORN_CHECK     the updater logs rows that an append overwrote while it copied them
 *   -DNO_PLACE_CHECK    the updater uses its record even if a flush or an update got in first
 *
 * With -DLETTING_GO an updater may let go of the flush mutex after it has written its record. There
 * is then no reader, to keep the search small. A reader sees that as it sees a killed updater.
 *
 * A cell holds its row's id and the number of the update that last wrote it, or 0.
 */

#define CAPACITY 2
#define CELLS 4 /* two columns */
#ifndef CALLS
#define CALLS 3 /* by both writers together */
#endif

#ifdef NO_TORN_CHECK
#define TORN_CHECK false
#else
#define TORN_CHECK true
#endif
#ifdef NO_PLACE_CHECK
#define PLACE_CHECK false
#else
#define PLACE_CHECK true
#endif

#define AT(id, column) (((id) % CAPACITY) * 2 + (column))
#define VALUE(id, update) ((id) * 8 + (update))
/* Step i of a pass over the rows from `first` up to `stop`, column by column. */
#define NEXT_ID (first + i % (stop - first))
#define NEXT_CELL AT(NEXT_ID, i / (stop - first))
#define FREE 0
#define ME (_pid + 1)

/* The run-time file and the columns. The ring starts full. A log record has length 1. */
byte tail = 0, head = 2;
byte undo_origin, undo_done, undo_end;
byte write_mutex, flush_mutex;
byte cell[CELLS] = {0, 0, 8, 8};

/* The undo log. A record saves the rows from log_first up to log_stop, by slot. */
byte log_first[CALLS], log_stop[CALLS], log_cell[CALLS * CELLS];

/* Stands for the sequence and the count of records: the writer whose record can still be used. */
byte record_owner;

/* The commit record is newer than the run-time file. */
bool commit_ahead;

/* For the assertions only. truth[] is each cell as the finished calls left it. */
byte truth[CELLS] = {0, 0, 8, 8};
byte calls;

/* One step of a writer, who may be killed in its place. */
#define STEP(action) if :: d_step { action } :: goto killed fi
/* A step for each cell of a pass. */
#define EACH_CELL(action)                           \
  do                                                \
  :: d_step { i < 2 * (stop - first); action; i++ } \
  :: i >= 2 * (stop - first) -> break               \
  :: goto killed                                    \
  od
#define LOCK(mutex) STEP(mutex == FREE; mutex = ME)

inline adopt() {
  STEP(undo_origin = undo_end);
  STEP(commit_ahead = false; record_owner = FREE)
}

/* FlushLock's constructor. */
inline repair() {
  if
  :: commit_ahead -> adopt()
  :: else
  fi;
  if
  :: undo_done != undo_end ->
#ifndef NO_ROLLBACK
    d_step {
      record = undo_done - undo_origin;
      first = (log_first[record] > tail -> log_first[record] : tail);
      stop = log_stop[record]
    }
    EACH_CELL(cell[NEXT_CELL] = log_cell[record * CELLS + NEXT_CELL]);
#endif
    STEP(undo_done = undo_end; record = 0; first = 0; stop = 0; i = 0)
  :: else
  fi
}

inline lock_flush() {
  LOCK(flush_mutex);
  repair()
}

inline lock_writers() {
  LOCK(write_mutex);
  /* An unfinished update is rolled back by this writer, or by whoever has the flush mutex. */
  if
  :: d_step { undo_done != undo_end && flush_mutex == FREE; flush_mutex = ME };
    repair();
    STEP(flush_mutex = FREE)
  :: undo_done == undo_end
  fi;
  /* Every write that returned is there, and a killed one is whole or absent. */
  d_step {
    assert(tail <= head && head - tail <= CAPACITY);
    for (i : 0 .. 2 * (head - tail) - 1) {
      assert(cell[AT(tail + i / 2, i % 2)] == truth[AT(tail + i / 2, i % 2)])
    }
    i = 0
  }
}

inline take_effect() {
  for (i : 0 .. 2 * (stop - first) - 1) { truth[NEXT_CELL] = VALUE(NEXT_ID, number) }
  i = 0; first = 0; stop = 0; number = 0
}

active [2] proctype writer() {
  byte first, stop, chosen_stop, number, record, i;

next_call:
end:
  atomic { calls < CALLS -> calls++ };
  if
  :: /* Append one row, or a whole ring. */
    lock_writers();
    atomic { first = head; if :: stop = head + 1 :: stop = head + 2 fi };
    STEP(tail = (stop - CAPACITY > tail -> stop - CAPACITY : tail));
    EACH_CELL(cell[NEXT_CELL] = VALUE(NEXT_ID, number));
    STEP(head = stop; take_effect());
    write_mutex = FREE

  :: /* Update every live row. Appends go on while the record is made. */
    lock_flush();
    STEP(write_mutex == FREE; first = tail; chosen_stop = head);
    STEP(record = undo_end - undo_origin; record_owner = ME;
         log_first[record] = first; log_stop[record] = chosen_stop; first = 0;
         for (i : 0 .. CELLS - 1) { log_cell[record * CELLS + i] = cell[i] }; i = 0;
         /* An append advances `tail` before it copies, so this one step misses no torn row. */
         if
         :: TORN_CHECK && tail > log_first[record] -> log_first[record] = tail
         :: else
         fi;
         record = 0);
#ifdef LETTING_GO
    if
    :: true
    :: flush_mutex = FREE; lock_flush() /* The write mutex is slow to come, or rows are pinned. */
    fi;
#endif
    LOCK(write_mutex);
    if
    :: PLACE_CHECK && record_owner != ME -> chosen_stop = 0 /* It starts again, as a new call. */
    :: else ->
      STEP(first = tail; stop = chosen_stop; chosen_stop = 0;
           number = undo_end + 1; undo_end++; record_owner = FREE);
      EACH_CELL(cell[NEXT_CELL] = VALUE(NEXT_ID, number));
      STEP(undo_done = undo_end; take_effect())
    fi;
    d_step { write_mutex = FREE; flush_mutex = FREE }

  :: /* Flush, without the write mutex. */
    lock_flush();
    STEP(commit_ahead = true);
    adopt();
    flush_mutex = FREE
  fi;
  goto next_call;

killed:
  /* The kernel frees the mutexes, and another process takes this one's place. */
  atomic {
    write_mutex = (write_mutex == ME -> FREE : write_mutex);
    flush_mutex = (flush_mutex == ME -> FREE : flush_mutex);
    record_owner = (record_owner == ME -> FREE : record_owner);
    first = 0; stop = 0; chosen_stop = 0; number = 0; record = 0; i = 0
  }
  goto next_call
}

#ifndef LETTING_GO
/* One attempt to read the whole window. A failed attempt carries nothing into the next. */
active proctype reader() {
  byte position, first, stop, last, origin, record, id, i;
  byte copy[CELLS], expected[CELLS];

  d_step {
    position = undo_done;
    for (i : 0 .. CELLS - 1) { expected[i] = truth[i] }
    i = 0
  }
  stop = head;
  first = (tail < stop -> tail : stop);
  do
  :: d_step { i < 2 * (stop - first); copy[NEXT_CELL] = cell[NEXT_CELL]; i++ }
  :: else -> break
  od;
  i = 0;
#ifndef NO_TAIL_CHECK
  first = (tail > first -> tail : first);
#endif

#ifndef NO_UNDO
  last = undo_end;
  if
  :: last != position ->
    origin = undo_origin;
    if
    :: origin > position -> goto again
    :: else
    fi;
    do
    :: d_step { /* Newest record first, a column at a time. */
        last > position;
        record = last - 1 - origin;
        for (id : first .. stop - 1) {
          if
          :: id >= log_first[record] && id < log_stop[record] ->
            copy[AT(id, i)] = log_cell[record * CELLS + AT(id, i)]
          :: else
          fi
        }
        last = last - i; i = 1 - i; record = 0; id = 0
      }
    :: last == position -> break
    od;
#ifndef NO_ORIGIN_CHECK
    if
    :: undo_origin != origin -> goto again
    :: else
    fi
#endif
  :: else
  fi;
#endif

  atomic {
    for (i : first .. stop - 1) {
      /* No row is torn, or another row. */
      assert(copy[AT(i, 0)] == copy[AT(i, 1)] && copy[AT(i, 0)] / 8 == i);
      /* Exactly the updates that were done at the start show, so each shows in all its rows or in
       * none. A row appended since shows as it was appended. */
      assert(copy[AT(i, 0)] == (expected[AT(i, 0)] / 8 == i -> expected[AT(i, 0)] : VALUE(i, 0)))
    }
  }
again:
  atomic {
    for (i : 0 .. CELLS - 1) { copy[i] = 0; expected[i] = 0 }
    position = 0; first = 0; stop = 0; last = 0; origin = 0; i = 0
  }
}
#endif
