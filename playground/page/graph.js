// The tape as a graph, which dagre lays out.
import {BackgroundWorker} from "./background.js";
import {byId, clamp, fill, svg} from "./dom.js";
import {entryText, tensorText} from "./format.js";

const CHARACTER = 7.3,
    LINE = 17,
    PADDING = 9,
    LABEL_CHARACTERS = 6,
    LONGEST_TITLE = 36,
    LONGEST_ROW = 30,
    MOST_ROWS = 4;
const ARROWHEAD = 7,
    NARROW = 560,
    TALLEST = 0.77, // of the window, just under the frame's limit
    LEAST_SCALE = 0.8,
    GREATEST_SCALE = 1.2;

function shortened(text, longest) {
    if (text.length <= longest) return text;
    const gap = text.lastIndexOf(", ", longest - 3);
    return gap > 0 ? `${text.slice(0, gap)}, …` : `${text.slice(0, longest - 1)}…`;
}

// A line for each row of a matrix.
function rowsOf(tensor) {
    const rows = tensorText(tensor, "\n ")
        .split("\n")
        .map(row => shortened(row, LONGEST_ROW));
    return rows.length > MOST_ROWS ? [...rows.slice(0, MOST_ROWS - 1), " …"] : rows;
}

// Each is shown as a word, as well as by a colour.
function marksOf(entry, gradient) {
    const values = [...entry.value.values, ...(gradient?.values ?? [])].map(Number);
    return [
        values.some(Number.isNaN) && "NaN",
        values.some(x => Math.abs(x) === Infinity) && "inf",
        entry.kink && "kink",
    ].filter(Boolean);
}

// A box has room for every gradient that it shows on the way, so that nothing moves from step to step.
function sizeOf(tape, index, steps) {
    const entry = tape[index],
        values = rowsOf(entry.value);
    const sums = steps
        .flatMap(step => step.terms)
        .filter(term => term.entry === index)
        .flatMap(term => rowsOf(term.sum));
    const longest = Math.max(4, ...[...values, ...sums].map(row => row.length));
    const characters = Math.max(shortened(entryText(tape, entry), LONGEST_TITLE).length, LABEL_CHARACTERS + longest);
    const lines = 1 + values.length * (entry.kind === "constant" ? 1 : 2);
    return {width: Math.ceil(characters * CHARACTER) + 2 * PADDING, height: lines * LINE + 2 * PADDING};
}

// An edge leaves and enters boxes along the graph's direction, and passes through dagre's points between them.
function route({rankdir, boxes}, edge) {
    const [along, across, length, breadth] =
        rankdir === "LR" ? ["x", "y", "width", "height"] : ["y", "x", "height", "width"];
    const between = edge.points.slice(1, -1),
        from = boxes.get(edge.from),
        to = boxes.get(edge.to);
    const port = (box, side, toward, clearance) => ({
        [along]: box[along] + side * (box[length] / 2 + clearance),
        [across]: box[across] + clamp((toward[across] - box[across]) / 3, -0.3 * box[breadth], 0.3 * box[breadth]),
    });
    const leaving = [0, ARROWHEAD].map(clearance => port(from, 1, between[0], clearance));
    const entering = [ARROWHEAD, 0].map(clearance => port(to, -1, between.at(-1), clearance));
    const points = [...leaving, ...(between.length > 1 ? between : []), ...entering];
    const at = ({x, y}) => `${x.toFixed(1)},${y.toFixed(1)}`;
    const bends = points.slice(1).map((point, i) => {
        const middle = {[along]: (points[i][along] + point[along]) / 2};
        return `C${at({...points[i], ...middle})} ${at({...point, ...middle})} ${at(point)}`;
    });
    return `M${at(points[0])}${bends.join("")}`;
}

function drawRows(label, rows, firstLine, kind) {
    const y = line => PADDING + (firstLine + line) * LINE + 13;
    return [
        svg("text", {class: "label", x: PADDING, y: y(0)}, label),
        rows.map((row, i) => svg("text", {class: kind, x: PADDING + LABEL_CHARACTERS * CHARACTER, y: y(i)}, row)),
    ];
}

function drawBadges(words, right) {
    return words.map(word => {
        const width = word.length * 6 + 12;
        right -= width + 3;
        return svg(
            "g",
            {class: `badge ${word}`, transform: `translate(${right},-8)`},
            svg("rect", {width, height: 15, rx: 7.5}),
            svg("text", {x: width / 2, y: 11}, word),
        );
    });
}

function drawBox(tape, index, {x, y, width, height}, {gradients, step}) {
    const entry = tape[index],
        gradient = gradients[index],
        title = entryText(tape, entry);
    const marks = marksOf(entry, gradient),
        values = rowsOf(entry.value);
    const role = {leaf: "input", constant: "constant"}[entry.kind];
    const classes = ["box", entry.kind, marks[0] ?? "", step?.entry === index ? "current" : ""].join(" ");
    return svg(
        "g",
        {class: classes, "data-name": entry.name, transform: `translate(${x - width / 2},${y - height / 2})`},
        svg(
            "title",
            {},
            `${title}\nvalue ${tensorText(entry.value)}`,
            gradient && `\ngradient ${tensorText(gradient)}`,
        ),
        svg("rect", {width, height, rx: entry.kind === "leaf" ? 2 : 9}),
        svg("text", {class: "title", x: PADDING, y: PADDING + 12}, shortened(title, LONGEST_TITLE)),
        drawRows("value", values, 1, "value"),
        entry.kind !== "constant" &&
            drawRows("grad", gradient ? rowsOf(gradient) : ["·"], 1 + values.length, "gradient"),
        drawBadges([...marks, role].filter(Boolean), width - 3),
    );
}

function drawEdge(layout, edge, {step}) {
    const carries = step?.entry === edge.to && step.terms.some(term => term.entry === edge.from);
    return svg("path", {class: carries ? "edge carries" : "edge", d: route(layout, edge)});
}

function scrollToBox(frame, box) {
    const outer = frame.getBoundingClientRect(),
        inner = box.getBoundingClientRect();
    frame.scrollBy(
        inner.x + inner.width / 2 - outer.x - outer.width / 2,
        inner.y + inner.height / 2 - outer.y - outer.height / 2,
    );
}

// Returns the function that draws a result, at a moment of its backward pass.
export function createGraph() {
    const frame = byId("graph-frame"),
        picture = byId("graph"),
        worker = new BackgroundWorker("layout-worker");
    let structure = null,
        sizes = new Map(),
        comingLayout = null,
        latest = 0;

    // While only the numbers change, a box never shrinks. So the graph stays still under a drag.
    function layoutOf({tape, steps}) {
        const shown = [...tape.keys()].filter(i => tape[i].kind !== "number");
        const edges = shown.flatMap(to => tape[to].inputs.filter(from => shown.includes(from)).map(from => [from, to]));
        const room = frame.offsetWidth < NARROW ? 0 : frame.offsetWidth / LEAST_SCALE;
        const newStructure = JSON.stringify([room, edges, tape.map(({name, op, value}) => [name, op, value.shape])]);
        if (newStructure !== structure) sizes = new Map();
        structure = newStructure;
        const grown = shown
            .map(i => [i, sizeOf(tape, i, steps)])
            .filter(([i, size]) => !(size.width <= sizes.get(i)?.width));
        for (const [i, size] of grown) sizes.set(i, size);
        if (grown.length) comingLayout = worker.call(sizes, edges, room);
        return comingLayout;
    }

    return async (result, moment) => {
        const turn = ++latest;
        frame.setAttribute("aria-busy", true);
        const layout = await layoutOf(result);
        if (turn !== latest) return;
        const {width, height, edges, boxes} = layout;
        const fit = Math.min((frame.clientWidth - 1) / width, (TALLEST * innerHeight) / height);
        const scale = clamp(fit, LEAST_SCALE, GREATEST_SCALE);
        picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
        picture.setAttribute("width", width * scale);
        picture.setAttribute("height", height * scale);
        fill(
            byId("graph-edges"),
            edges.map(edge => drawEdge(layout, edge, moment)),
        );
        fill(
            byId("graph-boxes"),
            [...boxes].map(([index, box]) => drawBox(result.tape, index, box, moment)),
        );
        if (moment.step) scrollToBox(frame, picture.querySelector(".current"));
        frame.setAttribute("aria-busy", false);
    };
}
