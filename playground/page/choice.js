// The element of an input that the slider moves and the plots sweep, and how far they reach on both sides of 0.
import {clamp} from "./dom.js";
import {elementName} from "./format.js";

// A reach is a power of two, so that the plots' samples include 0 and other round numbers.
const LEAST_REACH = 2 ** -10,
    GREATEST_REACH = 2 ** 1000;

export class Choice {
    input = 0;
    element = 0;
    reach = 4;
    value = 0; // it runs ahead of the engine during a drag
    isTyped = false; // the latest edit was not a drag, so the reach may shrink
    #name = null;
    #followed = 0;

    choose(input, element) {
        Object.assign(this, {input, element});
    }

    // Keeps the choice within these inputs, and a new value within reach. Returns whether there is one.
    follow(inputs) {
        if (!(this.element < inputs[this.input]?.value.values.length)) this.choose(0, 0);
        if (!inputs.length) return false;
        const name = elementName(inputs[this.input], this.element);
        const values = inputs[this.input].value.values.map(Number),
            value = values[this.element];
        const size = Math.max(0, ...values.filter(Number.isFinite).map(Math.abs));
        const outgrown = Math.abs(value) > this.reach && Number.isFinite(value);
        if (name !== this.#name || (value !== this.#followed && (outgrown || (this.isTyped && size < this.reach / 16))))
            this.reach = clamp(2 ** Math.ceil(Math.log2(1.5 * size)), 2, GREATEST_REACH);
        this.#name = name;
        this.value = this.#followed = value;
        return true;
    }

    // For a new program, in which the same name may need another reach.
    reset(input, element) {
        this.choose(input, element);
        this.#name = null;
    }

    zoom(factor) {
        this.reach = clamp(this.reach * factor, LEAST_REACH, GREATEST_REACH);
    }

    get name() {
        return this.#name;
    }

    // A drag moves in powers of ten.
    get step() {
        return 10 ** Math.floor(Math.log10(this.reach / 20));
    }

    snap(x) {
        return Number((Math.round(x / this.step) * this.step).toPrecision(12));
    }
}
