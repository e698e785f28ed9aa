// The engine's numbers and tensors as text. A number that is not finite comes as a string, which Number() takes.

// To six digits unless told otherwise, and in a form that a program may hold.
export function numberText(value, digits = 6) {
    const x = Number(value);
    if (!Number.isFinite(x)) return Number.isNaN(x) ? "NaN" : x > 0 ? "inf" : "-inf";
    const rounded = Number(x.toPrecision(digits)),
        size = Math.abs(rounded);
    const isPlain = size === 0 || (size >= 1e-4 && size < 1e6);
    return isPlain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

// "2", "[1, 2]" or "[[1, 2], [3, 4]]", with `rowGap` between rows.
export function tensorText({dtype, shape, values}, rowGap = " ") {
    let next = 0;
    const element = x => (dtype === "bool" ? String(x === 1) : numberText(x));
    const along = axis => {
        if (axis === shape.length) return element(values[next++]);
        const items = Array.from({length: shape[axis]}, () => along(axis + 1));
        return `[${items.join(axis + 1 < shape.length ? "," + rowGap : ", ")}]`;
    };
    return along(0);
}

// "v[1]" or "m[0, 2]", for a row-major index.
export function elementName({name, value}, index) {
    const position = [];
    for (const size of [...value.shape].reverse()) {
        position.unshift(index % size);
        index = Math.floor(index / size);
    }
    return position.length ? `${name}[${position.join(", ")}]` : name;
}

// What the gradients are of: the output, or its sum if it is no scalar.
export const lossName = ({name, value}) => (value.shape.length ? `sum(${name})` : name);

// "y = add(a, b)", for an entry of the tape. An op that the program does not have is the output's sum.
export function entryText(tape, {kind, name, op, call, inputs}) {
    return kind === "op" ? `${name} = ${call ?? `${op}(${tape[inputs[0]].name})`}` : name;
}
