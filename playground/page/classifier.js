// The classifier: the student places points, and the engine's network learns to tell the two kinds apart.
import {byId, onDrag, onPress} from "./dom.js";
import {checked, createLoop, createLossChart, createStage, showFigures} from "./stage.js";

const STEPS_PER_FRAME = 1,
    RADIUS = 0.026,
    SPACING = 0.09;
const CIRCLE = 0,
    TRIANGLE = 1,
    ERASER = 2;

// Ready sets of points, each [x, y, kind].
const spread = (count, place) => Array.from({length: count}, (_, i) => place(i / count, i % 2, i));
const polar = (radius, angle, kind) => [radius * Math.cos(angle), radius * Math.sin(angle), kind];
const PATTERNS = {
    spiral: () => spread(80, (t, kind) => polar(0.12 + 0.76 * t, 7 * t + Math.PI * kind, kind)),
    ring: () => spread(70, (t, kind, i) => polar(kind ? 0.38 * Math.sqrt(t) : 0.62 + 0.22 * t, 1.2 * i, kind)),
    corners: () =>
        spread(70, (t, _, i) => polar(0.2 + 0.7 * Math.sqrt(t), 2.4 * i)).map(([x, y]) => [x, y, Number(x * y > 0)]),
    none: () => [],
};

// The line on which the probability is 1/2, by marching squares.
function traceBoundary(pen, map, grid) {
    const at = index => (2 * index) / (grid - 1) - 1;
    for (let row = 0; row + 1 < grid; row++) {
        for (let column = 0; column + 1 < grid; column++) {
            const isAbove = offset => map[row * grid + column + offset] > 0.5;
            if (isAbove(0) === isAbove(1) && isAbove(0) === isAbove(grid) && isAbove(0) === isAbove(grid + 1)) continue;
            const corners = [
                [column, row],
                [column + 1, row],
                [column + 1, row + 1],
                [column, row + 1],
            ];
            let crossings = 0;
            corners.forEach(([x, y], i) => {
                const [nextX, nextY] = corners[(i + 1) % 4],
                    from = map[y * grid + x],
                    to = map[nextY * grid + nextX];
                if (from > 0.5 === to > 0.5) return;
                const share = (0.5 - from) / (to - from);
                pen[crossings++ % 2 ? "lineTo" : "moveTo"](at(x + share * (nextX - x)), at(y + share * (nextY - y)));
            });
        }
    }
}

function traceMark(pen, [x, y, kind], radius) {
    if (kind === CIRCLE) {
        pen.moveTo(x + radius, y);
        pen.arc(x, y, radius, 0, 2 * Math.PI);
        return;
    }
    pen.moveTo(x, y + 1.35 * radius);
    pen.lineTo(x - 1.2 * radius, y - 0.8 * radius);
    pen.lineTo(x + 1.2 * radius, y - 0.8 * radius);
    pen.closePath();
}

// Each side has its kind's colour, and a faint pattern of its shape.
function drawMap(stage, pen, map, shades) {
    const grid = shades.width,
        image = new ImageData(grid, grid),
        cell = 1 / (grid - 1);
    const colours = ["circles", "triangles"].map(name =>
        stage
            .colour(name)
            .match(/\w\w/g)
            .map(hex => parseInt(hex, 16)),
    );
    const pixels = image.data;
    map.forEach((p, i) => {
        pixels.set(colours[Number(p > 0.5)], 4 * i);
        pixels[4 * i + 3] = 130 * Math.abs(p - 0.5);
    });
    shades.getContext("2d").putImageData(image, 0, 0);
    pen.drawImage(shades, -1 - cell, -1 - cell, 2 + 2 * cell, 2 + 2 * cell);

    pen.beginPath();
    for (let row = 1; row < grid; row += 3)
        for (let column = 1; column < grid; column += 3)
            traceMark(pen, [2 * column * cell - 1, 2 * row * cell - 1, Number(map[row * grid + column] > 0.5)], 0.008);
    pen.fillStyle = stage.colour("faint-ink");
    pen.fill();

    pen.beginPath();
    traceBoundary(pen, map, grid);
    pen.strokeStyle = stage.colour("ink");
    pen.lineWidth = 0.007;
    pen.stroke();
}

function drawPoints(stage, pen, points) {
    pen.strokeStyle = stage.colour("card");
    pen.lineWidth = 0.012;
    ["circles", "triangles"].forEach((colour, kind) => {
        pen.beginPath();
        for (const point of points) if (point[2] === kind) traceMark(pen, point, RADIUS);
        pen.fillStyle = stage.colour(colour);
        pen.stroke();
        pen.fill();
    });
}

export function createClassifier(engine) {
    const view = byId("classifier-view"),
        status = view.querySelector("[role=status]");
    const stage = createStage(view.querySelector("canvas")),
        chart = createLossChart(view);
    const shades = document.createElement("canvas");
    let points = PATTERNS.spiral(),
        seed = 0,
        steps = 0,
        maxPoints = 0;

    function restart() {
        const sizes = checked(view, engine.call("classifier_start", seed++));
        maxPoints = sizes.maxPoints;
        shades.width = shades.height = sizes.grid;
        steps = 0;
        chart.clear();
    }

    const tool = () => Number(view.querySelector("[name=tool]:checked").value);
    const isNear = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY) < SPACING;

    function apply(kind) {
        const isFull = kind !== ERASER && points.length === maxPoints;
        status.textContent = isFull ? `There is room for ${maxPoints} points. Erase some first.` : "";
        if (kind === ERASER) points = points.filter(point => !isNear(point, stage.cursor));
        else if (!isFull) points.push([...stage.cursor, kind]);
    }

    onDrag(stage.canvas, () => {
        let last = stage.cursor;
        apply(tool());
        return () => {
            if (tool() !== ERASER && isNear(last, stage.cursor)) return;
            last = stage.cursor;
            apply(tool());
        };
    });
    stage.canvas.addEventListener("keydown", event => {
        const kinds = {enter: tool(), " ": tool(), c: CIRCLE, t: TRIANGLE, delete: ERASER, backspace: ERASER};
        const kind = kinds[event.key.toLowerCase()];
        if (kind === undefined || event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        apply(kind);
    });
    for (const button of view.querySelectorAll("[data-pattern]")) {
        onPress(button, () => {
            points = PATTERNS[button.dataset.pattern]();
            status.textContent = "";
            restart();
        });
    }
    onPress(view.querySelector(".restart"), restart);
    restart();

    return createLoop(view, (_, isLearning) => {
        const count = points.length,
            taken = isLearning && count ? STEPS_PER_FRAME : 0;
        engine.floats("classifier_points", 3 * count).set(points.flat());
        const {loss, right} = checked(view, engine.call("classifier_learn", count, taken));
        steps += taken;
        if (taken) chart.add(loss);
        showFigures(view, {steps, loss: count ? loss : "–", right: `${right} of ${count}`});

        const pen = stage.begin();
        if (count) drawMap(stage, pen, engine.floats("classifier_map", shades.width ** 2), shades);
        drawPoints(stage, pen, points);
        if (stage.canvas.matches(":focus-visible")) stage.drawCursor(0.05);
    });
}
