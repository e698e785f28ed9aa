// dagre, on a thread of its own, as it takes seconds for a tangled tape. A call is [sizes, edges, rankdir].
import dagre from "dagre";

onmessage = ({data: [sizes, edges, rankdir]}) => {
    const graph = new dagre.graphlib.Graph().setGraph({rankdir, nodesep: 22, ranksep: 46, marginx: 12, marginy: 16});
    for (const [index, size] of sizes) graph.setNode(index, size);
    for (const [from, to] of edges) graph.setEdge(from, to, {});
    dagre.layout(graph);
    postMessage({
        ...graph.graph(),
        boxes: new Map(graph.nodes().map(index => [Number(index), graph.node(index)])),
        edges: graph.edges().map(edge => ({from: Number(edge.v), to: Number(edge.w), points: graph.edge(edge).points})),
    });
};
