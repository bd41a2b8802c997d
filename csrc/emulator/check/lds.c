#include <string.h>

#include "../execute/access.h"

// The marks of earlier waves are those of the running one, shifted.
enum {
    LOADED = 1 << 0,
    STORED = 1 << 1,
    UPDATED = 1 << 2,
    OWN_MARKS = LOADED | STORED | UPDATED,
    EARLIER = 3,
    UNWRITTEN = 1 << 6,
    ARRIVING = 1 << 7, // A load that goes straight to LDS is in flight.
};

typedef uint8_t Marks __attribute__((ext_vector_type(16)));

static const Range empty = {UINT32_MAX, 0};

static void include(Range *range, uint32_t start, uint32_t end) {
    *range = (Range){MIN(range->start, start), MAX(range->end, end)};
}

static LdsStores *stores_of(const Wave *wave) {
    return (LdsStores *)wave->worker->lds_stores.bytes + wave->number;
}

static _Noreturn void report_overtaken(const Wave *wave, const Instruction *store,
                                       uint32_t offset) {
    fault(wave, store,
          "is an LDS store that is not waited for before the barrier that publishes it: "
          "another wave uses byte %u after that barrier",
          offset);
}

static _Noreturn void report_race(const Wave *wave, const Access *access, uint32_t offset,
                                  uint8_t marks) {
    const LdsWatch *watch = &wave->worker->lds_watch;
    if (offset >= watch->overtaken_bytes.start && offset < watch->overtaken_bytes.end)
        report_overtaken(wave, watch->overtaken, offset);
    fault(wave, access->instruction,
          "is in an LDS race: it %s byte %u, which another wave %s, with no barrier between them",
          access->data ? "writes" : "reads", offset,
          marks & (STORED | UPDATED) << EARLIER ? "writes" : "reads");
}

// Waves may well store the same value to one place, and then each may read it.
static void examine_byte(const Wave *wave, const Access *access, unsigned lane, unsigned byte) {
    uint32_t offset = access->offsets[lane] + byte;
    uint8_t marks = ((uint8_t *)wave->worker->lds_marks.bytes)[offset], earlier = marks >> EARLIER;
    bool races;
    if (is_atomic(access)) {
        races = earlier & (LOADED | STORED);
    } else if (access->data) {
        unsigned shift = access->instruction->sources[1].shift + byte % 4 * 8;
        uint8_t value = access->data[byte / 4 * wave->lanes + lane] >> shift;
        bool changes = value != ((uint8_t *)wave->worker->lds.bytes)[offset];
        races = earlier & UPDATED || (earlier & OWN_MARKS && changes);
    } else {
        races = earlier & UPDATED || (earlier & STORED && !(marks & STORED));
    }
    if (races) report_race(wave, access, offset, marks);
    if (access->data && !is_atomic(access)) return;
    if (marks & ARRIVING)
        fault(wave, access->instruction,
              "uses byte %u of LDS, the result of a load that goes there, before its wait", offset);
    if (marks & UNWRITTEN)
        fault(wave, access->instruction, "reads LDS that nothing wrote: byte %u", offset);
}

static void examine(const Wave *wave, const Access *access) {
    FOR_EACH_LANE(lane, access->lanes) {
        for (unsigned byte = 0; byte < access->bytes; byte++)
            examine_byte(wave, access, lane, byte);
    }
}

INLINE void mark(const Wave *wave, const Access *access, uint8_t suspicious, uint8_t removed,
                 uint8_t added, unsigned bytes) {
    uint8_t *all_marks = wave->worker->lds_marks.bytes;
    bool is_examined = false;
    FOR_EACH_LANE(lane, access->lanes) {
        Marks marks = 0;
        memcpy(&marks, all_marks + access->offsets[lane], bytes);
        if (__builtin_expect(!is_examined && __builtin_reduce_or((marks & suspicious) != 0), 0)) {
            examine(wave, access);
            is_examined = true;
        }
        marks = (marks & (uint8_t)~removed) | added;
        memcpy(all_marks + access->offsets[lane], &marks, bytes);
    }
}

static void remember(Wave *wave, const Access *access, uint32_t start, uint32_t end) {
    LdsStores *stores = stores_of(wave);
    const Instruction *instruction = access->instruction;
    if (instruction->operation->form == FORM_FLAT || stores->count == COUNT_OF(stores->entries))
        return;
    LdsStore *store = &stores->entries[stores->count++];
    memcpy(store->offsets, access->offsets, sizeof store->offsets);
    store->lanes = access->lanes;
    store->bytes = access->bytes;
    store->instruction = instruction;
    store->ticket = wave->waits.queues[instruction->queue].issued;
    store->start = start;
    store->end = end;
    store->is_overtaken = false;
}

ACCELERATED(check_lds, (Wave * wave, const Access *access, uint32_t start, uint32_t end),
            (wave, access, start, end)) {
    uint8_t suspicious = UNWRITTEN | ARRIVING | (STORED | UPDATED) << EARLIER, added = LOADED;
    if (is_atomic(access)) {
        suspicious = UNWRITTEN | ARRIVING | (LOADED | STORED) << EARLIER;
        added = UPDATED;
    } else if (access->data) {
        suspicious = OWN_MARKS << EARLIER;
        added = access->instruction->to_lds ? STORED | ARRIVING : STORED;
    }
    include(&wave->worker->lds_watch.turn, start, end);
    WITH_CONSTANT_SIZE(access->bytes, mark, wave, access, suspicious, UNWRITTEN, added)
    if (access->data) remember(wave, access, start, end);
}

static bool is_complete(const Wave *wave, const LdsStore *store) {
    return (int32_t)(wave->waits.queues[store->instruction->queue].completed - store->ticket) > 0;
}

void complete_lds_stores(Wave *wave) {
    LdsStores *stores = stores_of(wave);
    uint8_t *marks = wave->worker->lds_marks.bytes;
    unsigned kept = 0;
    for (LdsStore *store = stores->entries; store < stores->entries + stores->count; store++) {
        bool is_done = is_complete(wave, store);
        FOR_EACH_LANE(lane, is_done && store->instruction->to_lds ? store->lanes : 0) {
            for (unsigned byte = 0; byte < store->bytes; byte++)
                marks[store->offsets[lane] + byte] &= ~ARRIVING;
        }
        if (is_done && !store->is_overtaken) continue;
        if (store != &stores->entries[kept]) stores->entries[kept] = *store;
        kept++;
    }
    stores->count = kept;
}

void note_barrier_signal(Wave *wave) {
    LdsStores *stores = stores_of(wave);
    for (unsigned i = 0; i < stores->count; i++)
        stores->entries[i].is_overtaken = true;
}

// A store that was in flight at the barrier may just as well happen after it.
void begin_lds_turn(Wave *wave) {
    LdsStores *stores = stores_of(wave);
    LdsWatch *watch = &wave->worker->lds_watch;
    uint8_t *marks = wave->worker->lds_marks.bytes;
    for (LdsStore *store = stores->entries; store < stores->entries + stores->count; store++) {
        uint8_t own = store->instruction->operation->scalar ? UPDATED : STORED;
        uint8_t conflicts = (own == UPDATED ? LOADED | STORED : LOADED) << EARLIER;
        FOR_EACH_LANE(lane, store->lanes) {
            for (uint32_t at = store->offsets[lane]; at < store->offsets[lane] + store->bytes;
                 at++) {
                if (marks[at] & conflicts) report_overtaken(wave, store->instruction, at);
                marks[at] |= own;
            }
        }
        store->is_overtaken = false;
        include(&watch->turn, store->start, store->end);
    }
    complete_lds_stores(wave);
}

ACCELERATED(end_lds_turn, (Wave * wave), (wave)) {
    LdsWatch *watch = &wave->worker->lds_watch;
    uint8_t *marks = wave->worker->lds_marks.bytes;
    for (size_t at = watch->turn.start, end = watch->turn.end; at < end; at++)
        marks[at] = (marks[at] & ~OWN_MARKS) | (marks[at] & OWN_MARKS) << EARLIER;
    include(&watch->round, watch->turn.start, watch->turn.end);
    watch->turn = empty;
}

ACCELERATED(pass_lds_barrier, (Worker * worker), (worker)) {
    LdsWatch *watch = &worker->lds_watch;
    uint8_t *marks = worker->lds_marks.bytes;
    for (size_t at = watch->round.start, end = watch->round.end; at < end; at++)
        marks[at] &= UNWRITTEN | ARRIVING;
    watch->round = watch->overtaken_bytes = empty;
    for (unsigned i = 0; i < worker->wave_count; i++) {
        const LdsStores *stores = stores_of(&worker->waves[i]);
        for (unsigned j = 0; j < stores->count; j++) {
            watch->overtaken = stores->entries[j].instruction;
            include(&watch->overtaken_bytes, stores->entries[j].start, stores->entries[j].end);
        }
    }
}

void start_watching_lds(Worker *worker) {
    memset(worker->lds_marks.bytes, UNWRITTEN, worker->launch->lds_bytes);
    worker->lds_watch = (LdsWatch){.turn = empty, .round = empty, .overtaken_bytes = empty};
    for (unsigned i = 0; i < worker->wave_count; i++)
        stores_of(&worker->waves[i])->count = 0;
}
