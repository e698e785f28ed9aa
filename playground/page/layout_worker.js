// dagre, on a thread of its own, as it takes seconds for a tangled tape. A call is [sizes, edges, room].
import dagre from "dagre";

function layOut(sizes, edges, rankdir, ranksep) {
    const graph = new dagre.graphlib.Graph().setGraph({rankdir, ranksep, nodesep: 22, marginx: 12, marginy: 16});
    for (const [index, size] of sizes) graph.setNode(index, {...size});
    for (const [from, to] of edges) graph.setEdge(from, to, {});
    dagre.layout(graph);
    return {
        ...graph.graph(),
        boxes: new Map(graph.nodes().map(index => [Number(index), graph.node(index)])),
        edges: graph.edges().map(edge => ({from: Number(edge.v), to: Number(edge.w), points: graph.edge(edge).points})),
    };
}

// From left to right if that is at most `room` wide, and otherwise downward.
onmessage = ({data: [sizes, edges, room]}) => {
    const across = room > 0 && layOut(sizes, edges, "LR", 46);
    postMessage(across && across.width <= room ? across : layOut(sizes, edges, "TB", 32));
};
