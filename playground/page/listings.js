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

export function showChecks(list, {checks}, inputs) {
    fill(
        list,
        checks.map(({passed, message, input, element}, i) =>
            html(
                "li",
                {class: passed ? "passed" : "failed"},
                html(
                    "b",
                    {},
                    `${passed ? "✓" : "✗"} ${["First", "Second"][i]} derivatives ${passed ? "pass" : "fail"}.`,
                ),
                input >= 0 && [" The report is about ", code(elementName(inputs[input], element)), "."],
                html("samp", {}, message),
            ),
        ),
    );
}
