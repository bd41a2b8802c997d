// Instructions whose registers are chosen at run time, through M0.
#include "executors.h"

static void displace(const Wave *wave, const Instruction *instruction, Operand *operand,
                     uint32_t distance) {
    uint64_t limit = operand->place == IN_VECTOR ? wave->program->vector_count : REGISTER_VCC;
    if (!is_register(operand) || (uint64_t)operand->index + operand->count + distance > limit)
        fault(wave, instruction, "indexes past the kernel's registers, by %u", distance);
    operand->index += distance;
}

static void move_relative(Wave *wave, const Instruction *instruction, bool moves_result) {
    Instruction move = *instruction;
    move.operation = &operations[move.result.place == IN_VECTOR ? OP_v_mov_b32
                                 : move.result.count == 1       ? OP_s_mov_b32
                                                                : OP_s_mov_b64];
    displace(wave, instruction, moves_result ? &move.result : &move.sources[0],
             wave->scalars[REGISTER_M0]);
    move.operation->execute(wave, &move);
}

void execute_relative_source(Wave *wave, const Instruction *instruction) {
    move_relative(wave, instruction, false);
}

void execute_relative_result(Wave *wave, const Instruction *instruction) {
    move_relative(wave, instruction, true);
}

// Runs the instructions up to s_set_gpr_idx_off itself, which spares all others a test of the mode.
void execute_index_mode(Wave *wave, const Instruction *instruction) {
    if (is_operation(instruction, OP_s_set_gpr_idx_off)) return;
    uint32_t distance = read_scalar(wave, &instruction->sources[0]) & 255;
    uint32_t displaced = instruction->sources[1].constant & 15;
    uint32_t *m0 = &wave->scalars[REGISTER_M0];
    *m0 = (*m0 & ~0xf0ffu) | displaced << 12 | distance;
    while (wave->next->execute != execute_index_mode) {
        const Instruction *original = wave->next++;
        Form form = original->operation->form;
        if (form != FORM_VECTOR && form != FORM_PACKED) {
            Executor *execute = original->execute;
            if (form != FORM_SCALAR && execute != execute_wait && execute != execute_nothing)
                fault(wave, original, "cannot be emulated while registers are indexed");
            execute(wave, original);
            continue;
        }
        Instruction copy = *original;
        for (unsigned i = 0; i < 4; i++) {
            Operand *operand = i < 3 ? &copy.sources[i] : &copy.result;
            if (displaced >> i & 1 && operand->place == IN_VECTOR)
                displace(wave, original, operand, distance);
        }
        copy.execute(wave, &copy);
    }
}
