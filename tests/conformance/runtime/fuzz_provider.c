/* Mutates all that the provider reads: attributes, options, keys, paths, the bundle's header with
 * its signatures, and the node's ports and tensors. What opens must be trusted, and must be right.
 *
 * usage: fuzz_provider SEED COUNT
 * It runs in a folder with signed.gfxpack, signer.pub, stranger.pub, and links: `inner` to the
 * folder itself, and `outer` to a folder outside that has the bundle too. */
#define _GNU_SOURCE

#include "common/macros.h"
#include "mock_driver.h"
#include "mock_ort.h"
#include "random.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SECONDS = 10, DEVICE = 0, TRUSTED_KEYS, MODEL_PATH, LENGTH = 5 };

#define ANY_OF(...) (const char *[]){__VA_ARGS__}[pick(COUNT_OF(((const char *[]){__VA_ARGS__})))]

static mock_session session;
static text signer, stranger, bundle, header;

static void read_file(const char *path, text *result) {
    FILE *file = fopen(path, "rb");
    result->bytes = fread(result->data, 1, MAX_TEXT_BYTES, file);
    assert(feof(file));
    fclose(file);
}

static void write_file(const char *path, const text *first, const char *rest, size_t bytes) {
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    if (write(file, first->data, first->bytes) < 0 || write(file, rest, bytes) < 0 ||
        ftruncate(file, (off_t)(first->bytes + bytes)))
        abort();
    close(file);
}

static void insert(text *into, size_t at, const char *piece, size_t bytes) {
    if (into->bytes + bytes > MAX_TEXT_BYTES) return;
    memmove(into->data + at + bytes, into->data + at, into->bytes - at + 1);
    memmove(into->data + at, piece, bytes);
    into->bytes += bytes;
}

/* It adds no slash, so a path stays in the fuzzer's folder. */
static void mutate(text *changed) {
    char *data = changed->data;
    size_t at = pick(changed->bytes + 1), rest = changed->bytes - at, count = pick(rest + 1);
    const char *word = ANY_OF(":", ";", "=", "\r\n", "%s%n", ".", "\\", "\xff", "0", "99999999999",
                              "-----BEGIN PUBLIC KEY-----", "-----END PUBLIC KEY-----");
    switch (pick(6)) {
    case 0:
        if (rest && (data[at] = (char)pick(256)) == '/') data[at] = 0;
        break;
    case 1:
        memmove(data + at, data + at + count, rest - count + 1);
        changed->bytes -= count;
        break;
    case 2: insert(changed, at, word, strlen(word)); break;
    case 3:
        for (uint64_t copies = 1 + pick(2) * pick(80); copies; copies--)
            insert(changed, changed->bytes, data, at + rest);
        break;
    case 4: /* Around the longest path. */
        for (size_t bytes = 4080 + pick(24); changed->bytes < bytes;)
            insert(changed, changed->bytes, "a", 1);
        break;
    default:
        if (rest) data[at] ^= 1 << pick(8);
        if (data[at] == '/') data[at] = '+';
    }
}

static void change_path(text *path) {
    text_set(path, "");
    for (uint64_t left = pick(4) ? pick(4) : pick(2100); left; left--) {
        const char *part = left > 3 ? "./" : ANY_OF("./", "../", "/", "inner/", "outer/", "a/");
        insert(path, path->bytes, part, strlen(part));
    }
    insert(path, path->bytes, "signed.gfxpack", strlen("signed.gfxpack"));
}

/* Returns whether the signer's key may be among them. */
static bool change_keys(text *option) {
    bool is_signer = pick(2);
    *option = is_signer ? signer : stranger;
    if (pick(8)) mutate(option);
    if (pick(2)) return is_signer;
    write_file("key", option, "", 0);
    text_set(option, ANY_OF("key", "stranger.pub;key", ":key:", "key;absent", "inner"));
    if (!pick(3)) mutate(option);
    return is_signer;
}

/* Returns whether the signature is whole. */
static bool change_header(void) {
    static text changed;
    changed = header;
    mutate(&changed);
    write_file("changed.gfxpack", &changed, bundle.data + header.bytes,
               bundle.bytes - header.bytes);
    text_set(&session.attributes[EP_CACHE_CONTEXT], "changed.gfxpack");
    const char *signature = header.data + header.bytes - GFXPACK_SIGNATURE_BYTES;
    return memmem(changed.data, changed.bytes, signature, GFXPACK_SIGNATURE_BYTES);
}

static void change_ports(void) {
    mock_node *node = pick(2) ? &session.node : &session.fused;
    port_list *ports = pick(2) ? &node->inputs : &node->outputs;
    if (pick(2))
        ports->count = pick(MAX_PORTS + 1);
    else
        ports->names[pick(MAX_PORTS)] = ANY_OF("x", "count", "rest", "", NULL);
}

/* Returns whether the session may still open. */
static bool change_session(void) {
    text *attribute = &session.attributes[pick(ATTRIBUTES)], *settings = session.setting_values;
    switch (pick(9)) {
    case 0: pick(8) ? mutate(attribute) : text_set(attribute, NULL); break;
    case 1: change_path(&session.attributes[EP_CACHE_CONTEXT]); break;
    case 2: mutate(&session.setting_names[pick(MAX_SETTINGS)]); break;
    case 3:
        text_set(&settings[DEVICE], ANY_OF("auto", "hip:0", "cuda:0", "cpu:avx2:1", NULL));
        if (pick(2)) mutate(&settings[DEVICE]);
        break;
    case 4:
        text_set(&settings[MODEL_PATH], ANY_OF("model.onnx", "", NULL));
        text_set(&session.model_path, ANY_OF("model.onnx", ""));
        mutate(pick(2) ? &session.model_path : &settings[MODEL_PATH]);
        break;
    case 5:
        if (pick(8)) return change_header(), true;
        settings[TRUSTED_KEYS] = signer;
        return change_header();
    case 6: return change_keys(&settings[TRUSTED_KEYS]);
    case 7: change_ports(); break;
    default: session.output_types[pick(2)] = (gfxpack_dtype)pick(GFXPACK_INT2 + 2);
    }
    return true;
}

/* It counts x down to 0, and gives the first `count` of 2 * x. */
static bool run(bool has_its_ports) {
    static int32_t x[LENGTH] = {2, 3, 4, 5, 6};
    int64_t count = (int64_t)pick(LENGTH);
    gfxpack_tensor *inputs = session.inputs, *outputs = session.outputs;
    inputs[0] = (gfxpack_tensor){x, sizeof x, GFXPACK_HOST, GFXPACK_INT32, 1, {LENGTH}};
    inputs[1] = (gfxpack_tensor){&count, sizeof count, GFXPACK_HOST, GFXPACK_INT64};
    inputs[2] = inputs[3] = (gfxpack_tensor){&(bool){true}, 1, GFXPACK_HOST, GFXPACK_BOOL};
    gfxpack_tensor *changed = &inputs[pick(3)];
    switch (pick(8)) {
    case 0: changed->dtype = (gfxpack_dtype)pick(GFXPACK_INT2 + 2); break;
    case 1: changed->rank = (uint32_t)pick(2 * GFXPACK_MAX_RANK); break;
    case 2: changed->shape[0] = LENGTH + ((int64_t)1 << pick(63)); break;
    case 3: count = pick(2) ? -1 : (int64_t)32 << pick(58); break;
    }
    gfxpack_error error;
    if (session_run(&session, &error)) return false;
    if (!has_its_ports) return true;
    assert(outputs[0].dtype == GFXPACK_INT32 && outputs[1].dtype == GFXPACK_INT32);
    assert(outputs[0].shape[0] == LENGTH && outputs[1].shape[0] == count);
    for (int i = 0; i < LENGTH; i++)
        assert(((int32_t *)outputs[0].data)[i] == i &&
               (i >= count || ((int32_t *)outputs[1].data)[i] == 2 * x[i]));
    return true;
}

int main(int argc, char **argv) {
    state += (uint64_t)atol(argv[1]);
    read_file("signer.pub", &signer);
    read_file("stranger.pub", &stranger);
    read_file("signed.gfxpack", &bundle);
    static const char ONE_SIGNATURE[] = "signatures\x91\xc4\x40";
    const char *list = memmem(bundle.data, bundle.bytes, ONE_SIGNATURE, strlen(ONE_SIGNATURE));
    insert(&header, 0, bundle.data,
           (size_t)(list - bundle.data) + strlen(ONE_SIGNATURE) + GFXPACK_SIGNATURE_BYTES);
    strcpy(mock.processors[0], "sm_90");
    char *folder = realpath(".", NULL);

    long opened = 0, trusted = 0, ran = 0;
    for (long left = atol(argv[2]); left; left--) {
        alarm(MAX_SECONDS);
        session_describe(&session, "signed.gfxpack", "cuda");
        mock_node ports[] = {session.node, session.fused};
        bool may_open = change_session();
        gfxpack_error error;
        if (!session_open(&session, &error)) {
            assert(may_open && strncmp(session.logged.message + 1, folder, strlen(folder)) == 0);
            opened++;
            trusted += !session.setting_values[TRUSTED_KEYS].is_absent;
            bool has_its_ports = memcmp(&ports[0], &session.node, sizeof *ports) == 0 &&
                                 memcmp(&ports[1], &session.fused, sizeof *ports) == 0;
            ran += run(has_its_ports) + run(has_its_ports);
            session_close(&session);
        }
        assert(!mock.alive);
    }
    free(folder);
    printf("%ld %ld %ld\n", opened, trusted, ran);
}
