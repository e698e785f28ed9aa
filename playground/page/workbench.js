// The view in which a student writes a program. Its text is the only state: a control edits the text, the engine
// runs it, and each part draws the latest result that had no mistake.
import {BackgroundWorker} from "./background.js";
import {Choice} from "./choice.js";
import {byId, code, fill, html, onPress, onWidthChange} from "./dom.js";
import {createEditor} from "./editor.js";
import {numberText} from "./format.js";
import {createGraph} from "./graph.js";
import {createInputs} from "./inputs.js";
import {createLessonCard} from "./lesson_card.js";
import {lessons} from "./lessons.js";
import {createPanels} from "./panels.js";
import {createStepper} from "./stepper.js";

function showLanguage({ops, limits}) {
    for (const [name, limit] of Object.entries(limits)) byId(`limit-${name}`).textContent = limit;
    fill(
        byId("ops"),
        Object.entries(ops)
            .sort()
            .map(([name, parameters]) => html("li", {}, code([html("b", {}, name), `(${parameters})`]))),
    );
}

// `bytes` is the engine's WebAssembly, and `onEdit()` is told of each change to the text.
export function createWorkbench(language, bytes, onEdit) {
    const newEngine = () => new BackgroundWorker("engine-worker", bytes);
    const view = byId("workbench"),
        engine = newEngine(),
        choice = new Choice();
    let good = null; // {source, result}
    let spans = null; // where the inputs' numbers are in the editor, or null while that is not known
    let lesson = null; // whose words are shown
    let nextChoice = null; // for the program that is being loaded

    const editor = createEditor(byId("editor"), language, run);
    const showLesson = createLessonCard(picked => load(picked.program));
    const showInputs = createInputs(choice, choose, setValue);
    const showPanels = createPanels(newEngine(), choice, setValue);
    const drawGraph = createGraph();
    const stepper = createStepper(moment => {
        drawGraph(good.result, moment);
        const isCurrent = good.source === editor.text();
        editor.showStep(isCurrent && moment.step ? good.result.tape[moment.step.entry].span : null);
    });

    function showChoice() {
        if (!good) return;
        choice.follow(good.result.inputs);
        showInputs(good.result);
        showPanels(good);
    }

    function choose(input, element) {
        choice.choose(input, element);
        showChoice();
    }

    // The engine may be a few edits behind, so this moves the spans as it moves the text.
    function setValue(value) {
        if (!spans?.length) return;
        const span = {...spans[choice.input][choice.element]};
        const text = numberText(value, 12),
            growth = text.length - (span.to - span.from);
        spans[choice.input].slice(choice.element).forEach((later, i) => {
            later.from += i > 0 ? growth : 0;
            later.to += growth;
        });
        choice.value = value;
        editor.replace(span, text);
    }

    function showMistake(mistake) {
        editor.showMistake(mistake);
        view.classList.toggle("outdated", Boolean(mistake));
        view.classList.toggle("blank", !good);
        byId("controls").disabled = Boolean(mistake);
    }

    function showResult(source, result) {
        good = {source, result};
        if (nextChoice) choice.reset(...nextChoice);
        nextChoice = null;
        // A lesson's words go when the input that they speak of does.
        if (lesson && !result.inputs.some(({name}) => name === lesson.subject)) showLesson((lesson = undefined));
        showChoice();
        stepper.show(result);
    }

    async function run(isValueEdit) {
        const source = editor.text();
        choice.isTyped = !isValueEdit;
        if (!isValueEdit) spans = null;
        view.setAttribute("aria-busy", true);
        onEdit();
        const result = await engine.call("tape", source);
        const isCurrent = source === editor.text();
        if (!result || !(isCurrent || spans)) return; // a drag shows each result that it gets, even a late one
        const newest = choice.value;
        if (!result.error) showResult(source, result);
        if (!isCurrent) {
            choice.value = newest; // so that a held key loses no step
            return;
        }
        spans = result.error ? null : result.inputs.map(input => input.spans);
        showMistake(result.error);
        view.setAttribute("aria-busy", false);
    }

    function load(source) {
        lesson = lessons.find(({program}) => program === source);
        showLesson(lesson);
        nextChoice = lesson?.plotted ?? [0, 0];
        editor.refresh();
        editor.load(source);
        run(false); // the editor tells of no change if the text was empty and still is
    }

    for (const [id, factor] of [
        ["zoom-in", 0.5],
        ["zoom-out", 2],
    ]) {
        onPress(byId(id), () => {
            choice.zoom(factor);
            showChoice();
        });
    }
    onWidthChange(byId("graph-frame"), () => {
        editor.refresh();
        stepper.redraw();
    });
    showLanguage(language);
    return {load, text: editor.text};
}
