// The editor, which is CodeMirror, with the program's mistake and the step of backward marked in it.
import CodeMirror from "codemirror/lib/codemirror.js";
import "codemirror/addon/edit/matchbrackets.js";
import "codemirror/addon/hint/show-hint.js";
import "codemirror/addon/mode/simple.js";
import {html} from "./dom.js";

CodeMirror.defineSimpleMode("tapeline", {
    start: [
        {regex: /#.*/, token: "comment"},
        {regex: /(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:inf|nan|NaN|pi)\b/, token: "number"},
        {regex: /\w+(?=\s*\()/, token: "keyword"},
        {regex: /\w+/, token: "variable"},
    ],
});

const ends = ({line, from, to}) => [
    {line, ch: from},
    {line, ch: to},
];

function completions(view, ops) {
    const to = view.getCursor(),
        typed = view.getLine(to.line).slice(0, to.ch).match(/\w*$/)[0];
    const names = Object.keys(ops)
        .filter(name => name.startsWith(typed))
        .sort();
    const list = names.map(name => ({text: `${name}(`, displayText: `${name}(${ops[name]})`}));
    return {list, from: {line: to.line, ch: to.ch - typed.length}, to};
}

// Slides and web pages hold signs that only look like those of a keyboard.
const LOOK_ALIKES = [
    [/\p{Zs}/gu, " "],
    [/[\u200B\uFEFF]/g, ""],
    [/[−–]/g, "-"],
    [/[×·]/g, "*"],
    [/÷/g, "/"],
];

// Text that is far past the limit is cut off, as the editor would take long to lay it out. What is left is still
// past the limit, so that the engine refuses it.
function tidy(view, change, longest) {
    const kept = view.getValue().length - view.getRange(change.from, change.to).length,
        given = change.text.join("\n");
    const plain = LOOK_ALIKES.reduce((text, [odd, usual]) => text.replace(odd, usual), given);
    const text = plain.slice(0, Math.max(longest - kept, 0));
    if (text !== given) change.update?.(change.from, change.to, text.split("\n"));
}

// onChange is told whether the change came from `replace`.
export function createEditor(place, {ops, limits}, onChange) {
    const view = CodeMirror(place, {
        mode: "tapeline",
        lineNumbers: true,
        lineWrapping: true,
        matchBrackets: true,
        screenReaderLabel: "Program",
        extraKeys: {
            Tab: false,
            "Shift-Tab": false,
            "Ctrl-Space": () => view.showHint({hint: () => completions(view, ops)}),
        },
    });
    view.on("beforeChange", (_, change) => tidy(view, change, 2 * limits.characters + 2));
    view.on("changes", (_, changes) => onChange(changes.every(change => change.origin === "*value")));

    let mistakeMarks = [],
        stepMark = null;
    return {
        text: () => view.getValue(),
        refresh: () => view.refresh(),

        // Undo brings the old text back.
        load(text) {
            view.replaceRange(text, {line: 0, ch: 0}, {line: view.lineCount(), ch: 0});
            view.setCursor(0, 0);
        },

        // Edits in a row count as one for undo.
        replace: (span, text) => view.replaceRange(text, ...ends(span), "*value"),

        // Takes null when there is none.
        showMistake(mistake) {
            mistakeMarks.forEach(mark => mark.clear());
            mistakeMarks = [];
            if (!mistake) return;
            const span = mistake.span ?? {line: 0, from: 0, to: 0};
            const note = html(
                "p",
                {class: "mistake", role: "alert"},
                html("b", {}, `Line ${span.line + 1}: `),
                mistake.message,
            );
            const widget = view.addLineWidget(span.line, note, {handleMouseEvents: true});
            mistakeMarks = [widget, view.markText(...ends(span), {className: "mistaken"})];
            view.scrollTo(null, view.heightAtLine(span.line + 1, "local") - view.getScrollInfo().clientHeight + 16);
        },

        showStep(span) {
            stepMark?.clear();
            stepMark = span && view.markText(...ends(span), {className: "stepped"});
        },
    };
}
