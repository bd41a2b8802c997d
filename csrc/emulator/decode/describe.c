// Prints a decoded instruction as the assembler spells it, so that tests can compare the two.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "decoder.h"

typedef struct {
    const Program *program;
    char *text;
    size_t capacity;
    const char *separator;
} Printer;

FORMATS(2) static void print(Printer *printer, const char *format, ...) {
    size_t used = strlen(printer->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(printer->text + used, printer->capacity - used, format, arguments);
    va_end(arguments);
}

static void print_range(Printer *printer, const char *file, unsigned first, unsigned count) {
    if (count == 1)
        print(printer, "%s%u", file, first);
    else
        print(printer, "%s[%u:%u]", file, first, first + count - 1);
}

static void print_scalar(Printer *printer, unsigned index, unsigned count) {
    const char *half = count == 2 ? "" : index % 2 ? "_hi" : "_lo";
    if (index == REGISTER_DISCARD)
        print(printer, "null");
    else if (index == REGISTER_SCC)
        print(printer, "src_scc");
    else if (index >= REGISTER_EXEC)
        print(printer, "exec%s", half);
    else if (index == REGISTER_M0)
        print(printer, "m0");
    else if (index >= REGISTER_TTMP)
        print_range(printer, "ttmp", index - REGISTER_TTMP, count);
    else if (index >= REGISTER_VCC)
        print(printer, "vcc%s", half);
    else if (index / 2 == 51 && printer->program->processor->generation == GFX9)
        print(printer, "flat_scratch%s", half);
    else
        print_range(printer, "s", index, count);
}

static void print_constant(Printer *printer, const Operand *operand) {
    static const char *const floats[] = {"0.5",  "-0.5", "1.0",  "-1.0",      "2.0",
                                         "-2.0", "4.0",  "-4.0", "0.15915494"};
    static const char *const apertures[] = {"shared_base", "shared_limit", "private_base",
                                            "private_limit"};
    unsigned code = operand->index;
    bool is_short_double = operand->type == TYPE_K64 && (uint32_t)operand->constant == 0;
    if (code == CODE_NULL)
        print(printer, "null");
    else if (code == CODE_LONG_LITERAL)
        print(printer, "0x%" PRIx64, operand->constant >> (is_short_double ? 32 : 0));
    else if (code == CODE_LITERAL)
        print(printer, "0x%" PRIx32,
              (uint32_t)(operand->constant >> (operand->type == TYPE_F64 ? 32 : 0)));
    else if (code >= CODE_FIRST_FLOAT)
        print(printer, "%s", floats[code - CODE_FIRST_FLOAT]);
    else if (code >= CODE_SHARED_BASE)
        print(printer, "src_%s", apertures[code - CODE_SHARED_BASE]);
    else if (code >= CODE_FLAT_SCRATCH)
        print(printer, "src_flat_scratch_base_%s", code == CODE_FLAT_SCRATCH ? "lo" : "hi");
    else
        print(printer, "%" PRId64, (int64_t)operand->constant);
}

static void start_operand(Printer *printer) {
    print(printer, "%s", printer->separator);
    printer->separator = ", ";
}

static void print_operand(Printer *printer, const Operand *operand) {
    if (operand->place == ABSENT) return;
    start_operand(printer);
    if (operand->place == CONSTANT)
        print_constant(printer, operand);
    else if (operand->place == IN_SCALAR)
        print_scalar(printer, operand->index, operand->count);
    else if (operand->is_accumulator)
        print_range(printer, "a", operand->index - printer->program->first_accumulator,
                    operand->count);
    else
        print_range(printer, "v", operand->index, operand->count);
}

static void print_or_off(Printer *printer, const Operand *operand) {
    print_operand(printer, operand);
    if (operand->place != ABSENT) return;
    start_operand(printer);
    print(printer, "off");
}

static void print_operands(Printer *printer, const Instruction *instruction) {
    const Operand *sources = instruction->sources;
    Form form = instruction->operation->form;
    if (form == FORM_BUFFER) {
        print_operand(printer, sources[1].place == ABSENT ? &instruction->result : &sources[1]);
        print_or_off(printer, &sources[0]);
        print_operand(printer, &instruction->base);
        print_operand(printer, &instruction->scalar_offset);
        return;
    }
    print_operand(printer, &instruction->result);
    if (form == FORM_SCALAR_MEMORY) {
        print_operand(printer, &instruction->base);
        print_operand(printer, &instruction->scalar_offset);
        if (instruction->scalar_offset.place == ABSENT)
            print(printer, ", %s0x%x", instruction->immediate < 0 ? "-" : "",
                  __builtin_abs(instruction->immediate));
    } else if (form == FORM_GLOBAL || form == FORM_SCRATCH) {
        print_operand(printer, &sources[2]);
        print_or_off(printer, &sources[0]);
        print_operand(printer, &sources[1]);
        print_or_off(printer, &instruction->base);
    } else {
        bool is_long_dual = printer->program->text[instruction->position + 3] == 0xcf;
        print_operand(printer, &instruction->carry);
        for (unsigned i = 0; i < (has_flag(instruction, ACCUMULATES) ? 2 : 3); i++)
            if (sources[i].type != TYPE_MASK || instruction->opcode->encoding != VOPD ||
                is_long_dual)
                print_operand(printer, &sources[i]);
        print_operand(printer, &instruction->base);
    }
}

// The assembler writes the prefix that holds the scales and the MFMA after it as one instruction.
static size_t describe_scaled(Printer *printer, const Instruction *scales) {
    Instruction product[2];
    decode_at(printer->program, scales->position + scales->length, 0, product);
    if (product->refusal || product->operation->form != FORM_MFMA) {
        print(printer, "no matrix instruction follows its scales");
        return 0;
    }
    print(printer, "v_mfma_scale_%s", product->opcode->mnemonic + strlen("v_mfma_"));
    print_operands(printer, product);
    print_operands(printer, scales);
    return scales->length + product->length;
}

size_t describe_instruction(const Program *program, uint64_t address, char *text, size_t capacity) {
    if (!capacity) return 0;
    Printer printer = {program, text, capacity, " "};
    uint64_t position = address - program->text_address;
    text[0] = '\0';
    if (position >= program->text_bytes) {
        print(&printer, "it lies outside the code");
        return 0;
    }
    Instruction decoded[2];
    unsigned count = decode_at(program, position, 0, decoded);
    const char *refusal = decoded[0].refusal ? decoded[0].refusal : decoded[count - 1].refusal;
    if (refusal) {
        print(&printer, "%s", refusal);
        return 0;
    }
    if (is_operation(decoded, OP_v_mfma_ld_scale_b32)) return describe_scaled(&printer, decoded);
    for (unsigned i = 0; i < count; i++) {
        print(&printer, "%s%s", i ? " :: " : "", decoded[i].opcode->mnemonic);
        printer.separator = " ";
        if (!has_flag(&decoded[i], BARE)) print_operands(&printer, &decoded[i]);
    }
    return decoded[0].length;
}
