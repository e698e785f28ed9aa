// The output and its first two derivatives, as the chosen element moves. A sample is [x, value, slope, curvature].
import {byId, clamp, code, fill, html, onDrag, svg} from "./dom.js";
import {numberText} from "./format.js";

const HEIGHT = 168,
    LEFT = 50,
    RIGHT = 12,
    TOP = 12,
    BOTTOM = 24,
    MOST_NAMED_KINKS = 4;
const COLUMNS = [1, 2, 3];

// All the values, unless a few are so far out, as beside a pole, that the rest would look flat.
function rangeOf(values) {
    const sorted = values.filter(y => Math.abs(y) < 1e300).sort((a, b) => a - b);
    if (!sorted.length) return [-1, 1];
    const few = Math.floor(sorted.length * 0.05),
        spread = sorted.at(-1 - few) - sorted[few] || Infinity;
    const low = Math.max(sorted[0], sorted[few] - spread),
        high = Math.min(sorted.at(-1), sorted.at(-1 - few) + spread);
    const isFlat = high - low <= 1e-12 + 1e-5 * Math.abs(high);
    const margin = isFlat ? Math.max(1, Math.abs(high) / 2) : (high - low) / 10;
    return [low - margin, high + margin];
}

// A few round numbers in the range.
function ticksOf([low, high]) {
    const rough = (high - low) / 5,
        power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough),
        first = Math.ceil(low / step);
    return Array.from({length: Math.floor(high / step) - first + 1}, (_, i) => (first + i) * step);
}

// The samples in order, with null wherever the line must not be joined.
function strokesOf({samples, breaks}) {
    const inBreak = ([x]) => breaks.some(({left, right}) => left[0] <= x && x <= right[0]);
    const pieces = [
        ...samples.filter(sample => !inBreak(sample)).map(s => [s]),
        ...breaks.map(b => [b.left, null, b.right]),
    ];
    return pieces.sort((a, b) => a[0][0] - b[0][0]).flat();
}

function linePath(strokes, column, toX, toY) {
    let joined = false;
    return strokes
        .map(sample => {
            const y = Number(sample?.[column]),
                wasJoined = joined;
            joined = Number.isFinite(y);
            return joined ? `${wasJoined ? "L" : "M"}${toX(sample[0]).toFixed(1)},${toY(y).toFixed(1)}` : "";
        })
        .join("");
}

const diamond = (x, y) => svg("path", {class: "kink", d: `M${x - 5.5},${y}l5.5,-5.5 5.5,5.5 -5.5,5.5z`});

function drawChart(plot, strokes, column, reach, width) {
    const kinks = plot.breaks.filter(({kink}) => kink);
    const [low, high] = rangeOf(plot.samples.map(sample => Number(sample[column])));
    const right = width - RIGHT,
        bottom = HEIGHT - BOTTOM;
    const toX = x => LEFT + ((x / reach + 1) / 2) * (right - LEFT);
    const toY = y => clamp(bottom - ((y - low) / (high - low)) * (bottom - TOP), -1e4, 1e4);
    const shows = sample => Math.abs(sample[0]) <= reach && low <= sample[column] && sample[column] <= high;
    const dot = (sample, kind, r) =>
        shows(sample) && svg("circle", {class: kind, cx: toX(sample[0]), cy: toY(sample[column]), r});
    const limits = ({left, at, right}) =>
        [left, right].filter(side => !(Math.abs(toY(side[column]) - toY(at[column])) < 2));
    const upright = (x, kind) => svg("path", {class: kind, d: `M${toX(x)},${TOP}V${bottom}`});

    return svg(
        "svg",
        {viewBox: `0 0 ${width} ${HEIGHT}`, width, height: HEIGHT, "aria-hidden": true},
        ticksOf([low, high]).map(y => [
            svg("path", {class: y === 0 ? "axis" : "grid", d: `M${LEFT},${toY(y)}H${right}`}),
            svg("text", {x: LEFT - 6, y: toY(y) + 4, "text-anchor": "end"}, numberText(y)),
        ]),
        [-reach, -reach / 2, 0, reach / 2, reach].map(x => [
            upright(x, x === 0 ? "axis" : "grid"),
            svg("text", {x: toX(x), y: HEIGHT - 7, "text-anchor": "middle"}, numberText(x, 3)),
        ]),
        kinks.map(({at}) => upright(at[0], "kink-line")),
        svg(
            "svg",
            {y: TOP, height: bottom - TOP, viewBox: `0 ${TOP} ${width} ${bottom - TOP}`, width},
            svg("path", {class: `curve order-${column - 1}`, d: linePath(strokes, column, toX, toY)}),
        ),
        plot.breaks.flatMap(limits).map(side => dot(side, `limit order-${column - 1}`, 3)),
        kinks.map(({at}) => shows(at) && diamond(toX(at[0]), toY(at[column]))),
        dot(plot.here, "here-ring", 8.5),
        dot(plot.here, "here", 3.5),
    );
}

function describeKinks({breaks, complete}, name) {
    const kinks = breaks.filter(({kink}) => kink),
        unnamed = kinks.length - MOST_NAMED_KINKS;
    const byRule = new Map();
    for (const {at, rule} of kinks.slice(0, MOST_NAMED_KINKS))
        byRule.set(rule, [...(byRule.get(rule) ?? []), numberText(at[0])]);
    return [
        [...byRule].map(([rule, places]) =>
            html(
                "span",
                {class: "kink-note"},
                places.length > 1 ? "Kinks at " : "A kink at ",
                code(`${name} = ${places.join(", ")}`),
                `: ${rule ?? "the slope jumps"}. `,
            ),
        ),
        unnamed > 0 && `There are ${unnamed} more. `,
        complete
            ? !kinks.length && "No kink was found in this range."
            : "The curve is too rough to search all of it for kinks.",
    ];
}

// Returns the function that draws a plot. To drag on a chart sets the chosen element.
export function createPlots(choice, setValue) {
    const charts = [...document.querySelectorAll(".chart")];
    for (const chart of charts) {
        const follow = ({clientX}) => {
            const {left, width} = chart.getBoundingClientRect(),
                share = (clientX - left - LEFT) / (width - LEFT - RIGHT);
            setValue(choice.snap(clamp(2 * share - 1, -1, 1) * choice.reach));
        };
        onDrag(chart, press => {
            if (press.pointerType !== "touch") follow(press); // a finger may only be scrolling past
            return follow;
        });
    }

    return (plot, {loss, name, reach}) => {
        const strokes = strokesOf(plot),
            labels = [loss, `∂${loss}/∂${name}`, `∂²${loss}/∂${name}²`];
        COLUMNS.forEach((column, i) => {
            fill(charts[i], drawChart(plot, strokes, column, reach, charts[i].clientWidth));
            charts[i].parentElement.querySelector(".subject").textContent = labels[i];
            charts[i].parentElement.querySelector(".reading").textContent = `= ${numberText(plot.here[column])}`;
        });
        fill(byId("plot-subject"), "As ", code(name), ` goes from ${numberText(-reach)} to ${numberText(reach)}`);
        fill(byId("kinks"), describeKinks(plot, name));
    };
}
