/* Appends, fills, takes and acknowledgements, as spec/protocols.md states them. A writer appends rows,
 * two members of the name "score" fill them, and one member of "train" reads the fills. Each may be
 * killed between any two of its stores. tests/python/test_protocol_model.py checks it, and each
 * switch removes one safeguard:
 *
 *   -DNO_GATE        the writer evicts a row that a name has not acknowledged
 *   -DNO_FIRST_WINS  a fill overwrites a row that is filled
 *   -DSTAMP_FIRST    a fill sets its stamp before its values
 *   -DNO_STAMP_ID    a stamp counts for whichever row is in its slot
 *   -DNO_RELEASE     nobody releases the rows of a dead member
 *   -DNO_END_CHECK   a member ends although another still holds rows
 *
 * A fill has two cells. Each holds the row's id and the number of the attempt.
 */

#define CAPACITY 2
#define ROWS 3
#ifndef KILLS
#define KILLS 1
#endif

#define SCORE 0
#define TRAIN 1
#define FREE 0
#define ME (_pid + 1)
#define SLOT(id) ((id) % CAPACITY)
#define AT(name, id) ((name) * CAPACITY + SLOT(id))

#define STAMP(id, flag) (2 * (id) + 2 + (flag))
#ifdef NO_STAMP_ID
#define HAS(word, id, flag) (word != 0 && word % 2 == flag)
#else
#define HAS(word, id, flag) (word == STAMP(id, flag))
#endif
#define IS_FILLED(id) HAS(filled[SLOT(id)], id, 1)
#define IS_DONE(name, id) HAS(acks[AT(name, id)], id, 1)
#define HOLDER(name, id) (HAS(acks[AT(name, id)], id, 0) -> holds[AT(name, id)] : 0)

byte tail, head, write_mutex;
bool finished;
byte filled[CAPACITY], cell[2 * CAPACITY];
byte acks[2 * CAPACITY], holds[2 * CAPACITY], position[2];
/* Each member's kernel lock. A number is never used again. */
bool is_alive[4 + KILLS];
byte members_seen;

/* For the assertions only. */
byte winner[ROWS], attempts, kills, ended;
bool is_trained[ROWS];

/* One step of a process, which may be killed in its place. */
#define STEP(action) if :: d_step { action } :: atomic { kills < KILLS -> kills++; goto killed } fi
/* Takes the mutex once the condition holds. This stands for the sleep on a futex. */
#define LOCK_WHEN(condition) STEP(write_mutex == FREE && (condition); write_mutex = ME)
#define DIE write_mutex = (write_mutex == ME -> FREE : write_mutex)

/* The position may lag behind the stamps after a kill, so the writer looks at those too. */
#define HAS_PASSED(name, id) (position[name] > id || IS_DONE(name, id))
#ifdef NO_GATE
#define HAS_ROOM true
#else
#define HAS_ROOM (head - tail < CAPACITY || (HAS_PASSED(SCORE, tail) && HAS_PASSED(TRAIN, tail)))
#endif

active proctype writer() {
again:
  do
  :: head < ROWS ->
    LOCK_WHEN(HAS_ROOM);
    STEP(if :: head - tail == CAPACITY -> assert(is_trained[tail]); tail++ :: else fi);
    STEP(cell[2 * SLOT(head)] = 0; cell[2 * SLOT(head) + 1] = 0);
    STEP(head++);
    write_mutex = FREE
  :: else -> break
  od;
  LOCK_WHEN(true);
  d_step { finished = true; write_mutex = FREE }
  goto done;
killed:
  DIE;
  goto again;
done:
}

#ifdef NO_RELEASE
#define IS_FREE(id) (HOLDER(name, id) == 0)
#else
#define IS_FREE(id) (HOLDER(name, id) == 0 || !is_alive[HOLDER(name, id)])
#endif
#define IS_LEFT(id) (id < head && id >= position[name] && !IS_DONE(name, id))
#define IS_READY(id) (IS_LEFT(id) && IS_FREE(id) && (name == SCORE || IS_FILLED(id)))
#ifdef NO_END_CHECK
#define KEEPS_IT(id) (IS_LEFT(id) && IS_FREE(id))
#else
#define KEEPS_IT(id) IS_LEFT(id)
#endif
#define IS_AT_END (finished && !KEEPS_IT(tail) && !KEEPS_IT(tail + 1))

inline fill() {
  LOCK_WHEN(true);
  if
#ifndef NO_FIRST_WINS
  :: IS_FILLED(id)
#endif
  :: id < tail
  :: else ->
    d_step { attempts++; value = 16 * id + attempts }
#ifdef STAMP_FIRST
    STEP(filled[SLOT(id)] = STAMP(id, 1));
#endif
    STEP(cell[2 * SLOT(id)] = value);
    STEP(cell[2 * SLOT(id) + 1] = value);
    STEP(filled[SLOT(id)] = STAMP(id, 1); assert(winner[id] == 0); winner[id] = value; value = 0)
  fi;
  write_mutex = FREE
}

/* The copy takes no lock. */
inline train() {
  STEP(value = cell[2 * SLOT(id)]);
  STEP(assert(value != 0 && value == winner[id] && value == cell[2 * SLOT(id) + 1]);
       is_trained[id] = true; value = 0)
}

active [3] proctype member() {
  byte name = (_pid == 3 -> TRAIN : SCORE), number, id, value;
again:
  atomic { members_seen++; number = members_seen; is_alive[number] = true }
  do
  :: LOCK_WHEN(IS_READY(tail) || IS_READY(tail + 1) || IS_AT_END);
    if
    :: IS_READY(tail) -> id = tail
    :: !IS_READY(tail) && IS_READY(tail + 1) -> id = tail + 1
    :: else -> write_mutex = FREE; if :: IS_AT_END -> break :: else -> goto next fi
    fi;
    STEP(holds[AT(name, id)] = number);
    STEP(acks[AT(name, id)] = STAMP(id, 0));
    write_mutex = FREE;
    if
    :: name == SCORE -> fill()
    :: else -> train()
    fi;
    LOCK_WHEN(true);
    STEP(assert(HOLDER(name, id) == number); acks[AT(name, id)] = STAMP(id, 1); id = 0);
    STEP(position[name] = (position[name] < tail -> tail : position[name]);
         do
         :: position[name] < head && IS_DONE(name, position[name]) -> position[name]++
         :: else -> break
         od;
         skip);
    write_mutex = FREE;
next:
    skip
  od;
  /* A member that has ended leaves no work to others. Once all have ended, no row is lost. */
  atomic {
    assert(!IS_LEFT(tail) && !IS_LEFT(tail + 1));
    ended++;
    assert(ended < 3 || (is_trained[0] && is_trained[1] && is_trained[2]))
  }
  goto done;
killed:
  atomic { DIE; is_alive[number] = false; id = 0; value = 0 }
  goto again;
done:
}
