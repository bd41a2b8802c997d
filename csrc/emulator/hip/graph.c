#include "graph.h"

#include "../support/arrays.h"
#include "capture.h"
#include "handles.h"
#include "lock.h"

#include <stdlib.h>
#include <string.h>

Graph *create_graph(void) {
    Graph *graph = calloc(1, sizeof *graph);
    if (graph) graph->references = 1;
    return graph;
}

Status add_node(Graph *graph, const Command *command, uint64_t lane, const Clock *after) {
    if (!grow_array(&graph->nodes, graph->node_count, sizeof(Node))) return out_of_memory();
    Node *node = &graph->nodes[graph->node_count++];
    *node = (Node){.command = *command, .lane = lane};
    if (command->kind == LAUNCH) {
        if (!(node->command.arguments = malloc(command->bytes + 1))) return out_of_memory();
        memcpy(node->command.arguments, command->arguments, command->bytes);
    }
    return merge_clock(&node->after, after, 0);
}

void release_graph(Graph *graph) {
    if (--graph->references) return;
    for (size_t i = 0; i < graph->node_count; i++) {
        free(graph->nodes[i].command.arguments);
        clear_clock(&graph->nodes[i].after);
    }
    free(graph->nodes);
    free(graph);
}

static Status destroy(HandleKind kind, void *handle) {
    HOLD_LOCK;
    Graph *graph;
    TRY(look_up(kind, handle, &graph));
    close_handle(handle);
    release_graph(graph);
    return SUCCESS;
}

EXPORTED Status hipGraphDestroy(void *handle) {
    return destroy(GRAPH, handle);
}
EXPORTED Status hipGraphExecDestroy(void *handle) {
    return destroy(EXECUTABLE_GRAPH, handle);
}

EXPORTED Status hipGraphInstantiateWithFlags(void **executable, void *handle,
                                             unsigned long long flags) {
    HOLD_LOCK;
    Graph *graph;
    TRY(require(executable));
    TRY(look_up(GRAPH, handle, &graph));
    if (flags) return fail(NOT_SUPPORTED, "the emulator takes no flags for a graph");
    TRY(open_handle(EXECUTABLE_GRAPH, graph, executable));
    graph->references++;
    return SUCCESS;
}

static Status run_node(const Node *node, const Clock *start, uint64_t tick_shift, Moment now) {
    Clock after = {0};
    Status status = merge_clock(&after, start, 0);
    if (status == SUCCESS) status = merge_clock(&after, &node->after, tick_shift);
    if (status == SUCCESS) status = run_command(&node->command, &after, now);
    clear_clock(&after);
    return status;
}

static Status replay(const Graph *graph, Stream *stream, const Clock *start) {
    uint64_t first_tick = take_ticks(graph->node_count);
    for (size_t i = 0; i < graph->node_count; i++) {
        Moment now = {graph->nodes[i].lane, first_tick + i};
        TRY(run_node(&graph->nodes[i], start, first_tick - 1, now));
        TRY(advance_clock(&stream->clock, now));
    }
    return SUCCESS;
}

EXPORTED Status hipGraphLaunch(void *executable, void *stream_handle) {
    HOLD_LOCK;
    Graph *graph;
    Stream *stream;
    TRY(look_up(EXECUTABLE_GRAPH, executable, &graph));
    TRY(find_stream(stream_handle, &stream));
    if (stream->capture)
        return invalidate(stream->capture, CAPTURE_UNSUPPORTED,
                          "a graph cannot be launched into a stream that is captured");
    TRY(wait_implicitly(stream));
    Clock start = {0};
    Status status = merge_clock(&start, &stream->clock, 0);
    if (status == SUCCESS) status = replay(graph, stream, &start);
    clear_clock(&start);
    return status;
}
