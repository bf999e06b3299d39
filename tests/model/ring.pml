/* The ring (device/ring.hpp) and the staging slots (device/staging.hpp) under waves that run in lock step.
 *
 * A wave is one process, and a set of lanes is a bit mask. A branch runs for the lanes that take it while the others
 * stand still, so a lane that spins holds up its siblings. A spin is modelled as blocking until another look would
 * help, which makes a deadlock an invalid end state. Memory is sequentially consistent, except that the two halves of
 * a descriptor arrive in either order: fences are checked in the generated code, not here.
 *
 * Each NAIVE_ macro takes out one precaution, to show that the model notices.
 */
#ifndef WAVES
#define WAVES 2
#endif
#ifndef LANES
#define LANES 3
#endif
#ifndef ROUNDS
#define ROUNDS 1
#endif
#ifndef RING
#define RING 2
#endif
#define SLOTS 2

/* Positions and tickets are bytes, and start just short of wrapping. */
#define FIRST 254
#define wrap(n) ((n) & 255)
#define reached(counter, target) (wrap((counter) - (target)) < 128)
#define tag(position) (wrap(position) / RING % 2)

#define ALL ((1 << LANES) - 1)
#define has(mask, lane) ((mask) >> (lane) & 1)
#define each(mask) for (l : 0 .. LANES - 1) { if :: has(mask, l) ->
#define done :: else fi } l = 0
#define any(mask, test) (has(mask, 0) && test(0) || has(mask, 1) && test(1) || has(mask, 2) && test(2))
#define all(mask, test) ((!has(mask, 0) || test(0)) && (!has(mask, 1) || test(1)) && (!has(mask, 2) || test(2)))

mtype = { value, put, get };

/* Device memory. */
byte tail = FIRST, tickets = FIRST, seen_consumed = FIRST;
byte turn[SLOTS], busy_until[SLOTS];

/* Host memory. A descriptor's halves both name it, and each has a tag. */
typedef half { bit lap; byte name }
half head[RING], rest[RING];
mtype command[RING];
byte staged_in[RING];
byte staging[SLOTS];
byte consumed = FIRST, finished = FIRST;

/* For the checks only. A name is a descriptor's place in its lane's own sequence, after the lane's number. */
byte arrived[WAVES * LANES];
byte waves_ended;
#define lane_number(lane) (me * LANES + (lane))
#define name_of(lane, i) (lane_number(lane) * 16 + sent + (i))

#define has_room(lane) reached(consumed, after[lane] - RING)
#define is_finished(lane) reached(finished, after[lane])
#define slot_of(lane) (ticket[lane] % SLOTS)
#ifdef NAIVE_REUSE
#define may_use(lane) (turn[slot_of(lane)] == ticket[lane])
#else
#define may_use(lane) (turn[slot_of(lane)] == ticket[lane] && reached(finished, busy_until[slot_of(lane)]))
#endif

inline reserve(mask) { d_step { each(mask) tail = wrap(tail + count); after[l] = tail done } }

inline write_head() {
  d_step {
    each(roomy)
      at = wrap(after[l] - count + i);
      assert(reached(consumed, at + 1 - RING));  /* the proxy has read what was there */
      head[at % RING].lap = tag(at);
      head[at % RING].name = name_of(l, i);
      command[at % RING] = (i == 0 -> what : value);
      staged_in[at % RING] = (i == 0 && what != value -> slot_of(l) : 0)
    done;
    at = 0
  }
}

inline write_rest() {
  d_step {
    each(roomy)
      at = wrap(after[l] - count + i);
      rest[at % RING].lap = tag(at);
      rest[at % RING].name = name_of(l, i)
    done;
    at = 0
  }
}

/* The loop of `push`. The cached credit may be overwritten with an older one. */
inline fill_ring(mask) {
  unwritten = mask;
  do
  :: unwritten == 0 -> break
  :: else ->
#ifdef NAIVE_RING_SPIN
    atomic { all(unwritten, has_room) -> roomy = unwritten };
#else
    d_step { each(unwritten) roomy = roomy | reached(seen_consumed, after[l] - RING) << l done };
    if
    :: roomy != unwritten ->
      d_step { any(unwritten, has_room) -> credit = consumed };
      d_step { seen_consumed = credit; each(unwritten) roomy = roomy | reached(credit, after[l] - RING) << l done; credit = 0 }
    :: else
    fi;
#endif
    do
    :: i < count && roomy != 0 ->
      if
      :: write_head(); write_rest()
      :: write_rest(); write_head()
      fi;
      i++
    :: else -> break
    od;
    atomic { unwritten = unwritten & ~roomy; roomy = 0; i = 0 }
  od
}

/* `with_staging_slot`, around a put or a get. */
inline stage() {
#ifdef NAIVE_RING_FIRST
  reserve(ALL);
#endif
  d_step { each(ALL) ticket[l] = tickets; tickets = wrap(tickets + 1) done; waiting = ALL };
  do
  :: waiting == 0 -> break
  :: else ->
#ifdef NAIVE_STAGING_SPIN
    all(waiting, may_use);
#endif
    d_step {
      any(waiting, may_use) ->
      each(waiting) ready = ready | may_use(l) << l done
    };
    d_step { each(ready) staging[slot_of(l)] = (what == put -> name_of(l, 0) : 255) done };
#ifndef NAIVE_RING_FIRST
    reserve(ready);
#endif
    fill_ring(ready);
    if
    :: what == get ->
      all(ready, is_finished);
      d_step { each(ready) assert(staging[slot_of(l)] == name_of(l, 0)) done }
    :: else
    fi;
    d_step { each(ready) busy_until[slot_of(l)] = after[l] done };
    d_step { each(ready) turn[slot_of(l)] = wrap(ticket[l] + SLOTS) done; waiting = waiting & ~ready; ready = 0 }
  od
}

proctype wave(byte me) {
  byte after[3], ticket[3];
  byte round, sent, count, waiting, ready, unwritten, roomy, credit, at, i, l;
  mtype what;
  do
  :: round < ROUNDS ->
    atomic {
      if
      :: what = value; count = 1
      :: what = put; count = 2  /* with its signal */
      :: what = get; count = 1
      fi
    };
    if
    :: what == value -> reserve(ALL); fill_ring(ALL)
    :: else -> stage()
    fi;
    atomic { sent = sent + count; round++; what = 0; count = 0; each(ALL) after[l] = 0; ticket[l] = 0 done }
  :: else -> break
  od;
  waves_ended++;

  /* Nothing is lost. */
  finished == tail && waves_ended == WAVES;
  d_step { each(ALL) assert(arrived[lane_number(l)] == sent) done }
}

/* The proxy reads descriptors in order, and is done with their staging slots some time later. */
chan started = [2] of { mtype, byte, byte };
#define next (consumed % RING)
#ifdef NAIVE_ONE_TAG
#define published (head[next].lap == tag(consumed))
#else
#define published (head[next].lap == tag(consumed) && rest[next].lap == tag(consumed))
#endif

proctype proxy() {
  mtype what;
  byte name, slot;
end:
  do
  :: atomic {
      published && nfull(started) ->
      name = head[next].name;
      assert(rest[next].name == name);          /* not torn */
      assert(arrived[name / 16] == name % 16);  /* in its lane's order, with no duplicate or gap */
      arrived[name / 16]++;
      started!command[next], name, staged_in[next];
      consumed = wrap(consumed + 1);
      name = 0
    }
  :: atomic {
      started?what, name, slot;
      assert(what != put || staging[slot] == name);  /* still this put's data */
      staging[slot] = (what == get -> name : staging[slot]);
      finished = wrap(finished + 1);
      what = 0; name = 0; slot = 0
    }
  od
}

init {
  byte i;
  atomic {
    for (i : 0 .. RING - 1) {
      head[(FIRST + i) % RING].lap = 1 - tag(FIRST + i);
      rest[(FIRST + i) % RING].lap = 1 - tag(FIRST + i)
    }
    for (i : 0 .. SLOTS - 1) {
      turn[(FIRST + i) % SLOTS] = wrap(FIRST + i);
      busy_until[i] = FIRST
    }
    for (i : 0 .. WAVES - 1) { run wave(i) }
    run proxy()
  }
}
