// The game: the agent of examples/game chases the pointer, and learns once a frame.
import {byId, onPress} from "./dom.js";
import {checked, createLoop, createLossChart, createStage, showFigures} from "./stage.js";

const RADIUS = 0.055,
    FLAME = 0.2,
    TRAIL_FRAMES = 45;

function drawDisc(pen, [x, y], radius, colour) {
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fillStyle = colour;
    pen.fill();
}

function drawFloor(stage, pen) {
    pen.beginPath();
    for (let line = -1; line <= 1; line += 0.25) {
        pen.moveTo(line, -2);
        pen.lineTo(line, 2);
        pen.moveTo(-2, line);
        pen.lineTo(2, line);
    }
    pen.strokeStyle = stage.colour("line");
    pen.lineWidth = 0.003;
    pen.stroke();
}

function drawTrail(stage, pen, trail) {
    pen.strokeStyle = stage.colour("trail");
    trail.slice(1).forEach((point, i) => {
        pen.beginPath();
        pen.moveTo(...trail[i]);
        pen.lineTo(...point);
        pen.lineWidth = (RADIUS * (i + 1)) / trail.length;
        pen.stroke();
    });
}

// The flame points away from the thrust, and is as long as that is strong.
function drawAgent(stage, pen, {position, thrust}) {
    pen.save();
    pen.translate(...position);
    pen.rotate(Math.atan2(thrust[1], thrust[0]));
    pen.beginPath();
    pen.moveTo(-0.6 * RADIUS, 0.6 * RADIUS);
    pen.lineTo(-RADIUS - FLAME * Math.hypot(...thrust), 0);
    pen.lineTo(-0.6 * RADIUS, -0.6 * RADIUS);
    pen.fillStyle = stage.colour("triangles");
    pen.fill();
    drawDisc(pen, [0, 0], RADIUS, stage.colour("circles"));
    drawDisc(pen, [0.35 * RADIUS, 0], 0.3 * RADIUS, stage.colour("card"));
    pen.restore();
}

export function createGame(engine) {
    const view = byId("game-view"),
        gravity = byId("gravity");
    const stage = createStage(view.querySelector("canvas"), RADIUS),
        chart = createLossChart(view);
    let seed = 0,
        steps = 0,
        trail = [],
        bufferBytes = 0;
    const kibibytes = bytes => Math.ceil(bytes / 1024);

    function restart() {
        ({bufferBytes} = checked(view, engine.call("game_start", seed++)));
        [steps, trail] = [0, []];
        chart.clear();
        showFigures(view, {steps, loss: "–"});
    }

    onPress(view.querySelector(".restart"), restart);
    stage.cursor = [0.5, 0.5];
    restart();

    return createLoop(view, (seconds, isLearning) => {
        if (isLearning) {
            const {loss, peakBytes} = checked(view, engine.call("game_learn", gravity.valueAsNumber));
            chart.add(loss);
            showFigures(view, {
                steps: ++steps,
                loss,
                memory: `${kibibytes(peakBytes)} KiB of a static buffer of ${kibibytes(bufferBytes)} KiB`,
            });
        }
        const body = checked(view, engine.call("game_move", gravity.valueAsNumber, ...stage.cursor, seconds));
        trail = [...trail.slice(-TRAIL_FRAMES), body.position];
        showFigures(view, {distance: body.distance.toFixed(3), gravity: gravity.value});

        const pen = stage.begin(),
            pathColour = stage.colour("soft-ink");
        drawFloor(stage, pen);
        drawTrail(stage, pen, trail);
        for (const point of body.path) drawDisc(pen, point, 0.008, pathColour);
        drawAgent(stage, pen, body);
        stage.drawCursor(0.075);
    });
}
