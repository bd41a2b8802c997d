// Numbers of 8 bits or fewer. Each `to_` function rounds ties to even and saturates.

namespace narrow {

// Orders finite numbers by magnitude, in one instruction. Infinities and NaN wrap around to the
// lowest ranks: a model may hold them on purpose, and fp16 keeps them as they are.
DEVICE u32 rank(f32 x) {
    return (bit_cast<u32>(x) << 1) + (1u << 24);
}

DEVICE f32 watch_finite(f32 x, u32 &largest) {
    largest = __builtin_elementwise_max(largest, rank(x));
    return x;
}

DEVICE bool finite_overflowed(u32 largest) {
    return largest >= rank(65520.0f); // The least magnitude that rounds to infinity.
}

// Here an infinity counts as an overflow, and only NaN is passed over. That takes a GPU one
// instruction for both values: NVIDIA's works on the pair of halves that is stored anyway.
DEVICE f32 watch_pair(f32 a, f32 b, u32 &largest) {
#if defined(__NVPTX__)
    using Pair = vec<f16, 2>;
    Pair halves = __builtin_elementwise_abs(Pair{f16(a), f16(b)});
    largest = bit_cast<u32>(__builtin_elementwise_maxnum(bit_cast<Pair>(largest), halves));
#elif defined(__AMDGCN__)
    f32 with_a = __builtin_fmaxf(bit_cast<f32>(largest), __builtin_fabsf(a));
    largest = bit_cast<u32>(__builtin_fmaxf(with_a, __builtin_fabsf(b)));
#else
    u32 greater = __builtin_elementwise_max(rank(a) - 1, rank(b) - 1); // Infinity is now highest.
    largest = __builtin_elementwise_max(largest, greater);
#endif
    return a;
}

DEVICE bool pair_overflowed(u32 largest) {
#if defined(__NVPTX__)
    return (largest + 0x04000400) & 0x80008000;
#elif defined(__AMDGCN__)
    return bit_cast<f32>(largest) >= 65520.0f;
#else
    return largest >= rank(65520.0f) - 1;
#endif
}

DEVICE u32 low_bytes(u32 a, u32 b, u32 c, u32 d) {
#ifdef __AMDGCN__
    return __builtin_amdgcn_perm(b, a, 0x0c0c0400) | __builtin_amdgcn_perm(d, c, 0x04000c0c);
#else
    return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24;
#endif
}

// The addition rounds, and leaves the integer in the low bits.
template <int LOW, int HIGH> DEVICE u32 rounded(f32 x) {
    f32 clamped = math::detail::at_most(math::detail::at_least(x, f32(LOW)), f32(HIGH));
    return bit_cast<u32>(clamped + 0x1.8p23f);
}

template <int LOW, int HIGH> DEVICE u32 rounded_x4(f32 a, f32 b, f32 c, f32 d) {
#ifdef __NVPTX__
    // The assembler makes one instruction of each pack and its two conversions.
    auto pair = [](f32 low, f32 high, u32 above) {
        i32 first = __nvvm_f2i_rn(low), second = __nvvm_f2i_rn(high);
        if constexpr (LOW < 0)
            asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(second), "r"(first));
        else
            asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(second), "r"(first));
        return above;
    };
    return pair(a, b, pair(c, d, 0));
#else
    return low_bytes(rounded<LOW, HIGH>(a), rounded<LOW, HIGH>(b), rounded<LOW, HIGH>(c),
                     rounded<LOW, HIGH>(d));
#endif
}

DEVICE i8 to_i8(f32 x) {
    return i8(rounded<-128, 127>(x));
}
DEVICE u8 to_u8(f32 x) {
    return u8(rounded<0, 255>(x));
}

DEVICE u32 to_i8_x4(f32 a, f32 b, f32 c, f32 d) {
    return rounded_x4<-128, 127>(a, b, c, d);
}
DEVICE u32 to_u8_x4(f32 a, f32 b, f32 c, f32 d) {
    return rounded_x4<0, 255>(a, b, c, d);
}

// NVIDIA converts bytes at an eighth of its rate, so there they become the low bits of 2^23.
template <class T, int NUMBER> DEVICE f32 from_byte(u32 word) {
#ifdef __NVPTX__
    constexpr u32 shift = T(-1) < 0 ? 128 : 0;
    u32 lifted = __nvvm_prmt(0x4b000000, word ^ shift * 0x01010101, 0x3214 + NUMBER);
    return bit_cast<f32>(lifted) - (0x1p23f + shift);
#elif IS_CPU
    return bit_cast<vec<T, 4>>(word)[NUMBER]; // Which clang joins into one conversion of a vector.
#else
    return T(word >> 8 * NUMBER);
#endif
}

// The two fp8 formats with four exponent bits. FNUZ uses the bits of negative zero for NaN.
template <bool FNUZ> struct Float8 {
    static constexpr bool in_hardware = FNUZ ? HAS_FLOAT8_E4M3FNUZ : HAS_FLOAT8_E4M3FN;
    static constexpr f32 largest = FNUZ ? 240 : 448, least_normal = FNUZ ? 0x1p-7f : 0x1p-6f;
    static constexpr f32 bias = FNUZ ? 0x1p119f : 0x1p120f; // From this exponent's to fp32's.
    static constexpr u32 not_a_number = FNUZ ? 0x80 : 0x7f;
};

template <bool FNUZ> DEVICE f32 decoded(u32 bits) {
    if constexpr (Float8<FNUZ>::in_hardware) {
#if defined(__NVPTX__)
        u32 halves;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(bits)));
        return bit_cast<f16>(u16(halves));
#elif HAS_FLOAT8_E4M3FN || HAS_FLOAT8_E4M3FNUZ
        return __builtin_amdgcn_cvt_f32_fp8(bits, 0);
#endif
    }
    bool is_nan = (FNUZ ? bits : bits & 0x7f) == Float8<FNUZ>::not_a_number;
    f32 value = bit_cast<f32>((bits & 0x80) << 24 | (bits & 0x7f) << 20) * Float8<FNUZ>::bias;
    return is_nan ? math::detail::not_a_number<f32> : value;
}

DEVICE f32 from_f8(f8 bits) {
    return decoded<false>(bits);
}
DEVICE f32 from_f8z(f8z bits) {
    return decoded<true>(bits);
}

// The two formats with five exponent bits. The first is the upper byte of an fp16.
DEVICE f32 from_bf8(bf8 bits) {
    return bit_cast<f16>(u16(bits << 8));
}
DEVICE f32 from_bf8z(bf8z bits) {
    f32 value = bit_cast<f32>(u32(bits & 0x80) << 24 | u32(bits & 0x7f) << 21) * 0x1p111f;
    return bits == 0x80 ? math::detail::not_a_number<f32> : value;
}

template <bool FNUZ> DEVICE u32 encoded(f32 x) {
    using Format = Float8<FNUZ>;
    f32 magnitude = math::detail::at_most(math::abs(x), Format::largest);
    f32 power = bit_cast<f32>(bit_cast<u32>(magnitude) & 0x7f800000);
    f32 shifter = math::detail::at_least(power, Format::least_normal) * 0x1p20f;
    u32 bits = bit_cast<u32>((magnitude + shifter - shifter) * (1 / Format::bias)) >> 20;
    u32 sign = FNUZ && bits == 0 ? 0 : bit_cast<u32>(x) >> 31 << 7;
    return x != x ? Format::not_a_number : bits | sign;
}

template <bool FNUZ> DEVICE u32 encoded_x4(f32 a, f32 b, f32 c, f32 d) {
    if constexpr (Float8<FNUZ>::in_hardware) {
#if defined(__NVPTX__)
        u16 low, high;
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
        return bit_cast<u32>(vec<u16, 2>{low, high});
#elif HAS_FLOAT8_E4M3FN || HAS_FLOAT8_E4M3FNUZ
        auto clamped = [](f32 x) {
            constexpr f32 largest = Float8<FNUZ>::largest;
            return x != x ? x : __builtin_amdgcn_fmed3f(x, -largest, largest);
        };
        u32 low = __builtin_amdgcn_cvt_pk_fp8_f32(clamped(a), clamped(b), 0, false);
        return __builtin_amdgcn_cvt_pk_fp8_f32(clamped(c), clamped(d), low, true);
#endif
    }
    return low_bytes(encoded<FNUZ>(a), encoded<FNUZ>(b), encoded<FNUZ>(c), encoded<FNUZ>(d));
}

DEVICE f8 to_f8(f32 x) {
    return f8(encoded_x4<false>(x, 0, 0, 0));
}
DEVICE f8z to_f8z(f32 x) {
    return f8z(encoded_x4<true>(x, 0, 0, 0));
}
DEVICE u32 to_f8_x4(f32 a, f32 b, f32 c, f32 d) {
    return encoded_x4<false>(a, b, c, d);
}
DEVICE u32 to_f8z_x4(f32 a, f32 b, f32 c, f32 d) {
    return encoded_x4<true>(a, b, c, d);
}

DEVICE u8 nibble(u32 word, u32 place) {
#if IS_CPU && defined(__AVX2__)
    // All eight come from one vector, which clang would otherwise put together byte by byte.
    vec<u32, 8> shifted = word >> vec<u32, 8>{0, 16, 4, 20, 8, 24, 12, 28};
    asm("" : "+x"(shifted));
    if (__builtin_constant_p(place)) return shifted[place % 4 * 2 + place / 4] & 15;
#endif
    return word >> 4 * place & 15;
}

#if IS_CPU
// The word of the eight integers that start `skipped` into `first`. Each word has its even
// elements in its low half, and its odd ones in its high half.
DEVICE u32 unaligned_nibbles(u32 first, u32 second, u32 skipped) {
    u32 evens = first & 0xffff | second << 16, odds = first >> 16 | second & 0xffff0000;
    u32 low = skipped % 2 ? odds : evens, high = skipped % 2 ? evens : odds;
    return low >> skipped / 2 * 4 & 0xffff | high >> (skipped + 1) / 2 * 4 << 16;
}
#endif

DEVICE f32 from_u1(u1 bits) {
    return bits;
}
DEVICE f32 from_u2(u2 bits) {
    return bits;
}
DEVICE f32 from_u4(u4 bits) {
    return bits;
}
DEVICE f32 from_f4(f4 bits) {
#if IS_CPU
    // Without subnormal numbers, on which many CPUs are slow.
    u32 size = bits & 7, steps = __builtin_elementwise_min(size * 252, size + 252);
    return bit_cast<f32>(u32(bits & 8) << 28 | steps << 22);
#else
    return bit_cast<f32>(u32(bits & 8) << 28 | u32(bits & 7) << 22) * 0x1p126f;
#endif
}
DEVICE f32 from_e8(e8 bits) {
    return bit_cast<f32>(bits ? u32(bits) << 23 : 1u << 22);
}

// A nibble in fp4, times a power of two.
DEVICE f32 scaled_f4(u32 word, u32 place, f32 scale) {
#if HAS_FLOAT4_E2M1FN && __has_builtin(__builtin_amdgcn_cvt_scalef32_pk_f32_fp4)
    vec<f32, 2> pairs[] = {__builtin_amdgcn_cvt_scalef32_pk_f32_fp4(word, scale, 0),
                           __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(word, scale, 1),
                           __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(word, scale, 2),
                           __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(word, scale, 3)};
    if (__builtin_constant_p(place)) return pairs[place / 2][place % 2];
#endif
    return from_f4(nibble(word, place)) * scale;
}

// Left to themselves, both compilers spend an instruction on each constant.
DEVICE u32 and_or(u32 word, u32 mask, u32 bits) {
#ifdef __NVPTX__
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
#else
#if WAVE_SIZE == 64
    // On GPUs with waves of 64, a three-operand instruction takes no literal and only one scalar.
    if (__builtin_constant_p(bits)) asm("" : "+v"(bits));
#endif
    return (word & mask) | bits;
#endif
}

template <class T, int N> struct Elements {
    T at[N];
};

// COUNT words of nibbles, from words in which several share each nibble, after `skipped` of those.
template <int BITS, int COUNT, class Words> DEVICE auto as_nibbles(Words packed, u32 skipped) {
    constexpr int SHARING = 4 / BITS;
    auto words = bit_cast<Elements<u32, sizeof(Words) / 4>>(packed);
    vec<u32, COUNT> repeated, shifts;
#pragma unroll
    for (int n = 0; n < COUNT; n++) {
        repeated[n] = words.at[n / SHARING];
        shifts[n] = (n % SHARING + skipped) * BITS;
    }
    vec<u32, COUNT> nibbles = repeated >> shifts & 0x11111111u * ((1u << BITS) - 1);
    if constexpr (COUNT == 1)
        return u32(nibbles[0]);
    else
        return nibbles;
}

// A word's low or high nibbles as bytes, with those of `high` put SHIFT bits above them.
template <int HALF, int SHIFT> DEVICE u32 joined_bytes(u32 low, u32 high) {
    u32 above = HALF ? high >> (4 - SHIFT) : high << SHIFT;
    u32 bytes = and_or(above, 0x03030303u << SHIFT, low >> 4 * HALF & 0x0f0f0f0f);
#ifdef __AMDGCN__
    asm("" : "+v"(bytes)); // Otherwise clang takes each byte from the two words on its own.
#endif
    return bytes;
}

// Setting the exponent bits of 1024 turns two nibbles into two fp16 numbers. In a word's odd pairs
// they count 16 times.
DEVICE vec<f16, 2> lifted_pair(u32 word, int pair) {
    u32 mask = pair % 2 ? 0x00f000f0 : 0x000f000f;
    return bit_cast<vec<f16, 2>>(and_or(word >> pair / 2 * 8, mask, 0x64006400));
}

// A word's nibbles, each as `(nibble - zero) * scale`. For a whole `zero` only the product rounds.
DEVICE vec<f16, 8> halves_of_nibbles(u32 word, f32 zero, f16 scale) {
    using Pair = vec<f16, 2>;
    Elements<Pair, 4> pairs;
#pragma unroll
    for (int n = 0; n < 4; n++) {
        Pair step = f16(n % 2 ? 0x1p-4f : 1), offset = f16(-zero);
        pairs.at[n] = math::fma(lifted_pair(word, n), step, offset - step * f16(1024)) * scale;
    }
    return bit_cast<vec<f16, 8>>(pairs);
}

// The sum of `x * (value - zero)`. A value is a nibble, with any one of `high` put `shift` bits
// above it. AMD's dot product adds in fp32. Elsewhere the products are added in fp16, scaled down
// so that these few cannot overflow. If all `x` are below 2 they are scaled up, to keep their
// digits.
template <class Words, class Halves>
DEVICE f32 dot_nibbles(Words packed, Halves halves, f32 zero, Words high = 0, u32 shift = 0) {
    using Pair = vec<f16, 2>;
    constexpr int count = sizeof(Words) / 4;
    auto words = bit_cast<Elements<u32, count>>(packed), more = bit_cast<decltype(words)>(high);
    auto x = bit_cast<Elements<Pair, 4 * count>>(halves);
    auto centred = [&](int n, f32 unit) {
        Pair lifted = lifted_pair(words.at[n / 4], n % 4);
        if (shift) {
            u32 above = n % 4 < 2 ? more.at[n / 4] << shift : more.at[n / 4] >> (8 - shift);
            u32 mask = 0x00030003u << (n % 2 * 4 + shift);
            lifted = bit_cast<Pair>(and_or(above, mask, bit_cast<u32>(lifted)));
        }
        Pair step = f16(n % 2 ? unit / 16 : unit), offset = f16(zero * -unit);
        return math::fma(lifted, step, offset - step * f16(1024));
    };
#if __has_builtin(__builtin_amdgcn_fdot2)
    f32 sum = 0;
#pragma unroll
    for (int n = 0; n < 4 * count; n++)
        sum = __builtin_amdgcn_fdot2(centred(n, 1), x.at[n], sum, false);
    return sum;
#else
    u32 all_bits = 0;
#pragma unroll
    for (int n = 0; n < 4 * count; n++)
        all_bits |= bit_cast<u32>(x.at[n]);
    bool is_small = !(all_bits & 0x40004000);
    f32 least = shift == 4 ? 0x1p-10f : 0x1p-8f, unit = is_small ? least * 0x1p13f : least;
    Pair sum = 0;
#pragma unroll
    for (int n = 0; n < 4 * count; n++)
        sum = math::fma(centred(n, unit), x.at[n], sum);
    return (f32(sum[0]) + f32(sum[1])) * (is_small ? 0x1p-13f / least : 1 / least);
#endif
}

} // namespace narrow
