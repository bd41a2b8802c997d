// Works out each lane's address, for every form of vector memory instruction.
#include "access.h"
#include "buffer.h"
#include "executors.h"
#include "numbers/integers.h"

INLINE void begin_access(const Wave *wave, const Instruction *instruction, Access *access) {
    const Operand *result = &instruction->result, *data = &instruction->sources[1];
    access->lanes = active_lanes(wave);
    access->bytes = instruction->operation->bytes;
    access->instruction = instruction;
    access->result = result->place == ABSENT ? NULL : vector_register(wave, result->index);
    access->data = data->place == ABSENT ? NULL : vector_register(wave, data->index);
}

// Adds a number to the address register, if the instruction has one.
INLINE void set_offsets(const Wave *wave, Access *access, uint32_t added) {
    const Operand *address = &access->instruction->sources[0];
    const uint32_t *values = vector_register(wave, address->index);
    uint32_t factor = address->place == ABSENT             ? 0
                      : access->instruction->scales_offset ? access->bytes
                                                           : 1;
    FOR_EACH_EIGHT(lane, wave->lanes) {
        WORDS(access->offsets + lane) = WORDS(values + lane) * factor + added;
    }
}

// Fetches 64-bit addresses. Those into GFX12.5's scratch hold their lane's number, which goes.
INLINE void fetch_pointers(const Wave *wave, const Instruction *instruction, Row *pointers) {
    const uint32_t *address = vector_register(wave, instruction->sources[0].index);
    uint32_t *lows = pointers->words, *highs = lows + wave->lanes;
    if (instruction->base.place == ABSENT) {
        FOR_EACH_EIGHT(lane, 2 * wave->lanes) WORDS(lows + lane) = WORDS(address + lane);
    } else {
        uint64_t factor = instruction->scales_offset ? instruction->operation->bytes : 1;
        for (unsigned lane = 0; lane < wave->lanes; lane++) {
            uint64_t pointer =
                read_scalar(wave, &instruction->base) + (int32_t)address[lane] * factor;
            lows[lane] = pointer;
            highs[lane] = pointer >> 32;
        }
    }
    if (wave->program->processor->generation == GFX125)
        for (unsigned lane = 0; lane < wave->lanes; lane++)
            if (highs[lane] & SCRATCH_APERTURE >> 32) highs[lane] ^= lane << 20;
}

// Takes the lanes in groups that lie within 2 GiB of one of them. Nearly always that is one group.
INLINE void access_by_pointers(Wave *wave, Access *access) {
    const Instruction *instruction = access->instruction;
    Row pointers;
    fetch_pointers(wave, instruction, &pointers);
    const uint32_t *lows = pointers.words, *highs = lows + wave->lanes;
    bool is_flat = instruction->operation->form == FORM_FLAT;
    for (uint64_t waiting = access->lanes; waiting;) {
        unsigned first = __builtin_ctzll(waiting);
        uint64_t pointer = join(lows[first], highs[first]), aperture = join(0, highs[first]);
        bool is_local = is_flat && (aperture == LDS_APERTURE || aperture == SCRATCH_APERTURE);
        uint64_t base = is_local ? aperture : pointer - 0x80000000, group = 0;
        uint32_t low = base, high = base >> 32, added = is_local ? instruction->immediate : 0;
        FOR_EACH_EIGHT(lane, wave->lanes) {
            Words borrows = (Words)(WORDS(lows + lane) < low);
            group |= compress_mask(WORDS(highs + lane) + borrows == high, lane);
            WORDS(access->offsets + lane) = WORDS(lows + lane) - low + added;
        }
        access->lanes = group & waiting;
        waiting &= ~group;
        if (!is_local)
            access_global(wave, access, base + instruction->immediate);
        else if (aperture == LDS_APERTURE)
            access_lds(wave, access);
        else
            access_scratch(wave, access);
    }
}

// The lanes in which `bytes` at the offset end at or before `limit`.
INLINE uint64_t lanes_within(const Wave *wave, const uint32_t *offsets, unsigned bytes,
                             uint32_t limit) {
    uint64_t within = 0;
    if (limit < bytes) return 0;
    FOR_EACH_EIGHT(lane, wave->lanes) {
        within |= compress_mask(WORDS(offsets + lane) <= limit - bytes, lane);
    }
    return within;
}

// Lanes that are out of range read zeros and write nothing.
INLINE void access_in_range(Wave *wave, Access *access, uint64_t base, uint64_t in_range) {
    uint64_t outside = access->lanes & ~in_range;
    const Operand *result = &access->instruction->result;
    uint32_t cleared = result->bits ? 0xffffu << result->shift : UINT32_MAX;
    access->lanes &= in_range;
    access_global(wave, access, base);
    for (unsigned i = 0; outside && access->result && 4 * i < access->bytes; i++)
        FOR_EACH_EIGHT(lane, wave->lanes) {
            WORDS(access->result + i * wave->lanes + lane) &=
                ~(expand_mask(outside, lane) & cleared);
        }
}

static void access_word_by_word(Wave *wave, const Access *access, uint64_t base, uint32_t limit) {
    for (unsigned i = 0; 4 * i < access->bytes; i++) {
        Access word = *access;
        word.bytes = 4;
        if (word.result) word.result += i * wave->lanes;
        if (word.data) word.data += i * wave->lanes;
        access_in_range(wave, &word, base + 4 * i,
                        lanes_within(wave, word.offsets, 4 * i + 4, limit));
    }
}

INLINE void access_buffer(Wave *wave, Access *access) {
    const Instruction *instruction = access->instruction;
    Buffer buffer = read_descriptor(wave, &instruction->base);
    uint64_t base = buffer.base;
    uint32_t skipped = read_scalar(wave, &instruction->scalar_offset);
    if (buffer.is_scratch && !instruction->has_index) {
        set_offsets(wave, access, (base + skipped) / wave->lanes + instruction->immediate);
        access_scratch(wave, access);
        return;
    }
    if (instruction->has_index || buffer.is_structured)
        fault(wave, instruction, "cannot be emulated: structured buffers are not implemented");
    uint32_t limit = buffer.size > skipped ? MIN(buffer.size - skipped, UINT32_MAX) : 0;
    set_offsets(wave, access, instruction->immediate);
    uint64_t in_range = lanes_within(wave, access->offsets, access->bytes, limit);
    uint64_t outside = access->lanes & ~in_range;
    if (outside && access->bytes > 4 && !is_atomic(access) &&
        outside & lanes_within(wave, access->offsets, 4, limit))
        access_word_by_word(wave, access, base + skipped, limit);
    else
        access_in_range(wave, access, base + skipped, in_range);
}

// Unless each lane has an LDS address, its data go to the next slot of 4 or 16 bytes after M0.
static void forward_to_lds(Wave *wave, const Instruction *instruction, const uint32_t *loaded,
                           uint64_t lanes) {
    Access access;
    begin_access(wave, instruction, &access);
    access.data = loaded;
    access.lanes = lanes;
    bool has_addresses = has_flag(instruction, ASYNCHRONOUS);
    if (!has_addresses) access.bytes = MAX(access.bytes, 4);
    const uint32_t *addresses = vector_register(wave, instruction->sources[2].index);
    uint32_t start = wave->scalars[REGISTER_M0] & 0x3fffc, slot = access.bytes == 4 ? 4 : 16;
    for (unsigned lane = 0; lane < wave->lanes; lane++)
        access.offsets[lane] =
            (has_addresses ? addresses[lane] : start + lane * slot) + instruction->immediate;
    access_lds(wave, &access);
}

// Hardware drops a store beyond LDS. That is an error here, except at the one address which
// compilers use in order to mask a lane.
INLINE uint64_t unmasked_lanes(const Wave *wave, const Operand *lds_address) {
    const uint32_t *addresses = vector_register(wave, lds_address->index);
    uint64_t unmasked = 0;
    FOR_EACH_EIGHT(lane, wave->lanes) {
        unmasked |= compress_mask(WORDS(addresses + lane) != INT32_MAX, lane);
    }
    return unmasked;
}

ACCELERATED(execute_memory, (Wave * wave, const Instruction *instruction), (wave, instruction)) {
    Form form = instruction->operation->form;
    Row loaded[2];
    Access access;
    begin_access(wave, instruction, &access);
    if (instruction->to_lds) {
        if (access.data) fault(wave, instruction, "cannot be emulated: only loads can go to LDS");
        access.result = loaded->words;
    }
    if (has_flag(instruction, ASYNCHRONOUS))
        access.lanes &= unmasked_lanes(wave, &instruction->sources[2]);
    uint64_t lanes = access.lanes;
    if (form == FORM_LDS) {
        if (!access.result) access.lanes &= unmasked_lanes(wave, &instruction->sources[0]);
        set_offsets(wave, &access, instruction->immediate);
        access_lds(wave, &access);
    } else if (form == FORM_BUFFER) {
        access_buffer(wave, &access);
    } else if (form == FORM_SCRATCH) {
        set_offsets(wave, &access, read_scalar(wave, &instruction->base) + instruction->immediate);
        access_scratch(wave, &access);
    } else if (instruction->base.place != ABSENT && wave->program->processor->generation < GFX125) {
        set_offsets(wave, &access, 0);
        access_global(wave, &access,
                      read_scalar(wave, &instruction->base) + instruction->immediate);
    } else {
        access_by_pointers(wave, &access);
    }
    if (instruction->to_lds) forward_to_lds(wave, instruction, loaded->words, lanes);
}

ACCELERATED(execute_lds_pair, (Wave * wave, const Instruction *instruction), (wave, instruction)) {
    unsigned bytes = instruction->operation->bytes;
    Access accesses[2];
    for (unsigned i = 0; i < 2; i++) {
        unsigned elements = instruction->immediate >> 8 * i & 255;
        begin_access(wave, instruction, &accesses[i]);
        set_offsets(wave, &accesses[i], elements * instruction->operation->parameter * bytes);
    }
    if (accesses[1].data)
        accesses[1].data = vector_register(wave, instruction->sources[2].index);
    else
        accesses[1].result += bytes / 4 * wave->lanes;
    access_lds(wave, &accesses[0]);
    access_lds(wave, &accesses[1]);
}
