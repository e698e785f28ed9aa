// The library and the C around it, as WebAssembly. engine/playground.h has the functions.

export async function unpackEngine(base64) {
    const packed = Uint8Array.from(atob(base64), character => character.charCodeAt(0));
    return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

const imports = {
    env: {emscripten_notify_memory_growth() {}},
    wasi_snapshot_preview1: {
        proc_exit() {
            throw new Error("the engine ran out of memory");
        },
    },
};

export async function startEngine(bytes) {
    const {exports} = (await WebAssembly.instantiate(bytes, imports)).instance;
    exports._initialize();
    const heap = () => new Uint8Array(exports.memory.buffer);

    function copyIn(text) {
        const encoded = new TextEncoder().encode(text.replaceAll("\0", "\uFFFD") + "\0");
        const address = exports.malloc(encoded.length);
        heap().set(encoded, address);
        return address;
    }

    return {
        // Calls a function that answers with JSON. Only its first argument may be text.
        call(name, first, ...rest) {
            const copy = typeof first === "string" ? copyIn(first) : 0;
            const answer = exports[`playground_${name}`](copy || first, ...rest);
            exports.free(copy);
            return JSON.parse(new TextDecoder().decode(heap().subarray(answer, heap().indexOf(0, answer))));
        },

        // Calls one that answers with an array of floats. The view lasts until the next call.
        floats(name, count) {
            const address = exports[`playground_${name}`]();
            return new Float32Array(exports.memory.buffer, address, count);
        },
    };
}
