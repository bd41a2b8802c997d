// Traces a few workgroups, replays them on the busiest unit, and extends that to the grid.
#include "timeline.h"

#include <math.h>
#include <stdlib.h>

#include "traffic.h"

enum { RESOURCES1_WGP_MODE = 1 << 29, LDS_GRANULE = 512 };

// Short workgroups get more samples and more rounds, up to about so many instructions.
enum { SAMPLED_STEPS = 1 << 17, LEAST_SAMPLES = 3, REPLAYED_STEPS = 1 << 17, MAX_ROUNDS = 8 };
enum { SURVEYED_GROUPS = 48 };

typedef struct {
    uint64_t number;
    size_t steps; // Of its first wave.
} SurveyedGroup;

Status check_constants(const Constants *gpu) {
#define X(name, least, most)                                                                       \
    if (!(gpu->name >= least && gpu->name <= most))                                                \
        return fail(INVALID_VALUE, "simulated time needs '%s' between %g and %g, not %g", #name,   \
                    (double)(least), (double)(most), gpu->name);
    TIMING_CONSTANTS(X)
#undef X
    if (gpu->line_bytes != 1u << __builtin_ctz(gpu->line_bytes))
        return fail(INVALID_VALUE, "simulated time needs 'line_bytes' to be a power of two");
    return SUCCESS;
}

static double round_up(double value, double granule) {
    return ceil(value / granule) * granule;
}

static unsigned resident_groups(const Simulation *simulation) {
    const Constants *gpu = simulation->gpu;
    const Program *program = simulation->launch->program;
    double registers = program->vector_count * MAX(program->lanes / gpu->wave_size, 1);
    unsigned per_simd = MIN(gpu->register_file / round_up(registers, gpu->register_granule),
                            gpu->max_waves_per_simd);
    unsigned waves = per_simd * (unsigned)gpu->simds_per_unit * simulation->cus;
    double lds_bytes = round_up(MAX(simulation->launch->lds_bytes, 1), LDS_GRANULE);
    double by_lds = gpu->lds_bytes_per_unit * simulation->cus / lds_bytes;
    return MAX(MIN(MIN(waves / simulation->waves_per_group, by_lds), MAX_RESIDENT_GROUPS), 1);
}

static void place_groups(Simulation *simulation) {
    const Launch *launch = simulation->launch;
    const Program *program = launch->program;
    Generation generation = program->processor->generation;
    bool is_paired = generation >= GFX10 && generation <= GFX12 &&
                     program->descriptor.resources1 & RESOURCES1_WGP_MODE;
    simulation->cus = is_paired ? 2 : 1;
    simulation->units = MAX(simulation->gpu->compute_units / simulation->cus, 1);
    simulation->waves_per_group = (volume(launch->block) - 1) / program->lanes + 1;
    simulation->groups = volume(launch->grid);
    simulation->groups_per_unit = (simulation->groups - 1) / simulation->units + 1;
    simulation->busy_units = (double)simulation->groups / simulation->groups_per_unit;
    simulation->resident_groups = MIN(resident_groups(simulation), simulation->groups_per_unit);
}

static size_t length_of(const Trace *trace) {
    return trace->step_count + trace->line_count;
}

static Status add_sample(Simulation *simulation, uint64_t group) {
    Trace trace, *place = &simulation->samples[simulation->sample_count++];
    bool has_ended = trace_workgroup(&simulation->tracer, simulation->launch, group, &trace);
    for (; place > simulation->samples && length_of(place - 1) < length_of(&trace); place--)
        place[0] = place[-1];
    *place = trace;
    if (has_ended) return SUCCESS;
    return fail(LAUNCH_FAILURE, "%s", worker_fault(simulation->tracer.worker)->message);
}

static int compare_lengths(const void *left, const void *right) {
    const SurveyedGroup *a = left, *b = right;
    if (a->steps != b->steps) return a->steps > b->steps ? 1 : -1;
    return (a->number > b->number) - (a->number < b->number);
}

// Lengths may repeat along the grid, as with each head of causal attention. Even steps could then
// meet only short workgroups, which steps of the golden ratio avoid. The shortest come first.
static void survey_lengths(Simulation *simulation, SurveyedGroup *survey) {
    const double golden_ratio = 0.6180339887498949;
    Launch probe = *simulation->launch;
    probe.runs_first_wave_only = true;
    probe.instruction_limit = simulation->samples->step_count;
    for (unsigned i = 0; i < SURVEYED_GROUPS; i++) {
        uint64_t number = fmod((i + 1) * golden_ratio, 1) * simulation->groups;
        Trace trace;
        trace_workgroup(&simulation->tracer, &probe, number, &trace);
        survey[i] = (SurveyedGroup){number, trace.step_count};
        free_trace(&trace);
    }
    qsort(survey, SURVEYED_GROUPS, sizeof *survey, compare_lengths);
}

// The first and last workgroups find the ends of each tensor. The other samples lie evenly between
// them: along the grid, or in the order of length if those two differ by more than a quarter.
// The last is often a ragged one, so the shortest sample does not stand for the others.
static Status take_samples(Simulation *simulation) {
    TRY(add_sample(simulation, 0));
    uint64_t affordable = SAMPLED_STEPS / simulation->samples->step_count;
    unsigned count = MIN(MIN(MAX(affordable, LEAST_SAMPLES), MAX_SAMPLES), simulation->groups);
    uint64_t last = simulation->groups - 1;
    if (last) TRY(add_sample(simulation, last));
    bool goes_by_length = count < simulation->groups && 4 * simulation->samples[1].step_count <
                                                            3 * simulation->samples->step_count;
    SurveyedGroup survey[SURVEYED_GROUPS];
    if (goes_by_length) survey_lengths(simulation, survey);
    for (unsigned i = 1; i + 1 < count; i++)
        TRY(add_sample(simulation, goes_by_length ? survey[SURVEYED_GROUPS * i / (count - 1)].number
                                                  : last * i / (count - 1)));
    bool are_alike = length_of(&simulation->samples[count / 2]) == length_of(simulation->samples);
    simulation->typical_count = count - (count < simulation->groups && are_alike);
    return SUCCESS;
}

// Two replays end in the same tail. The longer one has more full rounds, which gives their time.
static Status replay_busiest_unit(const Simulation *simulation, Replay *replay, Time *clocks) {
    uint64_t all = simulation->groups_per_unit, resident = simulation->resident_groups;
    uint64_t affordable = REPLAYED_STEPS / (resident * simulation->samples->step_count);
    uint64_t stride = MIN(MAX(affordable, 1), MAX_ROUNDS) * resident;
    uint64_t few = stride + all % resident, more = few + stride;
    Replay shorter = {0};
    if (all <= few + more)
        more = all;
    else
        TRY(replay_groups(simulation, few, &shorter));
    TRY(replay_groups(simulation, more, replay));
    *clocks = replay->clocks + MAX(replay->clocks - shorter.clocks, 0) * (all - more) / stride;
    return SUCCESS;
}

static Timeline timeline_of(const Simulation *simulation, const Replay *replay, Time clocks) {
    const Constants *gpu = simulation->gpu;
    double busy = simulation->busy_units / simulation->units;
    // The matrix pipes draw so much power that the clock falls as their use rises.
    double matrix_use = busy * replay->spent[ON_matrix] / replay->clocks;
    double clock_mhz = gpu->clock_mhz * (1 - matrix_use * (1 - gpu->matrix_clock_share));
    double running = clocks / clock_mhz / 1e6, seconds = running + gpu->launch_ns / 1e9;
    double share_of_clock = running / seconds / replay->clocks;
    Timeline timeline = {
        .seconds = seconds,
        .clock_mhz = clock_mhz,
        .waves_per_simd = simulation->resident_groups * simulation->waves_per_group /
                          (gpu->simds_per_unit * simulation->cus),
        .instructions = (double)simulation->samples->step_count * simulation->groups,
    };
    for (Activity each = 0; each < ACTIVITY_COUNT; each++)
        timeline.shares[each] = MAX(replay->spent[each], 0) * share_of_clock * busy;
    timeline.shares[ON_idle] += running / seconds * (1 - busy);
    timeline.shares[ON_launch] = 1 - running / seconds;
    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        timeline.use[each] = replay->busy[each] * share_of_clock;
    return timeline;
}

Status simulate_launch(const Constants *gpu, const Launch *launch, double working_set_bytes,
                       Worker *worker, Timeline *timeline) {
    Simulation simulation = {gpu, launch, .tracer = {worker, .line_bytes = gpu->line_bytes}};
    Replay replay;
    Time clocks;
    place_groups(&simulation);
    Status status = take_samples(&simulation);
    if (status == SUCCESS) status = estimate_traffic(&simulation, working_set_bytes);
    if (status == SUCCESS) status = replay_busiest_unit(&simulation, &replay, &clocks);
    if (status == SUCCESS) *timeline = timeline_of(&simulation, &replay, clocks);
    for (unsigned i = 0; i < simulation.sample_count; i++)
        free_trace(&simulation.samples[i]);
    return status;
}
