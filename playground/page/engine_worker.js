// An engine on a thread of its own. The first message is its WebAssembly, and each later one is a call.
import {startEngine} from "./engine.js";

let engine = null;

onmessage = async ({data}) => {
    if (!engine) {
        engine = startEngine(data);
        return;
    }
    try {
        postMessage((await engine).call(...data));
    } catch (error) {
        postMessage({error: {message: `The library could not run: ${error.message}`}});
    }
};
