// The inputs with their gradients, and the controls that change one element.
import {byId, clamp, code, fill, html, onDrag, onPress} from "./dom.js";
import {elementName, lossName, numberText, tensorText} from "./format.js";

const PIXELS_PER_STEP = 4;
const KEY_STEPS = {ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10};
const KEY_MOVES = {ArrowRight: 1, ArrowLeft: -1};

// `choose(input, element)` picks an element, and `setValue(x)` writes to the one that is picked. Returns the
// function that shows a result.
export function createInputs(choice, choose, setValue) {
    const slider = byId("slider");
    let rows = [],
        shapes = null;
    const startValue = () => (Number.isFinite(choice.value) ? choice.value : 0);

    slider.addEventListener("input", () => setValue(choice.snap(slider.valueAsNumber * choice.step)));
    for (const button of document.querySelectorAll("[data-value]"))
        onPress(button, () => setValue(Number(button.dataset.value)));

    function createCell(input, index, element) {
        const cell = html("span", {
            class: "cell",
            role: "spinbutton",
            "aria-label": elementName(input, element),
        });
        cell.addEventListener("focus", () => choose(index, element));
        cell.addEventListener("keydown", event => {
            const cells = rows.flatMap(row => row.cells);
            if (event.key in KEY_MOVES) cells.at((cells.indexOf(cell) + KEY_MOVES[event.key]) % cells.length).focus();
            else if (event.key in KEY_STEPS) setValue(choice.snap(startValue() + KEY_STEPS[event.key] * choice.step));
            else return;
            event.preventDefault();
        });
        onDrag(cell, press => {
            choose(index, element);
            const start = startValue(),
                {step} = choice;
            let hasMoved = false;
            return move => {
                const rightOrUp = move.clientX - press.clientX + press.clientY - move.clientY;
                const steps = Math.trunc(rightOrUp / PIXELS_PER_STEP);
                hasMoved ||= steps !== 0;
                if (hasMoved) setValue(choice.snap(start + steps * step));
            };
        });
        return cell;
    }

    function createRow(input, index) {
        const cells = input.value.values.map((_, element) => createCell(input, index, element));
        const grid = html("span", {class: "cells"}, cells),
            label = code(""),
            gradient = code("", "gradient");
        grid.style.setProperty("--columns", input.value.shape.at(-1) ?? 1);
        const item = html(
            "li",
            {"data-input": input.name},
            html("span", {class: "assignment"}, code(`${input.name} =`), grid),
            html("span", {class: "derivative"}, label, gradient),
        );
        return {item, cells, label, gradient};
    }

    function showRow({cells, label, gradient}, input, index, loss) {
        label.textContent = `∂${loss}/∂${input.name} =`;
        gradient.textContent = tensorText(input.gradient, "\n ");
        cells.forEach((cell, element) => {
            cell.textContent = numberText(input.value.values[element]);
            cell.setAttribute("aria-valuetext", cell.textContent);
            const isChosen = index === choice.input && element === choice.element;
            cell.classList.toggle("chosen", isChosen);
            cell.tabIndex = isChosen ? 0 : -1; // so that Tab goes on to the controls with this one still chosen
        });
    }

    function showSlider() {
        byId("chosen-name").textContent = choice.name;
        slider.max = Math.floor(choice.reach / choice.step + 1e-9);
        slider.min = -slider.max;
        slider.value = Math.round(clamp(Number.isNaN(choice.value) ? 0 : choice.value / choice.step, -1e9, 1e9));
        slider.setAttribute("aria-valuetext", numberText(choice.value));
    }

    // The rows stay while the shapes do, so that a drag and the focus are not lost.
    return result => {
        const newShapes = JSON.stringify(result.inputs.map(({name, value}) => [name, value.shape]));
        if (newShapes !== shapes) {
            rows = result.inputs.map(createRow);
            fill(
                byId("inputs"),
                rows.map(row => row.item),
            );
        }
        shapes = newShapes;
        rows.forEach((row, i) => showRow(row, result.inputs[i], i, lossName(result)));
        byId("output").textContent = `${result.name} = ${tensorText(result.value)}`;
        byId("controls").hidden = !rows.length;
        byId("no-inputs").hidden = rows.length > 0;
        if (rows.length) showSlider();
    };
}
