// A graph: commands in the order of their capture, each with what it must wait for.
#pragma once

#include "command.h"

// Within a graph, node number i has the tick i + 1.
typedef struct {
    Command command;
    uint64_t lane;
    Clock after;
} Node;

typedef struct {
    Node *nodes;
    size_t node_count;
    size_t references; // A graph never changes, so its executable forms share it.
} Graph;

Graph *create_graph(void);
Status add_node(Graph *graph, const Command *command, uint64_t lane, const Clock *after);
void release_graph(Graph *graph);
