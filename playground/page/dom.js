// Making elements. Children are nodes or text, so nothing on the page is ever parsed as markup.

export const byId = id => document.getElementById(id);

const present = children => children.flat(Infinity).filter(child => child || child === 0);

function filled(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...present(children));
    return element;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
    filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const fill = (element, ...children) => element.replaceChildren(...present(children));

export const code = (text, kind = "") => html("code", {class: kind}, text);

// Text in which `this` is code.
export const prose = text => text.split("`").map((part, i) => (i % 2 ? code(part) : part));

// A button that has nothing to do keeps its place in the tab order, and so keeps the focus.
export const setEnabled = (button, enabled) => button.setAttribute("aria-disabled", !enabled);

export function onPress(button, act) {
    button.addEventListener("click", () => button.getAttribute("aria-disabled") === "true" || act());
}

// `begin` sees the press, and returns what to call with each move until the release, if anything.
export function onDrag(element, begin) {
    let move = null;
    element.addEventListener("pointerdown", event => {
        if (event.button !== 0) return;
        move = begin(event);
        if (move) element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", event => move?.(event));
    element.addEventListener("lostpointercapture", () => (move = null));
}

export function onWidthChange(element, act) {
    let width = 0;
    new ResizeObserver(() => {
        if (element.offsetWidth && element.offsetWidth !== width) requestAnimationFrame(act);
        width = element.offsetWidth;
    }).observe(element);
}

export const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
