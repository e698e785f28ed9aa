// What the two demonstrations share: a square canvas from -1 to 1 with a cursor, a loop, and a chart of the loss.
import {clamp, onPress} from "./dom.js";
import {numberText} from "./format.js";

const KEY_MOVES = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1]};
const KEY_DISTANCE = 0.1,
    LONGEST_FRAME_SECONDS = 1 / 20,
    CHART_POINTS = 240;

// `margin` is the room around the square, in its own units.
export function createStage(canvas, margin = 0) {
    const pen = canvas.getContext("2d"),
        half = 1 + margin;
    const stage = {
        canvas,
        cursor: [0, 0], // the pointer or the arrow keys move it

        // Clears the canvas, and returns a pen that draws in the square's units, with y upward.
        begin() {
            const size = Math.round(canvas.clientWidth * devicePixelRatio),
                scale = size / 2 / half;
            if (canvas.width !== size) canvas.width = canvas.height = size;
            pen.setTransform(scale, 0, 0, -scale, size / 2, size / 2);
            pen.clearRect(-half, -half, 2 * half, 2 * half);
            pen.lineJoin = pen.lineCap = "round";
            return pen;
        },

        colour: name => getComputedStyle(canvas).getPropertyValue(`--${name}`),

        drawCursor(radius) {
            const [x, y] = stage.cursor;
            pen.beginPath();
            pen.arc(x, y, radius, 0, 2 * Math.PI);
            for (const [dx, dy] of Object.values(KEY_MOVES)) {
                pen.moveTo(x + 0.5 * radius * dx, y + 0.5 * radius * dy);
                pen.lineTo(x + 1.5 * radius * dx, y + 1.5 * radius * dy);
            }
            pen.strokeStyle = stage.colour("ink");
            pen.lineWidth = 0.008;
            pen.stroke();
        },
    };

    function follow({clientX, clientY}) {
        const {left, top, width, height} = canvas.getBoundingClientRect();
        stage.cursor = [(2 * (clientX - left)) / width - 1, 1 - (2 * (clientY - top)) / height].map(x =>
            clamp(x * half, -1, 1),
        );
    }
    canvas.addEventListener("pointerdown", follow);
    canvas.addEventListener("pointermove", follow);
    canvas.addEventListener("keydown", event => {
        const move = KEY_MOVES[event.key];
        if (!move) return;
        event.preventDefault();
        stage.cursor = stage.cursor.map((x, axis) => clamp(x + KEY_DISTANCE * move[axis], -1, 1));
    });
    return stage;
}

// Calls frame(seconds, isLearning) for each frame in which the view is shown. Returns what to call when that changes.
export function createLoop(view, frame) {
    const pause = view.querySelector(".pause");
    let isLearning = true,
        request = 0,
        last = null;
    onPress(pause, () => {
        isLearning = !isLearning;
        pause.textContent = isLearning ? "Pause learning" : "Resume learning";
    });

    function tick(now) {
        request = requestAnimationFrame(tick);
        frame(clamp((now - (last ?? now)) / 1000, 0, LONGEST_FRAME_SECONDS), isLearning);
        last = now;
    }
    return () => {
        cancelAnimationFrame(request);
        last = null;
        if (!view.hidden) request = requestAnimationFrame(tick);
    };
}

// The loss over the whole run. When the line has too many points, every other one goes.
export function createLossChart(view) {
    const line = view.querySelector(".loss-chart polyline");
    let losses, stride, count;
    const chart = {
        clear() {
            [losses, stride, count] = [[], 1, 0];
            line.setAttribute("points", "");
        },
        add(loss) {
            if (count++ % stride) return;
            losses.push(loss);
            if (losses.length > CHART_POINTS) [losses, stride] = [losses.filter((_, i) => i % 2 === 0), 2 * stride];
            const highest = Math.max(...losses) || 1,
                last = Math.max(losses.length - 1, CHART_POINTS / 2);
            line.setAttribute(
                "points",
                losses.map((y, i) => `${(100 * i) / last},${100 - (100 * y) / highest}`).join(" "),
            );
        },
    };
    chart.clear();
    return chart;
}

// Writes each figure to the element that has its name as data-figure.
export function showFigures(view, figures) {
    for (const [name, figure] of Object.entries(figures)) {
        const isExact = typeof figure === "string" || Number.isInteger(figure);
        view.querySelector(`[data-figure=${name}]`).textContent = isExact ? figure : numberText(figure, 3);
    }
}

// The answer, unless it is an error. That is shown, and ends the frame.
export function checked(view, answer) {
    if (!answer.error) return answer;
    view.querySelector("[role=status]").textContent = answer.error.message;
    throw new Error(answer.error.message);
}
