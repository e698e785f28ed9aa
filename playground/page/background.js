// Calling a worker, so that no program can stop the page.
import {byId} from "./dom.js";

// A call that runs for longer than this is given up, once another is waiting.
const PATIENCE_MS = 500;

export class BackgroundWorker {
    #script;
    #firstMessage;
    #worker;
    #running = null;
    #waiting = null;
    #timer = null;

    // The script is the text of that element. The first message, if there is one, gets no answer.
    constructor(scriptId, firstMessage) {
        this.#script = URL.createObjectURL(new Blob([byId(scriptId).textContent], {type: "text/javascript"}));
        this.#firstMessage = firstMessage;
        this.#start();
    }

    // Resolves to the answer, or to null if a later call takes this one's place.
    call(...message) {
        return new Promise(resolve => {
            this.#waiting?.resolve(null);
            this.#waiting = {message, resolve};
            if (!this.#running) this.#finish(null);
            else this.#timer ??= setTimeout(() => this.#giveUp(), PATIENCE_MS);
        });
    }

    #start() {
        this.#worker = new Worker(this.#script);
        this.#worker.onmessage = ({data}) => this.#finish(data);
        if (this.#firstMessage) this.#worker.postMessage(this.#firstMessage);
    }

    #giveUp() {
        this.#worker.onmessage = null;
        this.#worker.terminate();
        this.#start();
        this.#finish(null);
    }

    #finish(answer) {
        clearTimeout(this.#timer);
        this.#running?.resolve(answer);
        this.#running = this.#waiting;
        this.#waiting = this.#timer = null;
        if (this.#running) this.#worker.postMessage(this.#running.message);
    }
}
