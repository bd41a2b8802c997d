/* Mutates manifests, makes their checksums right, and loads and runs them against the mock driver.
 * It generates with those that can, and does the same to their contexts' snapshots.
 * usage: fuzz MOCK_LIBRARY SEED COUNT BUNDLE...   The bundles are unsigned, raw and unaligned. */
#define _GNU_SOURCE

#include "common/packed.h"
#include "mock_driver.h"
#include "random.h"
#include "runtime/support/error.h"
#include "runtime/support/sha256.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROOM = 1 << 16, MAX_PORTS = 8, MAX_SECONDS = 10, MAX_CALLS = 500, MAX_SEEDS = 16 };

typedef struct {
    const uint8_t *start;
    size_t bytes;
} span;

typedef struct {
    uint8_t file[ROOM];
    span manifest, blobs;
    span values[ROOM / 8]; /* Every msgpack value in the manifest that is not a key. */
    size_t value_count;
} seed;

static void list_values(seed *owner, const uint8_t *start, const uint8_t *limit) {
    packed value = packed_read(start, limit);
    owner->values[owner->value_count++] = (span){start, (size_t)(packed_end(value) - start)};
    const uint8_t *at = value.body;
    for (size_t i = 0; i < value.length && (value.type == PACKED_ARRAY || value.type == PACKED_MAP);
         i++) {
        if (value.type == PACKED_MAP) at = packed_end(packed_read(at, limit));
        list_values(owner, at, limit);
        at = packed_end(packed_read(at, limit));
    }
}

static void read_seed(seed *result, const char *path) {
    FILE *file = fopen(path, "rb");
    const uint8_t *at = result->file, *end = at + fread(result->file, 1, ROOM, file);
    fclose(file);
    for (int object = 0; object < 3; object++)
        at = packed_end(packed_read(at, end));
    const uint8_t *rest = packed_end(packed_read(at, end));
    result->manifest = (span){at, (size_t)(rest - at)};
    result->blobs = (span){rest, (size_t)(end - rest)};
    list_values(result, at, end);
}

static span edgy_integer(void) {
    static const int64_t EDGES[] = {0,         1,
                                    2,         4,
                                    16,        64,
                                    255,       1000,
                                    4096,      65535,
                                    INT32_MAX, 1ll << 32,
                                    1 << 24,   1 << 20,
                                    1ll << 48, INT64_MAX - 1,
                                    -2,        INT64_MIN + 1};
    static uint8_t data[9];
    int64_t value = EDGES[pick(COUNT_OF(EDGES))] + ((int64_t)pick(3) - 1);
    data[0] = value < 0 ? 0xd3 : 0xcf;
    for (int i = 0; i < 8; i++)
        data[1 + i] = (uint8_t)((uint64_t)value >> (56 - 8 * i));
    return (span){data, sizeof data};
}

/* Mostly a value of the same type from any seed, since that gets past the first checks. */
static span replacement(span old, const seed *seeds, size_t seed_count) {
    packed_type type = packed_read(old.start, old.start + old.bytes).type;
    if (type == PACKED_INTEGER && pick(2)) return edgy_integer();
    for (;;) {
        const seed *donor = &seeds[pick(seed_count)];
        span other = donor->values[pick(donor->value_count)];
        if (packed_read(other.start, other.start + other.bytes).type == type || !pick(50))
            return other;
    }
}

/* Values are replaced from the back, so that the places of the earlier ones hold. */
static size_t mutate(uint8_t *data, const seed *from, const seed *seeds, size_t seed_count) {
    size_t bytes = from->manifest.bytes, untouched = bytes;
    memcpy(data, from->manifest.start, bytes);
    for (uint64_t changes = 1 + pick(3); changes; changes--) {
        span old = from->values[pick(from->value_count)];
        size_t at = (size_t)(old.start - from->manifest.start);
        if (at + old.bytes > untouched) continue;
        span new = replacement(old, seeds, seed_count);
        memmove(data + at + new.bytes, data + at + old.bytes, bytes - at - old.bytes);
        memcpy(data + at, new.start, new.bytes);
        bytes += new.bytes - old.bytes;
        untouched = at;
    }
    while (!pick(5))
        data[pick(bytes)] = (uint8_t)pick(256);
    return bytes;
}

static void write_sealed(int file, const uint8_t *manifest, size_t bytes, span blobs) {
    static const char HEADER[] = "\xa7gfxpack\x01\x83\xaasignatures\x90\xafmanifest_sha256\xc4\x20"
                                 "................................\xaemanifest_bytes\xcd..";
    static uint8_t whole[2 * ROOM];
    size_t start = sizeof HEADER - 1;
    memcpy(whole, HEADER, start);
    sha256_digest(manifest, bytes, whole + strcspn(HEADER, "."));
    whole[start - 2] = (uint8_t)(bytes >> 8), whole[start - 1] = (uint8_t)bytes;
    memcpy(whole + start, manifest, bytes);
    memcpy(whole + start + bytes, blobs.start, blobs.bytes);
    size_t total = start + bytes + blobs.bytes;
    if (pwrite(file, whole, total, 0) < 0 || ftruncate(file, (off_t)total)) abort();
}

/* Exactly the memory that the shape needs, so that the sanitizer sees any step past it. */
static void give_memory(gfxpack_tensor *tensor) {
    if (tensor->bytes > ROOM) tensor->bytes = ROOM;
    if (posix_memalign(&tensor->data, GFXPACK_ALIGNMENT, tensor->bytes)) abort();
    memset(tensor->data, 0, tensor->bytes);
    if (tensor->bytes) *(uint8_t *)tensor->data = (uint8_t)pick(4);
    tensor->memory = (gfxpack_memory)pick(3);
}

static bool run(gfxpack_context *context, const gfxpack_entry *entry) {
    gfxpack_tensor inputs[MAX_PORTS] = {0}, outputs[MAX_PORTS] = {0};
    size_t input_count = 0, output_count = 0;
    int64_t varying = (int64_t)pick(5);
    const gfxpack_tensor_info *info;
    while (input_count < MAX_PORTS && (info = gfxpack_entry_input(entry, input_count))) {
        gfxpack_tensor *input = &inputs[input_count++];
        *input = (gfxpack_tensor){
            .dtype = info->dtype, .rank = info->rank, .bytes = gfxpack_dtype_bytes(info->dtype)};
        for (uint32_t axis = 0; axis < info->rank; axis++) {
            input->shape[axis] = info->shape[axis] < 0 ? varying : info->shape[axis];
            input->bytes *= (uint64_t)input->shape[axis];
        }
        give_memory(input);
    }
    while (output_count < MAX_PORTS && gfxpack_entry_output(entry, output_count))
        output_count++;

    gfxpack_error error;
    gfxpack_describe_outputs(context, entry, inputs, input_count, outputs, output_count, &error);
    for (size_t i = 0; i < output_count; i++)
        give_memory(&outputs[i]);
    bool ran = !gfxpack_run(context, entry, inputs, input_count, outputs, output_count, &error);
    for (size_t i = 0; i < MAX_PORTS; i++)
        free(inputs[i].data), free(outputs[i].data);
    return ran;
}

/* The bytes of a saved context, and where each call of the writer ended. */
typedef struct {
    uint8_t data[ROOM];
    size_t ends[ROOM / 32], calls, bytes, read;
} snapshot;

static int write_snapshot(void *user, void *data, size_t bytes) {
    snapshot *to = user;
    if (bytes > ROOM - to->bytes || to->calls == COUNT_OF(to->ends)) return 1;
    memcpy(to->data + to->bytes, data, bytes);
    to->ends[to->calls++] = to->bytes += bytes;
    return 0;
}

static int read_snapshot(void *user, void *data, size_t bytes) {
    snapshot *from = user;
    if (bytes > from->bytes - from->read) return 1;
    memcpy(data, from->data + from->read, bytes);
    from->read += bytes;
    return 0;
}

/* After the header, pieces alternate with checksums, each of the last checksum and its piece. */
static void seal_snapshot(snapshot *saved) {
    static uint8_t chain[SHA256_BYTES + ROOM];
    memset(chain, 0, SHA256_BYTES);
    for (size_t i = 1; i < saved->calls; i += 2) {
        size_t bytes = saved->ends[i] - saved->ends[i - 1];
        memcpy(chain + SHA256_BYTES, saved->data + saved->ends[i - 1], bytes);
        sha256_digest(chain, SHA256_BYTES + bytes, saved->data + saved->ends[i]);
        memcpy(chain, saved->data + saved->ends[i], SHA256_BYTES);
    }
}

/* A piece is chosen first, since a state's data would otherwise take nearly every change. */
static void mutate_snapshot(snapshot *saved) {
    for (uint64_t changes = pick(4); changes; changes--) {
        size_t call = pick(saved->calls), start = call ? saved->ends[call - 1] : 0;
        size_t bytes = saved->ends[call] - start;
        size_t at = 4 * pick((pick(2) ? MIN(bytes, 24) : bytes) / 4 + 1);
        span number = edgy_integer();
        for (size_t i = 0; i < 8 && at + i < bytes; i++)
            saved->data[start + at + i] = number.start[8 - i];
    }
    if (pick(8)) seal_snapshot(saved);
    if (!pick(16)) saved->bytes = pick(saved->bytes);
}

static long generate(gfxpack_context *context) {
    static const int32_t IDS[] = {0, 1, 0, 1, 2};
    static const gfxpack_sampling SAMPLING = {1, 2, 0.5, 2};
    static const float SAMPLES[4];
    gfxpack_request request = {sizeof request, .sampling = pick(2) ? &SAMPLING : NULL};
    if (pick(8))
        request.prompt = (gfxpack_ids){IDS, 1 + pick(COUNT_OF(IDS))};
    else
        request.samples = SAMPLES, request.sample_count = COUNT_OF(SAMPLES);
    static const size_t SLOTS[] = {0, 1};
    size_t slot = !pick(4);
    long count = 0;
    int32_t tokens[COUNT_OF(SLOTS)];
    if (!pick(4)) gfxpack_context_truncate(context, slot, pick(3), NULL);
    if (gfxpack_generate(context, slot, &request, NULL)) return 0;
    for (uint64_t left = 1 + pick(3); left; left--)
        count += !gfxpack_next_tokens(context, SLOTS, tokens, slot + 1, NULL) && tokens[slot] >= 0;
    return count;
}

/* Whether a mutated snapshot of the context was taken. */
static bool copy(gfxpack_model *model, gfxpack_context *context) {
    static snapshot saved;
    saved.calls = saved.bytes = saved.read = 0;
    if (gfxpack_context_save(context, write_snapshot, &saved, NULL)) return false;
    mutate_snapshot(&saved);
    gfxpack_context *restored, *fork;
    if (gfxpack_context_restore(model, read_snapshot, &saved, &restored, NULL)) return false;
    if (!gfxpack_context_fork(restored, &fork, NULL)) run(fork, gfxpack_model_entry(model, 0));
    generate(restored);
    saved.calls = saved.bytes = 0;
    gfxpack_context_save(restored, write_snapshot, &saved, NULL);
    gfxpack_context_destroy(fork);
    gfxpack_context_destroy(restored);
    return true;
}

int main(int argc, char **argv) {
    static seed seeds[MAX_SEEDS];
    static uint8_t manifest[ROOM];
    size_t seed_count = (size_t)argc - 4;
    state += (uint64_t)atol(argv[2]);
    for (size_t i = 0; i < seed_count; i++)
        read_seed(&seeds[i], argv[4 + i]);
    char path[64];
    int file = memfd_create("bundle", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    strcpy(mock.processors[0], "sm_90");
    mock.skips_kernels = true, mock.max_bytes = ROOM, mock.failure = 719;

    long loaded = 0, ran = 0, generated = 0, restored = 0;
    for (long left = atol(argv[3]); left; left--) {
        alarm(MAX_SECONDS);
        const seed *from = &seeds[pick(seed_count)];
        write_sealed(file, manifest, mutate(manifest, from, seeds, seed_count), from->blobs);
        mock.integrated_devices = !pick(4);
        gfxpack_options options = {.struct_size = sizeof options,
                                   .device = "cuda",
                                   .driver_library = argv[1],
                                   .plain_launches = !pick(2)};
        gfxpack_model *model;
        gfxpack_context *context = NULL;
        gfxpack_error error;
        if (gfxpack_load(path, &options, &model, &error) == GFXPACK_OK) {
            loaded++;
            gfxpack_context_create(model, &context, &error);
        }
        const gfxpack_entry *entry;
        for (size_t i = 0; context && (entry = gfxpack_model_entry(model, i / 2)); i++) {
            /* A loop may rightly have two billion turns, so a driver's failure ends it. */
            mock.calls = 0, mock.failing_call = MAX_CALLS;
            ran += run(context, entry);
            mock.failing_call = 0;
        }
        if (context) {
            mock.calls = 0, mock.failing_call = MAX_CALLS;
            generated += generate(context) + generate(context);
            restored += copy(model, context);
            mock.failing_call = 0;
        }
        gfxpack_context_destroy(context);
        gfxpack_unload(model);
        if (mock.alive) abort();
    }
    printf("%ld %ld %ld %ld\n", loaded, ran, generated, restored);
}
