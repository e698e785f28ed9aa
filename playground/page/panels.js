// The tabs under the tape. Only the open one is computed.
import {byId, onPress, onWidthChange} from "./dom.js";
import {lossName} from "./format.js";
import {showChecks, showListing} from "./listings.js";
import {createPlots} from "./plots.js";

// Returns the function that shows a good program, given as {source, result}.
export function createPanels(engine, choice, setValue) {
    const tabs = [...document.querySelectorAll("[role=tab]")],
        card = byId("panels"),
        notice = byId("panel-notice");
    const drawPlots = createPlots(choice, setValue);
    let open = tabs[0].dataset.panel,
        program = null,
        latest = 0;

    // For each tab, what to ask the engine, and how to show the answer.
    const panels = {
        plots({result}) {
            const {input, element, reach, name} = choice;
            const show = plot => drawPlots(plot, {loss: lossName(result), name, reach});
            return {call: ["plot", input, element, -reach, reach], show};
        },
        gradcheck: ({result}) => ({
            call: ["gradcheck"],
            show: answer => showChecks(byId("checks"), answer, result.inputs),
        }),
        c: () => ({call: ["c_source"], show: ({source}) => showListing(byId("c-program"), source)}),
        plan: () => ({call: ["compiled"], show: ({plan}) => showListing(byId("plan-listing"), plan, false)}),
        exported: () => ({
            call: ["compiled"],
            show({header, source}) {
                showListing(byId("exported-header"), header);
                showListing(byId("exported-source"), source);
            },
        }),
    };

    async function update() {
        if (!program) return;
        const panel = open,
            turn = ++latest,
            {
                call: [name, ...rest],
                show,
            } = panels[panel](program);
        card.setAttribute("aria-busy", true);
        const answer = await engine.call(name, program.source, ...rest);
        if (turn === latest) card.setAttribute("aria-busy", false);
        if (!answer || panel !== open) return;
        notice.textContent = answer.error?.message ?? "";
        byId(`${panel}-panel`).hidden = Boolean(answer.error);
        if (!answer.error) show(answer);
    }

    function select(chosen) {
        open = chosen.dataset.panel;
        notice.textContent = "";
        for (const tab of tabs) {
            tab.setAttribute("aria-selected", tab === chosen);
            tab.tabIndex = tab === chosen ? 0 : -1;
            byId(`${tab.dataset.panel}-panel`).hidden = tab !== chosen;
        }
        update();
    }

    tabs.forEach((tab, i) => {
        onPress(tab, () => select(tab));
        tab.addEventListener("keydown", event => {
            const to = {ArrowLeft: i - 1, ArrowRight: (i + 1) % tabs.length, Home: 0, End: -1}[event.key];
            if (to === undefined) return;
            event.preventDefault();
            tabs.at(to).focus();
            select(tabs.at(to));
        });
    });
    onWidthChange(card, () => open === "plots" && update());
    select(tabs[0]);

    return newProgram => {
        program = newProgram;
        update();
    };
}
