#include "sha256.h"

#include <string.h>

enum { BLOCK_BYTES = 64 };

static const uint32_t ROUND_CONSTANTS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

typedef void (*block_function)(uint32_t state[8], const uint8_t *data, size_t blocks);

static uint32_t rotate(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

static uint32_t big_endian_word(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* The variables have the names that the standard gives them. */
static void absorb_portably(uint32_t state[8], const uint8_t *data, size_t blocks) {
    for (; blocks; blocks--, data += BLOCK_BYTES) {
        uint32_t w[64];
        for (int t = 0; t < 16; t++)
            w[t] = big_endian_word(data + 4 * t);
        for (int t = 16; t < 64; t++) {
            uint32_t sigma0 = rotate(w[t - 15], 7) ^ rotate(w[t - 15], 18) ^ w[t - 15] >> 3;
            uint32_t sigma1 = rotate(w[t - 2], 17) ^ rotate(w[t - 2], 19) ^ w[t - 2] >> 10;
            w[t] = w[t - 16] + sigma0 + w[t - 7] + sigma1;
        }
        uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
        uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 8
        for (int t = 0; t < 64; t++) {
            uint32_t sum1 = rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25);
            uint32_t sum0 = rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22);
            uint32_t t1 = h + sum1 + ((e & f) ^ (~e & g)) + ROUND_CONSTANTS[t] + w[t];
            uint32_t t2 = sum0 + ((a & b) ^ (a & c) ^ (b & c));
            h = g, g = f, f = e, e = d + t1;
            d = c, c = b, b = a, a = t1 + t2;
        }
        const uint32_t result[8] = {a, b, c, d, e, f, g, h};
        for (int i = 0; i < 8; i++)
            state[i] += result[i];
    }
}

#if defined(__x86_64__) && !defined(GFXPACK_PORTABLE_SHA256)
#include <cpuid.h>
#include <immintrin.h>

/* Hashing is most of a load's time, and these instructions make it several times faster. */
__attribute__((target("sha,ssse3"))) static void
absorb_with_sha_extension(uint32_t state[8], const uint8_t *data, size_t blocks) {
    const __m128i byte_swap = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i abef = _mm_set_epi32((int)state[0], (int)state[1], (int)state[4], (int)state[5]);
    __m128i cdgh = _mm_set_epi32((int)state[2], (int)state[3], (int)state[6], (int)state[7]);
    for (; blocks; blocks--, data += BLOCK_BYTES) {
        const __m128i abef_before = abef, cdgh_before = cdgh;
        __m128i w[16];
#pragma GCC unroll 16
        for (int t = 0; t < 16; t++) {
            if (t < 4) {
                w[t] = _mm_shuffle_epi8(_mm_loadu_si128((const void *)(data + 16 * t)), byte_swap);
            } else {
                __m128i partial = _mm_add_epi32(_mm_sha256msg1_epu32(w[t - 4], w[t - 3]),
                                                _mm_alignr_epi8(w[t - 1], w[t - 2], 4));
                w[t] = _mm_sha256msg2_epu32(partial, w[t - 1]);
            }
            __m128i four =
                _mm_add_epi32(w[t], _mm_loadu_si128((const void *)&ROUND_CONSTANTS[4 * t]));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, four);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(four, 8));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    uint32_t feba[4], hgdc[4];
    memcpy(feba, &abef, sizeof feba);
    memcpy(hgdc, &cdgh, sizeof hgdc);
    const uint32_t result[8] = {feba[3], feba[2], hgdc[3], hgdc[2],
                                feba[1], feba[0], hgdc[1], hgdc[0]};
    memcpy(state, result, sizeof result);
}

static block_function fastest_block_function(void) {
    unsigned eax, ebx, ecx, edx;
    bool has_sha = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_SHA);
    return has_sha ? absorb_with_sha_extension : absorb_portably;
}
#else
static block_function fastest_block_function(void) {
    return absorb_portably;
}
#endif

void sha256_digest(const void *data, size_t bytes, uint8_t digest[SHA256_BYTES]) {
    uint32_t state[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                         0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
    block_function absorb = fastest_block_function();
    absorb(state, data, bytes / BLOCK_BYTES);

    /* The message ends with a one bit, zeros, and its length in bits. */
    uint8_t tail[2 * BLOCK_BYTES] = {0};
    size_t left = bytes % BLOCK_BYTES;
    size_t tail_blocks = left + 9 > BLOCK_BYTES ? 2 : 1;
    memcpy(tail, (const uint8_t *)data + bytes - left, left);
    tail[left] = 0x80;
    for (size_t i = 0; i < 8; i++)
        tail[tail_blocks * BLOCK_BYTES - 1 - i] = (uint8_t)((uint64_t)bytes * 8 >> 8 * i);
    absorb(state, tail, tail_blocks);

    for (int i = 0; i < SHA256_BYTES; i++)
        digest[i] = (uint8_t)(state[i / 4] >> (24 - i % 4 * 8));
}

bool sha256_matches(const void *data, size_t bytes, const uint8_t expected[SHA256_BYTES]) {
    uint8_t digest[SHA256_BYTES];
    sha256_digest(data, bytes, digest);
    return memcmp(digest, expected, SHA256_BYTES) == 0;
}
