// The answers that are text: gradcheck's reports, and code.
import CodeMirror from "codemirror/lib/codemirror.js";
import "codemirror/addon/runmode/runmode.js";
import "codemirror/mode/clike/clike.js";
import {code, fill, html} from "./dom.js";
import {elementName} from "./format.js";

// `place` has a pre, and may have a link that saves its text.
export function showListing(place, text, isC = true) {
    CodeMirror.runMode(text, isC ? "text/x-csrc" : "null", place.querySelector("pre"));
    const link = place.querySelector("a[download]");
    if (link) link.href = `data:text/plain;charset=utf-8,${encodeURIComponent(text)}`;
}

// What a pass means, by the hardest kind of point that the check met. At the last three it proves little.
const PASSES = {
    smooth: ["passed", "Each agrees with its finite difference."],
    kink: ["passed", "One is at a kink, and lies between the slopes on its two sides."],
    infinity: ["passed", "An input is infinite, and the derivatives are the limits that they should be."],
    nan: ["undecided", "A value is NaN, so it has no slope to compare with."],
    unresolved: ["undecided", "The values are too large or too rough to show a slope."],
    steep: ["undecided", "A slope is infinite here, so an edge rule chose the derivative."],
};
const VERDICTS = {passed: ["✓", "pass"], undecided: ["?", "cannot all be judged"], failed: ["✗", "fail"]};

function describeCheck({passed, kind, message, input, element}, order, inputs) {
    const [verdict, meaning] = passed ? PASSES[kind] : ["failed"];
    const [mark, words] = VERDICTS[verdict];
    return html(
        "li",
        {class: verdict},
        html("b", {}, `${mark} ${["First", "Second"][order - 1]} derivatives ${words}. `),
        meaning,
        !passed && order === 2 && "These numbers are for the output times a weight. ",
        (!passed || order === 1) && [
            input >= 0 && [" The report is about ", code(elementName(inputs[input], element)), "."],
            html("samp", {}, message),
        ],
    );
}

export function showChecks(list, {checks}, inputs) {
    fill(
        list,
        checks.map((check, i) => describeCheck(check, i + 1, inputs)),
    );
}
