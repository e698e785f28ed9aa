// Walking the backward pass one op at a time, and saying what each step does.
import {byId, code, fill, html, onPress, setEnabled} from "./dom.js";
import {entryText, lossName, tensorText} from "./format.js";

// The gradients after so many steps, by entry of the tape, and the last of those steps.
function momentOf({tape, steps, seed}, taken) {
    const gradients = tape.map(() => null);
    gradients[tape.length - 1] = seed;
    for (const term of steps.slice(0, taken ?? steps.length).flatMap(step => step.terms))
        gradients[term.entry] = term.sum;
    return {gradients, step: taken ? steps[taken - 1] : null};
}

const ruleNote = (rule, ...place) => html("p", {class: "rule"}, html("b", {}, "Edge rule", place, ": "), `${rule}.`);

function describeTerm(tape, {entry, gradient, formula, adds, sum}) {
    return html(
        "li",
        {},
        code(tape[entry].name),
        " gets ",
        code(tensorText(gradient), "gradient"),
        ", which is ",
        code(formula, "formula"),
        adds && [". That makes ", code(tensorText(sum), "gradient"), " so far"],
        ".",
    );
}

function describeStep({tape}, step) {
    return [
        html(
            "p",
            {},
            code(entryText(tape, tape[step.entry]), "strong"),
            " receives ",
            code(`g = ${tensorText(step.g)}`, "gradient"),
            ".",
        ),
        html(
            "ul",
            {},
            step.terms.map(term => describeTerm(tape, term)),
            !step.terms.length && html("li", {}, "It passes nothing on."),
        ),
        step.rules.map(rule => ruleNote(rule)),
    ];
}

function describeWhole(result) {
    const {tape, steps, seed, name, value} = result;
    if (!seed)
        return html("p", {}, "No gradient leads from ", code(name), " to an input, so there is nothing to walk.");
    return [
        html(
            "p",
            {class: "hint"},
            value.shape.length > 0 && ["Backward starts from one number, so it takes the sum of ", code(name), ". "],
            "Each box has a value, and the gradient of ",
            code(lossName(result)),
            " by it.",
            steps.length > 0 && " Step backward to see where these gradients come from.",
        ),
        steps.flatMap(step => step.rules.map(rule => ruleNote(rule, " at ", code(tape[step.entry].name)))),
    ];
}

// `onMoment(moment)` is called whenever there is something new to draw.
export function createStepper(onMoment) {
    const next = byId("step-next"),
        undo = byId("step-undo"),
        whole = byId("step-whole");
    let result = null,
        taken = null; // null for the whole pass

    function go(to) {
        taken = to || null;
        const moment = momentOf(result, taken),
            count = result.steps.length;
        byId("step-count").textContent = taken ? `Step ${taken} of ${count}` : `${count} ${count === 1 ? "op" : "ops"}`;
        fill(byId("step"), moment.step ? describeStep(result, moment.step) : describeWhole(result));
        setEnabled(next, taken < count);
        setEnabled(undo, taken > 1);
        setEnabled(whole, taken > 0);
        onMoment(moment);
    }

    onPress(next, () => go(taken + 1));
    onPress(undo, () => go(taken - 1));
    onPress(whole, () => go(null));

    return {
        // It stays at its step if the pass still has the same ops, as when an input is dragged.
        show(newResult) {
            const ops = r => JSON.stringify(r?.steps.map(step => [r.tape[step.entry].name, r.tape[step.entry].op]));
            const same = ops(result) === ops(newResult);
            result = newResult;
            go(same ? taken : null);
        },
        redraw: () => result && go(taken),
    };
}
