// Scalar arithmetic, and the formulas of atomics, which have the same shape.
#include <stdlib.h>

#include "executors.h"
#include "numbers/types.h"

#define SCC wave->scalars[REGISTER_SCC]
#define EXEC scalar_pair(wave, REGISTER_EXEC)
#define FORMULA(function, d, a_type, b_type, c_type, value)                                        \
    uint64_t function(UNUSED Wave *wave, uint64_t a_bits, uint64_t b_bits, uint64_t c_bits) {      \
        UNUSED a_type##_Value a = a_type##_decode(a_bits);                                         \
        UNUSED b_type##_Value b = b_type##_decode(b_bits);                                         \
        UNUSED c_type##_Value c = c_type##_decode(c_bits);                                         \
        return d##_encode(value);                                                                  \
    }
#define SCALAR(name, d, a, b, c, flags, value) FORMULA(scalar_##name, d, a, b, c, value)
#define ATOMIC(name, type, value) FORMULA(atomic_##name, type, type, type, type, value)
#include "../isa/atomics.def"
#include "../isa/scalar.def"

void execute_scalar(Wave *wave, const Instruction *instruction) {
    const Operation *operation = instruction->operation;
    const Operand *sources = instruction->sources;
    uint64_t value =
        operation->scalar(wave, read_scalar(wave, &sources[0]), read_scalar(wave, &sources[1]),
                          read_scalar(wave, &sources[2]));
    if (operation->flags & SETS_NONZERO) SCC = value != 0;
    if (operation->flags & (SAVES_EXEC | WRITES_EXEC)) {
        uint64_t old = EXEC;
        write_scalars(wave, REGISTER_EXEC, instruction->result.count, value);
        if (operation->flags & SAVES_EXEC) value = old;
    }
    write_scalar(wave, &instruction->result, value);
}
