// Starts the engine and the three views, and keeps the address in step with them.
import {createClassifier} from "./classifier.js";
import {byId, onPress} from "./dom.js";
import {startEngine, unpackEngine} from "./engine.js";
import {createGame} from "./game.js";
import {lessons} from "./lessons.js";
import {createWorkbench} from "./workbench.js";

const CODE = "#code=",
    ADDRESS_DELAY_MS = 400;

// Chat programs and Markdown end a link at some of the characters that encodeURIComponent leaves alone.
function linkTo(source) {
    const wellFormed = new TextDecoder().decode(new TextEncoder().encode(source));
    return (
        CODE + encodeURIComponent(wellFormed).replace(/[!'()*]/g, c => `%${c.charCodeAt(0).toString(16).toUpperCase()}`)
    );
}

function programIn(hash) {
    try {
        return decodeURIComponent(hash.slice(CODE.length));
    } catch {
        byId("notice").textContent =
            "This link is damaged: its program is not URL-encoded text. It may have been cut short.";
        return null;
    }
}

async function start() {
    const bytes = await unpackEngine(byId("engine-module").textContent),
        engine = await startEngine(bytes);
    const language = engine.call("language"),
        share = byId("share");
    let addressTimer = 0,
        isLoaded = false;

    function saveAddress() {
        if (!byId("workbench").hidden) history.replaceState(null, "", linkTo(workbench.text()));
    }

    const workbench = createWorkbench(language, bytes, () => {
        share.textContent = "Copy link";
        byId("to-workbench").href = linkTo(workbench.text());
        clearTimeout(addressTimer);
        addressTimer = setTimeout(saveAddress, ADDRESS_DELAY_MS); // browsers limit how often it may change
    });
    const loops = [createClassifier(engine), createGame(engine)];

    function showAddress() {
        const {hash} = location,
            shown = {"#classifier": "classifier-view", "#game": "game-view"}[hash] ?? "workbench";
        clearTimeout(addressTimer);
        byId("notice").textContent = "";
        for (const link of document.querySelectorAll("nav a")) {
            link.setAttribute("aria-current", link.dataset.view === shown ? "page" : "false");
            byId(link.dataset.view).hidden = link.dataset.view !== shown;
        }
        loops.forEach(update => update());
        if (shown !== "workbench") return;
        const source =
            (hash.startsWith(CODE) ? programIn(hash) : null) ?? (isLoaded ? workbench.text() : lessons[0].program);
        if (!isLoaded || source !== workbench.text()) workbench.load(source);
        isLoaded = true;
    }

    onPress(share, async () => {
        saveAddress();
        try {
            await navigator.clipboard.writeText(location.href);
            share.textContent = "Copied";
        } catch {
            share.textContent = "Copy the address above";
        }
    });
    byId("version").textContent = language.version;
    addEventListener("hashchange", showAddress);
    showAddress();
}

start().catch(error => {
    byId("notice").textContent = `The playground could not start in this browser: ${error.message}`;
    throw error;
});
